"""Gathers at indices that are known to be in range."""

import math

import numpy as np
from jax import lax

from noxla_rules.context import get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.registry import lowering
from noxla_rules.utils.shapes import collapse_around_axis
from noxla_rules.value import Array, Value, estimate_element_count

# Computing an index and loading through it costs about as much as transposing this many elements.
INDEX_COST = 4


def take_in_rows(x: Array, indices: Array) -> Array:
    """Return result[i, j] = x[i, indices[i, j]], for `x` of rank 2 or more."""
    height, width = x.shape[:2]
    if height != 1:
        row_offsets = lax.mul(lax.iota(np.int32, height), core.dim_as_value(width))
        indices = lax.add(indices, lax.reshape(row_offsets, (height, 1)))
    return core.take(lax.reshape(x, (height * width, *x.shape[2:])), indices, axis=0)


@lowering("take")
def lower_take(x: Value, indices: Value, *, axis: int) -> Array:
    shape = get_result_type().shape
    outer, length, inner = collapse_around_axis(x.shape, axis)
    count = math.prod(indices.shape)
    if get_target().is_preferred("GatherV2", x.dtype):
        if max(x.ndim, len(shape)) <= get_target().get_max_rank("GatherV2"):
            return emit_op("GatherV2", x, indices, np.int32(axis), shape=shape)
        view, flat_indices = lax.reshape(x, (outer, length, inner)), lax.reshape(indices, (count,))
        return lax.reshape(core.take(view, flat_indices, axis=1), shape)
    # GatherNd indexes only the first axis.
    if outer == 1:
        rows, index_vectors = lax.reshape(x, (length, inner)), lax.reshape(indices, (count, 1))
        return lax.reshape(emit_op("GatherNd", rows, index_vectors, shape=(count, inner)), shape)
    view, index_count = lax.reshape(x, (outer, length, inner)), estimate_element_count(indices.shape)
    if INDEX_COST * index_count < (estimate_element_count([length]) + index_count) * estimate_element_count([inner]):
        return lax.reshape(take_in_rows(view, lax.reshape(indices, (1, count))), shape)
    rows = core.take(lax.transpose(view, (1, 0, 2)), lax.reshape(indices, (count,)), axis=0)
    return lax.reshape(lax.transpose(rows, (1, 0, 2)), shape)
