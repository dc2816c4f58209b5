"""Splitting a long axis into blocks, so that no kernel accumulates many terms in sequence.

The runtimes' Sum, Mean and matmul kernels add from left to right. Over n equal terms, their relative error is
about n * 1e-8. XLA adds in a tree.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from jax import lax
from jax.core import max_dim, min_dim

from noxla_rules.internals.shapes import make_opaque_dim
from noxla_rules.ops import core
from noxla_rules.primitives.data_movement import pad_to, slice_unchecked
from noxla_rules.utils.shapes import replace_axis
from noxla_rules.value import Array, Dim, is_static

# One kernel call accumulates at most this many terms, which bounds its relative error by 4e-5.
MAX_SEQUENTIAL_TERMS = 4096


def is_short(term_count: Dim) -> bool:
    """Return True if `term_count` is provably at most MAX_SEQUENTIAL_TERMS."""
    return bool(min_dim(term_count, MAX_SEQUENTIAL_TERMS) == term_count)


def choose_block_shape(length: Dim, block_sizes: Sequence[int]) -> tuple[Dim, ...]:
    """Return (block count, *block sizes): dimensions of at least 1 whose product is at least `length`.

    A static `length` gets one level of blocks, whose size divides it if possible. A symbolic one gets a level for
    each of `block_sizes`, innermost first, and is padded only if it exceeds the first.
    """
    if is_static(length):
        limit = block_sizes[0]
        divisor = next(size for size in range(limit, 0, -1) if length % size == 0)
        block_size = next((size for size in (math.gcd(length, limit), divisor) if 8 * size >= limit), limit)
        return -(-length // block_size), block_size
    sizes: list[Dim] = []
    length = make_opaque_dim(length)
    for limit in block_sizes:
        sizes.insert(0, make_opaque_dim(min_dim(length, limit)))
        length = make_opaque_dim((length + limit - 1) // limit)
    return length, *sizes


def pad_axis(x: Array, axis: int, length: Dim) -> Array:
    """Append zeros to `axis` of `x`, up to `length` elements."""
    return x if x.shape[axis] == length else pad_to(x, shape=replace_axis(x.shape, axis, length))


def select_by_length(
    lengths: Sequence[Dim],
    short_result: Array,
    compute_long_result: Callable[..., Array],
    reduced_axes: Sequence[tuple[Array, Sequence[int]]],
) -> Array:
    """Return `compute_long_result(*operands)` if one of `lengths` is long at run time, and else `short_result`.

    `reduced_axes` pairs each operand with its accumulated axes. While all `lengths` are short, those axes are cropped
    to one element, so the blocked computation copies no full-size array, and the graph needs no branch.
    """
    block_count = make_opaque_dim(
        (functools.reduce(max_dim, lengths) + MAX_SEQUENTIAL_TERMS - 1) // MAX_SEQUENTIAL_TERMS
    )
    is_long = min_dim(block_count, 2) - 1

    def crop_operand(x: Array, axes: Sequence[int]) -> Array:
        shape = [make_opaque_dim((dim - 1) * is_long + 1) if axis in axes else dim for axis, dim in enumerate(x.shape)]
        return slice_unchecked(x, (0,) * x.ndim, tuple(shape))

    long_result = compute_long_result(*(crop_operand(x, axes) for x, axes in reduced_axes))
    predicate = lax.lt(np.int32(1), core.dim_as_value(block_count))
    return core.broadcast_select(lax.reshape(long_result, short_result.shape), short_result, predicate)
