"""XLA's gather, as one `take` along the flattened indexed axes."""

from collections.abc import Sequence

import jax
import numpy as np
from jax import lax

from noxla_rules.context import get_result_type
from noxla_rules.ops import core
from noxla_rules.primitives.indexing.constant_gather import take_with_patterns
from noxla_rules.primitives.indexing.index_utils import (
    Windows,
    expand_to_rank,
    locate_windows,
    permute_and_reshape,
    slice_by_size,
)
from noxla_rules.primitives.indexing.take import INDEX_COST
from noxla_rules.registry import decomposition
from noxla_rules.utils.shapes import broadcast_to, get_other_axes, invert_permutation, multiply_dims
from noxla_rules.value import Array, ArrayLike, Shape, Value, estimate_element_count, is_float, is_narrow_float


@decomposition("gather")
def decompose_gather(
    x: Value,
    indices: Value,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Shape,
    mode: lax.GatherScatterMode,
    fill_value: ArrayLike | None,
    unique_indices: bool,
    indices_are_sorted: bool,
    out_sharding: object = None,
) -> Array:
    numbers, shape = dimension_numbers, get_result_type().shape
    has_fill = mode == lax.GatherScatterMode.FILL_OR_DROP
    if has_fill and indices.dtype.itemsize > 4:  # In this mode, JAX lets a 64-bit index wrap around.
        indices = lax.convert_element_type(indices, np.int32)
    batching = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims)
    windows = locate_windows(x.shape, slice_sizes, indices, numbers.start_index_map, batching, check_bounds=has_fill)

    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    offset_axes = dict(zip(get_other_axes(x.ndim, dropped), numbers.offset_dims))
    taken, kept_axes, batch_position = _read_windows(x, windows)
    # The result axis of each axis of `taken`. A dropped axis has size 1, and gets -1.
    result_axes = [offset_axes.get(axis, -1) for axis in kept_axes]
    result_axes[batch_position:batch_position] = get_other_axes(len(shape), numbers.offset_dims)
    dims = dict(zip(result_axes, taken.shape))
    result = permute_and_reshape(taken, result_axes, [dims.get(axis, 1) for axis in range(len(shape))])
    result = broadcast_to(result, shape)
    if windows.in_bounds is None:
        return result
    return _fill_out_of_bounds(result, lax.expand_dims(windows.in_bounds, numbers.offset_dims), fill_value)


def _read_windows(x: Array, windows: Windows) -> tuple[Array, list[int], int]:
    """Return the windows' elements, the axes of `x` that they keep, and the position of the batch axes among those."""
    merged_axes = _choose_merged_axes(windows)
    other_axes = get_other_axes(x.ndim, merged_axes)
    starts, sizes = windows.get_region(merged_axes)
    if not merged_axes:
        return lax.expand_dims(slice_by_size(x, starts, sizes), range(len(windows.batch_shape))), other_axes, 0

    indices = windows.compute_flat_indices(merged_axes)
    position, length = merged_axes[0], multiply_dims(x.shape, merged_axes)
    slices_first = estimate_element_count([length]) < estimate_element_count(indices.shape)
    if slices_first:
        x = slice_by_size(x, starts, sizes)

    def replace_merged(values: Sequence[int], replacements: Sequence[int]) -> list[int]:
        others = [values[axis] for axis in other_axes]
        return [*others[:position], *replacements, *others[position:]]

    order = replace_merged(range(x.ndim), merged_axes)
    table = permute_and_reshape(x, invert_permutation(order), replace_merged(x.shape, [length]))
    taken = take_with_patterns(table, indices, position)
    if not slices_first:
        taken = slice_by_size(taken, replace_merged(starts, [0] * indices.ndim), replace_merged(sizes, indices.shape))
    return taken, replace_merged(range(x.ndim), [axis for axis in merged_axes if windows.sizes[axis] != 1]), position


def _choose_merged_axes(windows: Windows) -> list[int]:
    """Return the indexed axes, with the axes between them if that is cheaper than a transpose."""
    axes = windows.dynamic_axes
    span = list(range(axes[0], axes[-1] + 1)) if axes else []
    index_count = estimate_element_count([*windows.batch_shape, *(windows.sizes[axis] for axis in span)])
    return span if INDEX_COST * index_count < estimate_element_count(windows.operand_shape) else axes


def _fill_out_of_bounds(x: Array, in_bounds: Array, fill_value: ArrayLike | None) -> Array:
    in_bounds = expand_to_rank(in_bounds, x.ndim)
    if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        key_data = _fill_out_of_bounds(jax.random.key_data(x), in_bounds, fill_value)
        return jax.random.wrap_key_data(key_data, impl=jax.random.key_impl(x))
    fill = np.asarray(fill_value).astype(x.dtype)
    if is_float(x) and not is_narrow_float(x) and np.isnan(fill) and in_bounds.shape != x.shape:
        # Subtracting 0 preserves every value, even -0, and is vectorized, unlike a select.
        return lax.sub(x, core.broadcast_select(np.zeros((), x.dtype), fill, in_bounds))
    return core.broadcast_select(x, fill, in_bounds)
