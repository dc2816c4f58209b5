"""Broadcasts through kernels that LiteRT vectorizes. Its BROADCAST_TO copies one element at a time."""

import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.registry import RuleTable
from noxla_rules.utils.shapes import get_repeat_counts
from noxla_rules.value import Replacement, Shape, Value, estimate_element_count, is_float, is_static

lowering = RuleTable()


@lowering("broadcast_in_dim", when=lambda x: x.ndim > 0 and not (x.is_constant and x.size == 1))
def lower_broadcast(x: Value, *, shape: Shape, broadcast_dimensions: Sequence[int], sharding: None) -> Replacement:
    """broadcast(x) -> x * ones, or a gather that copies whole rows."""
    repeats = get_repeat_counts(x, shape)
    if is_float(x) and is_static(repeats) and math.prod(repeats) <= 1 << 12:
        return emit_op("Mul", x, np.ones(repeats, x.dtype))
    if estimate_element_count(shape) < 1 << 9:
        return None
    axis = max(axis for axis, count in enumerate(repeats) if count != 1)
    if estimate_element_count(shape[axis + 1 :]) < 8 or not is_static(shape[axis]) or shape[axis] > 1 << 10:
        return None
    indices = np.zeros(shape[axis], np.int32)
    rows = emit_op("GatherV2", x, indices, np.int32(axis), shape=(*x.shape[:axis], *shape[axis:]))
    return lax.broadcast_in_dim(rows, shape, range(x.ndim))
