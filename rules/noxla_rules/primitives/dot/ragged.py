"""Ragged products, in which each group of rows has its own matrix, as in a mixture of experts."""

import jax
import numpy as np
from jax import lax

from noxla_rules.context import get_result_type
from noxla_rules.errors import LoweringError
from noxla_rules.internals.products import dense_ragged_dot
from noxla_rules.ops import core
from noxla_rules.registry import decomposition
from noxla_rules.utils.shapes import pad_in_dim
from noxla_rules.value import Array, Value, is_static

# Tiles cost about two products and a copy of the matrices. The dense form costs a product for each group.
_MAX_DENSE_GROUP_COUNT = 4


@decomposition("ragged_dot_general")
def decompose_ragged_dot(
    x: Value,
    y: Value,
    group_sizes: Value,
    *,
    ragged_dot_dimension_numbers: lax.RaggedDotDimensionNumbers,
    precision: object,
    preferred_element_type: object,
    group_offset: object,
    out_sharding: object,
) -> Array:
    if group_offset is not None:
        reason = f"group_offset={group_offset} must be None, because JAX does not implement it."
        raise LoweringError(reason, "Slice the groups' matrices instead.")
    numbers, dtype, group_count = ragged_dot_dimension_numbers, get_result_type().dtype, group_sizes.shape[-1]
    (x_contracting, y_contracting), (batch, _) = numbers.dot_dimension_numbers
    group_axes = numbers.rhs_group_dimensions
    is_matrix_product = (x.ndim, y.ndim, len(x_contracting), len(group_axes), len(batch)) == (2, 3, 1, 1, 0)
    if not is_matrix_product or not is_static(group_count) or group_count <= _MAX_DENSE_GROUP_COUNT or 0 in x.shape:
        return dense_ragged_dot(x, y, group_sizes, numbers, preferred_element_type=dtype)
    leading = (*group_axes, *y_contracting)
    x, y = lax.transpose(x, (1 - x_contracting[0], x_contracting[0])), lax.transpose(y, (*leading, 3 - sum(leading)))
    return _multiply_tiles(x, y, lax.convert_element_type(group_sizes, np.int32), dtype)


def _multiply_tiles(x: Array, matrices: Array, sizes: Array, dtype: np.dtype) -> Array:
    """Split the G groups of x[M, K] into fewer than 2 G tiles of M / G rows, and multiply those."""
    row_count, group_count = x.shape[0], matrices.shape[0]
    height = (row_count + group_count - 1) // group_count
    tile_count = jax.core.min_dim(2 * group_count, row_count)
    zero, total, step = np.int32(0), core.dim_as_value(row_count), core.dim_as_value(height)

    ends = lax.clamp(zero, lax.cumsum(sizes), total)
    starts = pad_in_dim(ends, 0, 1, -1)
    tiles_per_group = lax.div(ends - starts + step - 1, step)
    tile_ends = lax.cumsum(tiles_per_group)
    # Each group starts at a tile boundary, which shifts its rows by this offset.
    offsets = (tile_ends - tiles_per_group) * step - starts

    tile_groups = _find_group_indices(lax.iota(np.int32, tile_count), tile_ends)
    slots = lax.reshape(lax.iota(np.int32, tile_count * height), (tile_count, height))
    sources = lax.clamp(zero, slots - core.take(offsets, tile_groups, axis=0)[:, None], lax.sub(total, np.int32(1)))
    tiles, tile_matrices = core.take(x, sources, axis=0), core.take(matrices, tile_groups, axis=0)
    products = lax.dot_general(tiles, tile_matrices, (([2], [1]), ([0], [0])), preferred_element_type=dtype)

    indices = lax.iota(np.int32, row_count)
    tiled_indices = indices + core.take(offsets, _find_group_indices(indices, ends), axis=0)
    products = lax.reshape(products, (tile_count * height, matrices.shape[2]))
    y = core.take(products, lax.clamp(zero, tiled_indices, core.dim_as_value(tile_count * height - 1)), axis=0)
    return core.broadcast_select(y, np.zeros((), dtype), (indices < ends[-1])[:, None])


def _find_group_indices(indices: Array, ends: Array) -> Array:
    """Return the first group that ends after each of `indices`, or else the last group."""
    return lax.reduce_sum(lax.convert_element_type(ends[None, :-1] <= indices[:, None], np.int32), [1])
