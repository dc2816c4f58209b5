"""Data movement for TF.js's wasm backend, which slices, concatenates and tiles in JavaScript, at up to 100 ns a row.

GatherNd, Transpose and float arithmetic are fast there. Each rule declines where the shared lowering is faster.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from noxla.targets.tfjs.materialize_broadcasts import MIN_SLOW_TILE_SIZE
from noxla_rules.context import get_result_type
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.casts import emit_cast
from noxla_rules.primitives.data_movement import MAX_CONCATENATED_PARTS
from noxla_rules.registry import RuleTable
from noxla_rules.utils.shapes import get_repeat_counts
from noxla_rules.value import Array, Replacement, Shape, Value, estimate_element_count, is_float, is_in_range, is_static

lowering = RuleTable()

_MIN_GATHERED_SIZE, _MIN_ROW_COUNT, _MAX_NARROW_WIDTH = 1 << 11, 1 << 8, 24
_MAX_STORED_INDICES, _MAX_FOLDED_SIZE = 1 << 12, 1 << 9
# float32, in which the GPU backends store integers, is exact up to this value.
_MAX_EXACT_INTEGER = 1 << 24
_FLOATS_PER_CACHE_LINE = 16


@lowering("broadcast_in_dim")
def lower_broadcast(x: Value, *, shape: Shape, broadcast_dimensions: Sequence[int], sharding: None) -> Replacement:
    """broadcast(x) -> x * ones, or take(x, broadcast(iota)) for integers that float32 cannot hold."""
    if x.is_constant and is_static(shape) and math.prod(shape) <= _MAX_FOLDED_SIZE:
        return np.broadcast_to(x.get_constant(), shape).copy()
    min_size = MIN_SLOW_TILE_SIZE if is_float(x) else _MIN_ROW_COUNT
    if (x.is_constant and x.size == 1) or estimate_element_count(shape) < min_size:
        return None
    if is_float(x) or is_in_range(x, -_MAX_EXACT_INTEGER, _MAX_EXACT_INTEGER):
        ones = lax.full(get_repeat_counts(x, shape), 1, np.float32)
        copies = emit_op("Mul", lax.convert_element_type(x, np.float32), ones)
        return copies if is_float(x) else emit_cast(copies, x.dtype)
    if not is_static(x.size) or x.size > _MAX_EXACT_INTEGER:
        return None
    indices = lax.broadcast_in_dim(lax.reshape(lax.iota(np.int32, x.size), x.shape), shape, range(x.ndim))
    return core.take(lax.reshape(x, (x.size,)), indices, axis=0)


@lowering("slice")
def lower_slice(x: Value, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None) -> Replacement:
    """slice(x) -> a gather, or a slice of longer rows. The Slice kernel copies all of `x`, and then loops over rows."""
    starts, shape = start_indices, get_result_type().shape
    if shape == x.shape or any(stride != 1 and dim != 1 for stride, dim in zip(strides or (), shape)):
        return None
    if x.dtype == np.int32 and estimate_element_count(x.shape) < _MIN_GATHERED_SIZE:
        return None  # These may be dimensions, and webgpu keeps a Slice of them on the CPU.
    axis = max(axis for axis in range(x.ndim) if shape[axis] != x.shape[axis])
    if is_static([*x.shape, *starts, *shape]) and (gathered := _slice_by_gather(x, starts, shape, axis)) is not None:
        return gathered
    row_count = estimate_element_count(shape[:-1])
    if row_count < _MIN_ROW_COUNT or not is_static([*x.shape[axis:], starts[axis], shape[axis]]):
        return None
    inner_size = math.prod(shape[axis + 1 :])
    low, high, width = starts[axis] * inner_size, (starts[axis] + shape[axis]) * inner_size, x.shape[axis] * inner_size
    if axis < x.ndim - 1:
        ends = [start + dim for start, dim in zip(starts[:axis], shape)]
        merged = lax.reshape(x, (*x.shape[:axis], width))
        return lax.reshape(lax.slice(merged, (*starts[:axis], low), (*ends, high)), shape)
    if is_float(x) and width <= _MAX_NARROW_WIDTH and shape[:-1] == x.shape[:-1] and x.ndim > 1:
        columns = lax.reshape(x, (math.prod(shape[:-1]), width)).T
        return lax.reshape(lax.slice_in_dim(columns, low, high).T, shape)
    return None


def _slice_by_gather(x: Array, starts: Shape, shape: Shape, axis: int) -> Array | None:
    """Return a slice as a gather of equal blocks of `x`, or None. `axis` is the last axis that is sliced."""
    if math.prod(shape) == 1:
        return lax.reshape(emit_op("GatherNd", x, np.array(starts, np.int32), shape=()), shape)
    block_size = math.gcd(starts[axis], shape[axis], x.shape[axis])
    count, width = math.prod(shape[: axis + 1]) // block_size, block_size * math.prod(shape[axis + 1 :])
    grid = (*x.shape[:axis], x.shape[axis] // block_size)
    if math.prod(grid) > _MAX_EXACT_INTEGER or (count > 1 and x.size < _MIN_GATHERED_SIZE):
        return None
    if count <= (_MAX_STORED_INDICES if width >= 8 else _MIN_ROW_COUNT):
        ranges = [np.arange(start, start + dim) for start, dim in zip(starts[:axis], shape)]
        ranges.append(np.arange(starts[axis], starts[axis] + shape[axis], block_size) // block_size)
        indices: Array = np.ravel_multi_index(np.ix_(*ranges), grid).ravel().astype(np.int32)
    elif shape[axis] == block_size and shape[:axis] == x.shape[:axis] and grid[-1] * width > _MAX_NARROW_WIDTH:
        bounds = map(np.int32, (starts[axis] // block_size, math.prod(grid), grid[-1]))
        indices = emit_op("Range", *bounds, shape=(count,))
    else:
        return None
    return lax.reshape(core.take(lax.reshape(x, (math.prod(grid), width)), indices, axis=0), shape)


@lowering("concatenate", when=lambda *parts: 1 < len(parts) <= MAX_CONCATENATED_PARTS)
def lower_concatenate(*parts: Value, dimension: int) -> Replacement:
    """concatenate(parts, 1) -> concatenate([x.T for x in parts], 0).T, for many short rows."""
    axis, shape = dimension, get_result_type().shape
    if not is_float(parts[0]) or estimate_element_count(shape[:axis]) < _MIN_ROW_COUNT or not is_static(shape[axis:]):
        return None
    rows, width = math.prod(shape[:axis]), math.prod(shape[axis:])
    if width > _MAX_NARROW_WIDTH * len(parts):
        return None
    columns = [lax.reshape(x, (rows, math.prod(x.shape[axis:]))).T for x in parts]
    return lax.reshape(emit_op("ConcatV2", *columns, np.int32(0), shape=(width, rows)).T, shape)


@lowering("rev", when=is_float)
def lower_rev(x: Value, *, dimensions: Sequence[int]) -> Replacement:
    """rev(x) -> take(x, reversed indices), or a concatenation of the slices in reverse order."""
    axes = [axis for axis in dimensions if x.shape[axis] != 1]
    if len(axes) != 1:
        return functools.reduce(lambda y, axis: lax.rev(y, (axis,)), axes, x)
    (axis,) = axes
    dim = x.shape[axis]
    if not is_static(dim) or dim > _MAX_STORED_INDICES or estimate_element_count(x.shape) < _MIN_ROW_COUNT:
        return None
    if is_static(x.shape):  # GatherNd fails on an empty batch.
        return core.take(x, np.arange(dim, dtype=np.int32)[::-1], axis=axis)
    return lax.concatenate(lax.split(x, [1] * dim, axis)[::-1], axis) if dim <= _MAX_NARROW_WIDTH else None


@lowering("transpose")
def lower_transpose(x: Value, *, permutation: Sequence[int]) -> Replacement:
    """x.T -> two transposes of row blocks, because rows that are a large power of two apart collide in the cache."""
    if not is_float(x) or tuple(permutation) not in ((1, 0), (0, 2, 1)) or not is_static(x.shape[-2:]):
        return None
    *batch, rows, columns = x.shape
    if rows % 128 or columns < 32 or rows * columns < 1 << 14:
        return None
    blocks = lax.reshape(x, (math.prod(batch), rows // _FLOATS_PER_CACHE_LINE, _FLOATS_PER_CACHE_LINE, columns))
    return lax.reshape(lax.transpose(lax.transpose(blocks, (0, 1, 3, 2)), (0, 2, 1, 3)), (*batch, columns, rows))
