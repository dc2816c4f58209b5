"""Passes that block the unsound rewrites of Grappler and of the stock TFLite and TF.js converters.

Those apply identities of real numbers: `x * 0` becomes 0, `(x + a) + b` is reassociated, and infinite constants become
finite. None of that applies to a run-time value, so such constants are derived from `OpaqueScalar(c)`, which equals
the float32 constant `c` but cannot be folded. Patterns are matched on the input graph, so barriers do not mask them.
"""

from collections.abc import Callable, Sequence

import numpy as np

from noxla.ir.builder import Builder, RuleSet
from noxla.ir.graph import Graph
from noxla.passes.legalize.ranks import SAFE_RANK
from noxla_rules.ops.tf_ops import emit_op, emit_reshape, pack_int32
from noxla_rules.primitives.casts import emit_cast
from noxla_rules.value import CONSTANT, Array, Node, Value, is_float, is_static, scalar_like

_ASSOCIATIVE_GROUPS = {"AddV2": "sum", "Sub": "sum", "Mul": "product", "RealDiv": "product"}


def block_grappler_rewrites(graph: Graph) -> Graph:
    """Insert the barriers for TensorFlow's optimizer, which the TF.js converter runs too."""
    return _rewrite_nodes(graph, _insert_grappler_barrier)


def block_converter_rewrites(graph: Graph) -> Graph:
    """Insert the barriers for the converters' own rewrites."""
    return _rewrite_nodes(graph, _insert_converter_barrier)


def _rewrite_nodes(graph: Graph, rewrite: Callable[..., Sequence[Array] | None]) -> Graph:
    """Replace each node by `rewrite(node, *new_operands)`, unless that is None."""
    builder = Builder(RuleSet())

    def visit_node(node: Node, operands: list[Value]) -> Sequence[Value]:
        builder.location = node.location
        if results := builder.call(rewrite, node, *operands):
            return list(map(builder.stage_value, results))
        return (
            node.outputs if all(new is old for new, old in zip(operands, node.inputs)) else builder.copy(node, operands)
        )

    return Graph(graph.inputs, tuple(graph.interpret(graph.inputs, visit_node)))


def _insert_grappler_barrier(node: Node, *operands: Value) -> list[Value] | None:
    """x * 0 -> x * (0 + opaque(0)), and (x + a) + b -> max(x + a, x + a) + b."""
    if node.op not in _ASSOCIATIVE_GROUPS or not is_float(node.outputs[0]):
        return None
    # Grappler would fold 0 * opaque(1) too, so a zero factor needs the sum.
    if any(map(_is_zero, {"Mul": operands, "RealDiv": operands[:1]}.get(node.op, ()))):
        return node.bind(*(emit_op("AddV2", x, _emit_opaque_scalar(0, x)) if _is_zero(x) else x for x in operands))
    if any(is_chained := [_may_reassociate(node, x.node) for x in node.inputs]):
        return node.bind(*(_block_fusion(x) if chained else x for x, chained in zip(operands, is_chained)))
    return None


def _may_reassociate(node: Node, producer: Node) -> bool:
    """Return whether Grappler would combine the constants, or the broadcast addends, of two consecutive ops."""
    if _ASSOCIATIVE_GROUPS.get(producer.op) != _ASSOCIATIVE_GROUPS[node.op]:
        return False
    pair, shape = (node, producer), node.outputs[0].shape
    return all(any(x.is_constant for x in each.inputs) for each in pair) or all(
        each.op == "AddV2" and any(x.shape != shape for x in each.inputs) for each in pair
    )


def _insert_converter_barrier(node: Node, *operands: Value) -> Sequence[Array] | None:
    match node.op, [x.op for x in node.inputs]:
        case "constant", _ if node.outputs[0].dtype.kind == "f" and np.isinf(node.params["value"]).any():
            return [_emit_infinite_constant(node.params["value"])]
        case "LogicalNot", ["Less" | "LessEqual"] if is_float(node.inputs[0].inputs[0]):
            # not(a < b) -> float(a < b) == 0. It would become a >= b, which differs at NaN.
            return [emit_op("Equal", emit_cast(operands[0], np.float32), np.float32(0), dtype=bool)]
        case "Sum", ["Square", _] if not node.inputs[0].is_constant:
            # sum(square(x)) -> sum(x * x). It may become L2_NORMALIZATION, which has its own epsilon.
            return node.bind(emit_op("Mul", *operands[0].inputs * 2), operands[1])
        case "Relu6", ["AddV2"] if _has_scalar_operand(node.inputs[0].node):
            # With oneDNN, the TF.js converter fuses a hard swish into a convolution, which TF.js cannot run.
            return node.bind(_block_fusion(operands[0]))
        case "Relu" | "Relu6" | "Elu", ["FusedDepthwiseConv2D"]:
            # The TF.js converter would fuse the two, which changes the result for the convolution's other users.
            return node.bind(_block_fusion(operands[0]))
        case "AddV2", _ if any(map(_has_zero_bias, operands)):
            # The TF.js converter drops a zero bias, and then uses the next term as the bias, whatever its shape.
            return node.bind(*(_block_fusion(x) if _has_zero_bias(x) else x for x in operands))
        case "RealDiv", [_, "Sqrt"]:
            # It would become a product with RSQRT, which is NaN at 0 in XNNPACK.
            return node.bind(operands[0], _block_fusion(operands[1]))
        case "StatelessWhile", _:
            return node.bind(*operands, body=_copy_permuted_carries(node.params["body"]))
    return None


def _emit_infinite_constant(array: np.ndarray) -> Array:
    """inf -> exp(opaque(1) * 1000). It is selected into the array, as arithmetic outside XNNPACK makes it finite."""
    infinity = emit_op("Exp", emit_op("Mul", _emit_opaque_scalar(1, array), scalar_like(array, 1000)))
    flat = array.ravel()
    result: Array | None = None if np.isinf(flat).all() else np.where(np.isinf(flat), 0, flat)
    for mask, value in ((flat == np.inf, infinity), (flat == -np.inf, emit_op("Neg", infinity))):
        if mask.any() and result is None:
            shape = array.shape if mask.all() and array.ndim <= SAFE_RANK else flat.shape
            result = emit_op("Fill", pack_int32(shape), value, shape=shape) if array.ndim else value
        elif mask.any() and result is not None:
            result = emit_op("SelectV2", mask, value, result)
    assert result is not None
    return result if result.shape == array.shape else emit_reshape(result, array.shape)


def _copy_permuted_carries(body: Graph) -> Graph:
    """Copy each input that `body` returns at another index, because TFLite's WHILE overwrites those."""
    builder = Builder(RuleSet())
    pairs = zip(body.inputs, body.outputs)
    outputs = (builder.call(_emit_opaque_copy, y) if y is not x and y.op == "input" else y for x, y in pairs)
    return Graph(body.inputs, tuple(outputs))


def _emit_opaque_copy(x: Value) -> Value:
    """x -> select(0 < opaque(1), x, 0), or x & opaque(True). The converter removes any simpler copy."""
    flat = emit_op("Reshape", x, pack_int32([-1]), shape=(x.size,))
    if x.dtype == np.bool_:
        flat = emit_op("LogicalAnd", flat, _emit_opaque_scalar(1, x))
    else:
        is_true = emit_op("Less", np.float32(0), emit_op("OpaqueScalar", np.float32(1)), dtype=bool)
        flat = emit_op("SelectV2", is_true, flat, scalar_like(x, 0))
    shape = pack_int32(x.shape) if is_static(x.shape) else emit_op("Shape", x, shape=(x.ndim,), dtype=np.int32)
    return emit_op("Reshape", flat, shape, shape=x.shape)


def _emit_opaque_scalar(value: float, like: Array) -> Value:
    scalar = emit_op("OpaqueScalar", np.float32(value))
    return scalar if scalar.dtype == like.dtype else emit_cast(scalar, like.dtype)


def _block_fusion(x: Value) -> Value:
    """x -> max(x, x), which no converter removes."""
    return emit_op("Maximum", x, x)


def _is_zero(x: Value) -> bool:
    return x.node.primitive is CONSTANT and not np.any(x.get_constant())


def _has_zero_bias(x: Value) -> bool:
    return x.op.startswith("Fused") and x.params["activation"] is None and _is_zero(x.inputs[2])


def _has_scalar_operand(node: Node) -> bool:
    return any(x.node.primitive is CONSTANT and x.size == 1 for x in node.inputs)
