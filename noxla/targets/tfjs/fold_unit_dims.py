"""Removes the Reshape ops that only add or remove leading unit axes, since TF.js has a dispatch cost for each op.

An op that is insensitive to such axes uses the Reshape's operand, and its own result is reshaped instead. The
reshapes thus sink until they cancel. Small layers and the per-step slices of a loop have rank 4, so most do.
"""

import operator
from collections.abc import Sequence

import numpy as np

from noxla.ir.builder import has_multiple_uses
from noxla.passes.legalize.ranks import SAFE_RANK
from noxla.passes.simplify.algebra import permute_operands
from noxla_rules.context import get_node, get_primitive, get_result_type
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op, emit_reshape
from noxla_rules.registry import RuleTable
from noxla_rules.value import Array, Operand, Replacement, Shape, Value, is_float, is_static

rewrite = RuleTable()
# These run after the reshapes have been sunk.
canonicalization = RuleTable()

_UNARY_MATH = "Abs Neg Floor Ceil Round Exp Log Sqrt Rsqrt Square Tanh Sigmoid Erf".split()
_OTHER_UNARY = ("Relu", "Relu6", "Elu", "LeakyRelu", "ClipByValue", "LogicalNot", "Cast")
_ARITHMETIC = ("AddV2", "Sub", "Mul", "RealDiv", "SquaredDifference")
_OTHER_BINARY = ("Maximum", "Minimum", "Less", "LessEqual", "Equal", "NotEqual", "LogicalAnd", "LogicalOr")


def _strip_unit_dims(shape: Shape) -> Shape:
    return shape[next((axis for axis, dim in enumerate(shape) if dim != 1), len(shape)) :]


def _strip_reshape(x: Value) -> Value:
    source = x.inputs[0] if x.op == "Reshape" else x
    return source if source.ndim <= SAFE_RANK and _strip_unit_dims(source.shape) == _strip_unit_dims(x.shape) else x


def _can_reshape(shape: Shape) -> bool:
    """Return True if a Reshape to `shape` has a constant shape operand."""
    return sum(not is_static(dim) for dim in shape) <= 1


def _pad_shape(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(_strip_unit_dims(shape))) + _strip_unit_dims(shape)


def _reemit_and_reshape(operands: Sequence[Operand], shape: Shape) -> Array | None:
    node, result = get_node(), get_result_type()
    if not _can_reshape(result.shape) or all(map(operator.is_, operands, node.inputs)):
        return None
    return emit_reshape(node.bind(*operands, results=((shape, result.dtype),))[0], result.shape)


@rewrite(*_UNARY_MATH, *_OTHER_UNARY, *_ARITHMETIC, *_OTHER_BINARY)
def sink_reshape_through_elementwise(*operands: Value, **attrs: object) -> Replacement:
    """op(Reshape(x), y) -> Reshape(op(x, y))."""
    # The non-vectorized kernels broadcast a scalar fast, and any unit axis slowly.
    has_fast_broadcast = get_primitive().name in _ARITHMETIC and is_float(operands[0])
    sources = [
        source if has_fast_broadcast or source.ndim < x.ndim or _is_full_size(x) else x
        for x, source in zip(operands, map(_strip_reshape, operands))
    ]
    return _reemit_and_reshape(sources, core.get_broadcast_shape(*sources))


def _is_full_size(x: Value) -> bool:
    return _strip_unit_dims(x.shape) == _strip_unit_dims(get_result_type().shape)


@rewrite("Sum", "Mean", "Max", "Min", when=is_float)
def sink_reshape_through_reduction(x: Value, axes: Value, *, keep_dims: bool, results: object) -> Replacement:
    """reduce(Reshape(x), axes) -> Reshape(reduce(x, shifted axes))."""
    source = _strip_reshape(x)
    if source is x or not keep_dims or (source_axes := axes.get_constant() + (source.ndim - x.ndim)).min() < 0:
        return None
    return _reemit_and_reshape([source, source_axes], _pad_shape(get_result_type().shape, source.ndim))


@rewrite("ConcatV2")
def sink_reshape_through_concat(*operands: Value, results: object) -> Replacement:
    """ConcatV2(Reshape(a), Reshape(b)) -> Reshape(ConcatV2(a, b))."""
    *parts, axis = operands
    sources = list(map(_strip_reshape, parts))
    rank = max(x.ndim for x in sources)
    # The rank may only increase, since the operands of a stack may be the only values that have its first axis.
    if 2 * sum(x.ndim == rank for x in sources) <= len(parts) or rank <= parts[0].ndim:
        return None
    if not all(_can_reshape(x.shape) for x in parts):
        return None
    expanded = [emit_reshape(x, _pad_shape(x.shape, rank)) for x in sources]
    new_axis = np.int32(axis.get_constant() + rank - parts[0].ndim)
    return _reemit_and_reshape([*expanded, new_axis], _pad_shape(get_result_type().shape, rank))


@rewrite("GatherNd", when=is_float)
def expand_gather_rank(x: Value, index: Value, *, results: object) -> Replacement:
    """GatherNd(x, index[depth]) -> Reshape(GatherNd(x, index[1, 1, 1, depth])), for a constant index."""
    shape, depth = get_result_type().shape, index.shape[-1]
    if not index.is_constant or index.size != depth or x.ndim != depth + 1 or len(shape) == SAFE_RANK:
        return None
    return _reemit_and_reshape([x, index.get_constant().reshape(1, 1, 1, depth)], _pad_shape(shape, SAFE_RANK))


@canonicalization("Reshape")
def move_reshape_before_unary_op(x: Value, sizes: Value, *, results: object) -> Replacement:
    """Reshape(f(x)) -> f(Reshape(x)). A cell's gates are sliced before and after their sigmoid, and share a Reshape."""
    if x.op not in _UNARY_MATH or has_multiple_uses(x) or not has_multiple_uses(x.inputs[0]):
        return None
    return x.node.bind(*get_node().bind(x.inputs[0], sizes), results=results)


@canonicalization("LogicalAnd")
def convert_and_not_to_less(x: Value, y: Value, *, results: object) -> Replacement:
    """LogicalAnd(x, LogicalNot(y)) -> Less(y, x)."""
    for other, negated in permute_operands(x, y):
        if negated.op == "LogicalNot" and not has_multiple_uses(negated):
            return emit_op("Less", negated.inputs[0], other)
    return None
