"""Explicit broadcasts before the wasm kernels that are ten times slower when they broadcast implicitly."""

import math

from jax import lax

from noxla_rules.context import get_primitive, get_result_type
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.registry import RuleTable
from noxla_rules.utils.shapes import broadcast_to
from noxla_rules.value import Replacement, Value, estimate_element_count, is_float, is_static

lowering = RuleTable()

# Below this many elements, one more op costs more than the slow kernel does.
_MIN_MATERIALIZED_SIZE = 1 << 9
# The same threshold for Tile, which runs in JavaScript. TF.js uses it for BroadcastTo and for a select's operands.
MIN_SLOW_TILE_SIZE = 1 << 6
_MAX_ROW_LENGTH = 1 << 9


@lowering(
    "Maximum", "Minimum", "Less", "LessEqual", "Equal", "NotEqual", "LogicalAnd", "LogicalOr", "FloorDiv", "FloorMod"
)
@lowering("AddV2", "Sub", "Mul", when=lambda x, y: not is_float(x))
def materialize_operand_broadcasts(*operands: Value, results: object) -> Replacement:
    """op(x, y) -> op(broadcast(x), broadcast(y)). Scalar operands are already fast, and stay scalars."""
    shape = get_result_type().shape
    if estimate_element_count(shape) < _MIN_MATERIALIZED_SIZE or all(x.shape in ((), shape) for x in operands):
        return None
    broadcast_operands = [lax.reshape(x, ()) if x.size == 1 else broadcast_to(x, shape) for x in operands]
    return emit_op(get_primitive().name, *broadcast_operands, dtype=get_result_type().dtype)


@lowering("AddV2", "Sub", "Mul", "RealDiv", "SquaredDifference", when=is_float)
def tile_channel_broadcast(*operands: Value, results: object) -> Replacement:
    """op(x[N, C], v[C]) -> op(x[N / k, k * C], tile(v, k)), because wasm has an overhead of 20 ns for each row."""
    shape = get_result_type().shape
    if len(shape) < 2 or not is_static(shape[1:]):
        return None
    channels, row_count = shape[-1], math.prod(shape[:-1])
    is_vector = [x.shape[-1:] == (channels,) and x.size == channels for x in operands]
    if not 1 < channels <= _MAX_ROW_LENGTH // 8 or estimate_element_count(shape[:-1]) < 1 << 11 or sum(is_vector) != 1:
        return None
    static_row_count = math.prod(filter(is_static, shape[:-1]))
    repeat_count = max(count for count in range(1, _MAX_ROW_LENGTH // channels + 1) if static_row_count % count == 0)
    if repeat_count * channels <= _MAX_ROW_LENGTH // 8 or operands[is_vector.index(False)].shape != shape:
        return None
    tiled_operands = [
        lax.reshape(lax.broadcast(lax.reshape(x, (channels,)), (repeat_count,)), (repeat_count * channels,))
        if flag
        else lax.reshape(x, (row_count // repeat_count, repeat_count * channels))
        for x, flag in zip(operands, is_vector)
    ]
    return lax.reshape(emit_op(get_primitive().name, *tiled_operands), shape)
