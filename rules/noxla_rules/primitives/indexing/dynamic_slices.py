"""dynamic_slice and dynamic_update_slice.

No Slice gets a computed start: LiteRT would make its result a dynamic tensor, which disables
XNNPACK, and TF.js would read the start back from the GPU.
"""

import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from noxla_rules.context import get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op, pack_int32
from noxla_rules.primitives.indexing.index_utils import (
    Start,
    Windows,
    clamp_start,
    saturate_to_int32,
    slice_by_size,
    to_operand,
)
from noxla_rules.primitives.indexing.segments import can_set_rows, set_rows
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils.shapes import broadcast_to, collapse_around_axis, replace_axis
from noxla_rules.value import Array, Dim, Replacement, Shape, Value, estimate_element_count

# Slicing and concatenating copies an array twice. From this size on, that costs more than a kernel outside XNNPACK.
_MAX_COPIED_SIZE = 1 << 15


def _locate_window(x: Array, sizes: Shape, indices: Sequence[Array]) -> Windows:
    starts = [clamp_start(index, dim - size) for index, dim, size in zip(indices, x.shape, sizes)]
    return Windows(x.shape, tuple(sizes), (), starts)


def _estimate_fraction(part: Sequence[Dim], whole: Sequence[Dim]) -> float:
    return estimate_element_count(part) / estimate_element_count(whole)


def read_window(x: Array, window: Windows) -> Array:
    """Use one slice for the axes with static starts and a take for each other axis, the most selective first."""
    starts, shape = window.get_region(window.dynamic_axes)
    steps: dict[int | None, float] = {
        axis: _estimate_fraction([window.sizes[axis]], [x.shape[axis]]) for axis in window.dynamic_axes
    }
    steps[None] = _estimate_fraction(shape, x.shape)
    for axis in sorted(steps, key=steps.__getitem__):
        if axis is None:
            x = slice_by_size(x, starts, shape)
            continue
        shape[axis] = window.sizes[axis]
        taken = core.take(x, window.compute_flat_indices([axis]), axis=axis)
        x = lax.reshape(taken, replace_axis(x.shape, axis, shape[axis]))
    return x


def write_window(x: Array, update: Array, starts: Sequence[Start]) -> Array:
    return lax.dynamic_update_slice_p.bind(x, update, *map(to_operand, starts))


@decomposition("dynamic_slice")
def decompose_dynamic_slice(x: Value, *indices: Value, slice_sizes: Shape) -> Array:
    return read_window(x, _locate_window(x, slice_sizes, indices))


@decomposition("dynamic_update_slice")
def legalize_start_dtypes(x: Value, update: Value, *indices: Value) -> Replacement:
    if all(index.dtype == np.int32 for index in indices):
        return None
    return write_window(x, update, [saturate_to_int32(index) for index in indices])


@decomposition("dynamic_update_slice")
@lowering("dynamic_update_slice")
def decompose_static_update(x: Value, update: Value, *indices: Value) -> Replacement:
    if update.shape == x.shape:
        return update
    has_kernel = "DynamicUpdateSlice" in get_target().ops or can_set_rows()
    if has_kernel and estimate_element_count(x.shape) > max(_MAX_COPIED_SIZE, 4 * estimate_element_count(update.shape)):
        return None
    if any(dim != size and not index.is_constant for index, dim, size in zip(indices, x.shape, update.shape)):
        return None
    window = _locate_window(x, update.shape, indices)
    return None if window.dynamic_axes else _update_axis_by_axis(x, update, window)


@lowering("dynamic_update_slice")
def lower_dynamic_update_slice(x: Value, update: Value, *indices: Value) -> Array:
    op = "DynamicUpdateSlice"
    if get_target().is_preferred(op, x.dtype) and x.ndim <= get_target().get_max_rank(op):
        return emit_op(op, x, update, pack_int32(indices), shape=x.shape)  # The kernel clamps `indices`.
    window = _locate_window(x, update.shape, indices)
    if not can_set_rows():
        return _update_axis_by_axis(x, update, window)
    split_axis = _get_partial_axes(window)[-1] + 1
    count, width = math.prod(update.shape[:split_axis]), math.prod(x.shape[split_axis:])
    rows = lax.reshape(x, (math.prod(x.shape[:split_axis]), width))
    row_indices = lax.reshape(window.compute_flat_indices(range(split_axis)), (count,))
    return lax.reshape(set_rows(rows, lax.reshape(update, (count, width)), row_indices), x.shape)


def _get_partial_axes(window: Windows) -> list[int]:
    return [axis for axis, dim in enumerate(window.operand_shape) if window.sizes[axis] != dim]


def _update_axis_by_axis(x: Array, update: Array, window: Windows) -> Array:
    """Write `update` into a slab of `x` that is sliced along one axis only, and then write the slab into `x`."""
    axis, *other_axes = sorted(
        _get_partial_axes(window), key=lambda axis: _estimate_fraction([update.shape[axis]], [x.shape[axis]])
    )
    start, size = window.starts[axis], update.shape[axis]
    if other_axes:
        origin: list[Start] = [0] * x.ndim
        slab = Windows(x.shape, replace_axis(x.shape, axis, size), (), replace_axis(origin, axis, start))
        update = write_window(read_window(x, slab), update, replace_axis(window.starts, axis, 0))
    if isinstance(start, int):
        before = lax.slice_in_dim(x, 0, start, axis=axis)
        return lax.concatenate([before, update, lax.slice_in_dim(x, start + size, None, axis=axis)], axis)
    return _update_along_axis(x, update, axis, start)


def _update_along_axis(x: Array, update: Array, axis: int, start: Array) -> Array:
    (outer, length, inner), size = collapse_around_axis(x.shape, axis), update.shape[axis]
    if get_target().is_preferred("DynamicUpdateSlice", x.dtype):
        rows, new_rows = lax.reshape(x, (outer, length, inner)), lax.reshape(update, (outer, size, inner))
        return lax.reshape(write_window(rows, new_rows, [0, start, 0]), x.shape)
    indices = lax.iota(np.int32, length)
    if size == 1 and inner == 1:  # A select costs less than a take of single elements.
        is_updated = lax.reshape(lax.eq(indices, start), replace_axis([1] * x.ndim, axis, length))
        return core.broadcast_select(broadcast_to(update, x.shape), x, is_updated)
    offsets = lax.sub(indices, start)
    is_updated = lax.bitwise_and(lax.ge(offsets, np.int32(0)), lax.lt(offsets, core.dim_as_value(size)))
    sources = core.broadcast_select(lax.add(offsets, core.dim_as_value(length)), indices, is_updated)
    return core.take(lax.concatenate([x, update], axis), sources, axis=axis)
