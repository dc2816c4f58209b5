"""Sums and means of floats, in stages that each accumulate a bounded number of terms. Results keep their axes."""

import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from noxla_rules.context import get_target
from noxla_rules.ops.tf_ops import emit_op, pack_int32
from noxla_rules.utils.blocking import choose_block_shape, is_short, pad_axis, select_by_length
from noxla_rules.utils.shapes import collapse_around_axis, get_other_axes, multiply_dims, replace_axis
from noxla_rules.value import Array, Shape, estimate_element_count, is_static

# This many 8-bit pixel values have a sum within float16's range.
FLOAT16_SAFE_TERMS = 256
_BLOCK_SIZE = FLOAT16_SAFE_TERMS
_VECTOR_SIZE = 16


def _get_reduced_shape(x: Array, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))


def _drop_unit_axes(x: Array, axes: Sequence[int]) -> list[int]:
    return sorted(axis for axis in axes if x.shape[axis] != 1)


def reduce_keeping_axes(op: str, x: Array, axes: Sequence[int]) -> Array:
    """Apply the reduction kernel `op` once."""
    axes = _drop_unit_axes(x, axes)
    return emit_op(op, x, pack_int32(axes), shape=_get_reduced_shape(x, axes), keep_dims=True) if axes else x


def _sort_by_speed(x: Array, axes: Sequence[int]) -> list[int]:
    """Order `axes` for reducing one at a time: the innermost first, of those that fill vectors and shrink `x` much."""

    def get_priority(axis: int) -> tuple[bool, bool, int]:
        inner_size = estimate_element_count(x.shape[axis + 1 :])
        is_long = estimate_element_count([x.shape[axis]]) >= _VECTOR_SIZE
        return is_long, inner_size == 1 or inner_size >= _VECTOR_SIZE, axis

    return sorted(axes, key=get_priority, reverse=True)


def _split_axis(x: Array, axis: int, max_block_size: int) -> Array:
    """Return `x` as [outer, block count, block size, inner], padded with zeros."""
    block_shape = choose_block_shape(x.shape[axis], [max_block_size])
    view = replace_axis(collapse_around_axis(x.shape, axis), 1, *block_shape)
    return lax.reshape(pad_axis(x, axis, math.prod(block_shape)), view)


def _reduce_first_stage(x: Array, axes: Sequence[int], is_scaled: bool) -> tuple[Array, int]:
    """Return partial sums along one of the static `axes`, and the power of two by which they are divided.

    With `is_scaled`, that divisor keeps them as small as the elements of `x`. It adds no rounding error.
    """
    axis = _sort_by_speed(x, axes)[0]
    max_block_size = _BLOCK_SIZE if is_scaled else 4 * _BLOCK_SIZE
    may_overflow = is_scaled and get_target().quirks.may_compute_in_float16 and x.shape[axis] > FLOAT16_SAFE_TERMS
    is_one_block = is_short(x.shape[axis]) and not may_overflow
    view, view_axis = (x, axis) if is_one_block else (_split_axis(x, axis, max_block_size), 2)
    term_count = view.shape[view_axis]
    divisor = 1 << (term_count - 1).bit_length() if is_scaled else 1
    partial = reduce_keeping_axes("Mean" if divisor == term_count else "Sum", view, [view_axis])
    if divisor not in (1, term_count):
        partial = lax.mul(partial, np.asarray(1 / divisor, x.dtype))
    if view is not x:
        partial = lax.reshape(partial, replace_axis(x.shape, axis, view.shape[1]))
    return partial, divisor


def _sum_each_axis(x: Array, axes: Sequence[int]) -> Array:
    for axis in axes:
        x = reduce_keeping_axes("Sum", x, [axis])
    return x


def _sum_in_symbolic_blocks(x: Array, axes: Sequence[int]) -> Array:
    """Sum over `axes` of any length, at the cost of a padded copy of `x`."""
    kept = get_other_axes(x.ndim, axes)
    outer, inner = [axis for axis in kept if axis < axes[-1]], [axis for axis in kept if axis > axes[-1]]
    outer_size, term_count, inner_size = (multiply_dims(x.shape, group) for group in (outer, axes, inner))
    # The Pad kernel is slow if the innermost axis is short, so the terms and the inner axes are flattened together.
    rows = lax.reshape(lax.transpose(x, [*outer, *axes, *inner]), (outer_size, term_count * inner_size))
    block_count, *block_sizes = choose_block_shape(term_count, [_BLOCK_SIZE, _BLOCK_SIZE])
    rows = pad_axis(rows, 1, block_count * math.prod(block_sizes) * inner_size)
    if inner_size == 1:
        blocks = lax.reshape(rows, (outer_size, block_count, *block_sizes))
        return lax.reshape(_sum_each_axis(blocks, [3, 2, 1]), _get_reduced_shape(x, axes))
    blocks = lax.reshape(rows, (outer_size * block_count, *block_sizes, inner_size))
    totals = lax.reshape(_sum_each_axis(blocks, [2, 1]), (outer_size, block_count, inner_size))
    return lax.reshape(_sum_each_axis(totals, [1]), _get_reduced_shape(x, axes))


def _sum_symbolic_axes(x: Array, axes: Sequence[int]) -> Array:
    if "Sum" in get_target().costs.slow_ops:  # A copy is much faster than Sum, and each extra op has a cost.
        return _sum_in_symbolic_blocks(x, axes)
    total = _sum_each_axis(x, _sort_by_speed(x, axes))
    lengths = [x.shape[axis] for axis in axes if not is_short(x.shape[axis])]
    if not lengths:
        return total
    return select_by_length(lengths, total, lambda cropped: _sum_in_symbolic_blocks(cropped, axes), [(x, axes)])


def _sum_next_stage(x: Array, axes: Sequence[int]) -> Array:
    """Bind `reduce_sum` again, so that a target's own rules apply to each stage."""
    return lax.reshape(lax.reduce_sum(x, axes), _get_reduced_shape(x, axes))


def compute_sum(x: Array, axes: Sequence[int]) -> Array:
    """Return the sum of `x` over `axes`."""
    axes = _drop_unit_axes(x, axes)
    if x.dtype == np.float64 or is_short(multiply_dims(x.shape, axes)):
        return reduce_keeping_axes("Sum", x, axes)
    static_axes = [axis for axis in axes if is_static(x.shape[axis])]
    if static_axes == axes:
        return _sum_next_stage(_reduce_first_stage(x, axes, is_scaled=False)[0], axes)
    if multiply_dims(x.shape, static_axes) >= _VECTOR_SIZE:
        return _sum_next_stage(_sum_next_stage(x, static_axes), axes)
    return _sum_symbolic_axes(x, axes)


def compute_mean(x: Array, axes: Sequence[int]) -> Array:
    """Return the mean of `x` over the static `axes`. If the sum is exact, it is `sum * (1 / count)`, as in XLA."""
    term_count, total_divisor = multiply_dims(x.shape, axes), 1
    while x.dtype != np.float64 and not is_short(multiply_dims(x.shape, axes)):
        x, divisor = _reduce_first_stage(x, _drop_unit_axes(x, axes), is_scaled=True)
        total_divisor *= divisor
    if multiply_dims(x.shape, axes) * total_divisor == term_count:
        return reduce_keeping_axes("Mean", x, axes)
    block_count = multiply_dims(x.shape, axes) // FLOAT16_SAFE_TERMS
    if get_target().quirks.may_compute_in_float16 and block_count:
        divisor = 1 << block_count.bit_length()
        x, total_divisor = lax.mul(x, np.asarray(1 / divisor, x.dtype)), total_divisor * divisor
    reciprocal = x.dtype.type(1) / x.dtype.type(term_count)
    return lax.mul(reduce_keeping_axes("Sum", x, axes), np.asarray(reciprocal * total_divisor, x.dtype))
