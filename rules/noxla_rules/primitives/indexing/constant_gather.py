"""Gathers whose constant indices follow a pattern, so that no index is stored for each element."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from noxla_rules.ops import core
from noxla_rules.primitives.indexing.index_utils import expand_to_rank
from noxla_rules.utils.shapes import pad_in_dim, replace_axis
from noxla_rules.value import Array, is_static, try_get_constant

# With more overlap than this, one take of blocks is faster than a slice for each hop.
_MAX_SLICE_COUNT = 8
_MAX_STORED_INDICES = 1 << 12


def take_with_patterns(x: Array, indices: Array, axis: int) -> Array:
    """Return `core.take(x, indices)`, as slices or as a take of whole blocks if `indices` allows that."""
    table = try_get_constant(indices)
    if table is None or not is_static(x.shape[axis]):
        return core.take(x, indices, axis=axis)
    shape = replace_axis(x.shape, axis, *table.shape)
    table = table.squeeze()
    steps = _find_affine_steps(table)
    taken = None if steps is None else _take_by_slicing(x, axis, int(table.flat[0]), table.shape, steps)
    if taken is None:
        taken = _take_blocks(x, axis, table)
    if taken is None and steps is not None and table.size > _MAX_STORED_INDICES:
        taken = core.take(x, _compute_affine_indices(table, steps), axis=axis)
    return core.take(x, indices, axis=axis) if taken is None else lax.reshape(taken, shape)


def _find_affine_steps(table: np.ndarray) -> list[int] | None:
    """Return the index increment along each axis of `table`, or None if one is not constant."""
    differences = [np.diff(table, axis=axis) for axis in range(table.ndim)]
    steps = [int(difference.flat[0]) for difference in differences]
    return steps if all((difference == step).all() for difference, step in zip(differences, steps)) else None


def _compute_affine_indices(table: np.ndarray, steps: Sequence[int]) -> Array:
    """Return an affine `table` as a sum of ranges, so that the file does not store it."""
    ranges = [
        lax.expand_dims(lax.mul(lax.iota(np.int32, count), np.int32(step)), range(axis))
        for axis, (count, step) in enumerate(zip(table.shape, steps))
    ]
    return functools.reduce(lax.add, [expand_to_rank(part, table.ndim) for part in ranges], table.flat[0])


def _take_by_slicing(x: Array, axis: int, first: int, counts: Sequence[int], steps: Sequence[int]) -> Array | None:
    match counts, steps:
        case (), ():
            return lax.slice_in_dim(x, first, first + 1, axis=axis)
        case [count], [step] if step:
            low, high = sorted((first, first + (count - 1) * step))
            part = lax.slice_in_dim(x, low, high + 1, abs(step), axis)
            return part if step > 0 else lax.rev(part, [axis])
        case [count, width], [hop, 1] if hop > 0 and max(width, hop) <= _MAX_SLICE_COUNT * min(width, hop):
            return _extract_frames(x, axis, first, count, width, hop)
    return None


def _extract_frames(x: Array, axis: int, first: int, count: int, width: int, hop: int) -> Array:
    """Return frames that may overlap: split `axis` into rows of `hop`, and concatenate each with the next rows."""
    shift_count = math.ceil(width / hop)
    rows = _split_into_rows(x, axis, first, count + shift_count - 1, hop)
    parts = []
    for shift in range(shift_count):
        starts, limits = [0] * rows.ndim, list(rows.shape)
        starts[axis], limits[axis], limits[axis + 1] = shift, shift + count, min(hop, width - shift * hop)
        parts.append(lax.slice(rows, starts, limits))
    return lax.concatenate(parts, axis + 1)


def _take_blocks(x: Array, axis: int, table: np.ndarray) -> Array | None:
    """Take the longest contiguous blocks that `table` consists of. Return None if they are single elements."""
    flat, first = table.ravel(), int(table.min())
    breaks = np.flatnonzero(np.diff(flat) != 1) + 1
    width = int(np.gcd.reduce([flat.size, flat[0] - first, *breaks, *(flat[breaks] - first)]))
    count = (int(flat.max()) + 1 - first) // width
    # Splitting `x` copies every block, which is not profitable if few of them are taken.
    if width == 1 or count * width > _MAX_SLICE_COUNT * flat.size:
        return None
    return core.take(_split_into_rows(x, axis, first, count, width), (flat[::width] - first) // width, axis=axis)


def _split_into_rows(x: Array, axis: int, first: int, count: int, width: int) -> Array:
    """Replace `axis` by `count` rows of `width` elements, starting at index `first`. The last row may be padded."""
    end, length = first + count * width, x.shape[axis]
    if (first, min(end, length)) != (0, length):
        x = lax.slice_in_dim(x, first, min(end, length), axis=axis)
    if end > length:
        x = pad_in_dim(x, axis, 0, end - length)
    return lax.reshape(x, replace_axis(x.shape, axis, count, width))
