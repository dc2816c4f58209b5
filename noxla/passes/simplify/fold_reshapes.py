"""Rewrites that merge and remove the Reshape ops that lowering emits."""

import operator

from noxla.ir.builder import has_multiple_uses
from noxla.passes.legalize.ranks import SAFE_RANK
from noxla_rules.context import get_node, get_result_type, get_target
from noxla_rules.ops.tf_ops import emit_op, emit_reshape
from noxla_rules.registry import RuleTable
from noxla_rules.value import Replacement, Value, estimate_element_count, is_static

reshape_merging = RuleTable()
rewrite = RuleTable()


@reshape_merging("Reshape")
def merge_reshapes(x: Value, sizes: Value, *, results: object) -> Replacement:
    """Reshape(Reshape(x)) -> Reshape(x), and a no-op Reshape -> x."""
    if x.shape == (shape := get_result_type().shape):
        return x
    return emit_op("Reshape", x.inputs[0], sizes, shape=shape) if x.op == "Reshape" else None


@rewrite("AddV2", "Sub", "Mul", "LogicalAnd", "LogicalOr")
def remove_scalar_reshape(*operands: Value, results: object) -> Replacement:
    """op(x, Reshape(y, [])) -> op(x, y), since a one-element array broadcasts as a scalar does."""
    shape = get_result_type().shape
    sources = [
        x.inputs[0] if x.op == "Reshape" and x.shape == () and x.inputs[0].ndim <= len(shape) else x for x in operands
    ]
    is_slow = get_target().costs.has_slow_short_broadcasts and estimate_element_count(shape) >= 1 << 9
    return None if is_slow or all(map(operator.is_, sources, operands)) else get_node().bind(*sources)


@rewrite("Reshape")
def move_reshape_before_gather(x: Value, sizes: Value, *, results: object) -> Replacement:
    """Reshape(GatherNd(x, constant)) -> GatherNd(x, reshaped constant) or GatherNd(Reshape(x), constant).

    The steps of an unrolled loop then share one Reshape.
    """
    shape = get_result_type().shape
    is_constant_gather = x.op == "GatherNd" and x.inputs[1].is_constant
    if not is_constant_gather or has_multiple_uses(x) or not is_static([x.inputs[0].shape, shape]):
        return None
    source, indices = x.inputs
    depth = indices.shape[-1]
    row_shape, row_count = source.shape[depth:], indices.size // depth
    batch_rank = len(shape) - len(row_shape)
    if 0 <= batch_rank < SAFE_RANK and shape[batch_rank:] == row_shape:
        return emit_op("GatherNd", source, indices.get_constant().reshape(*shape[:batch_rank], depth), shape=shape)
    if row_count != 1 or depth != 1 or len(shape) >= SAFE_RANK:
        return None
    return emit_op("GatherNd", emit_reshape(source, (len(source), *shape)), indices.get_constant().ravel(), shape=shape)
