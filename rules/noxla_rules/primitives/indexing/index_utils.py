"""Index clamping and linearization for gather and scatter. Every returned index is an int32 in range."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import jax
import numpy as np
from jax import lax

from noxla_rules.ops import core
from noxla_rules.utils.shapes import get_non_unit_axes, multiply_dims, replace_axis
from noxla_rules.value import (
    Array,
    Dim,
    Operand,
    Shape,
    Value,
    get_dtype_range,
    get_range,
    get_splat_value,
    try_get_constant,
)

# A window's start on one axis. It is an int if it is constant and the same for all windows.
type Start = int | Array
type AxisPairs = Iterable[tuple[int, int]]

_INT32_MIN, _INT32_MAX = get_dtype_range(np.int32)


def is_at_most(a: Dim, b: Dim) -> bool:
    """Return whether a <= b for every value of the dimension variables."""
    return bool(jax.core.min_dim(a, b) == a)


def saturate_to_int32(index: Array) -> Array:
    """Convert an integer `index` to int32. A value that does not fit stays out of range on the same side."""
    low, high = get_range(index)
    if high > _INT32_MAX:
        index = lax.min(index, np.asarray(_INT32_MAX, index.dtype))
    if low < _INT32_MIN:
        index = lax.max(index, np.asarray(_INT32_MIN, index.dtype))
    return lax.convert_element_type(index, np.int32)


def _get_index_range(index: Array) -> tuple[int, int]:
    constant = try_get_constant(index)
    return get_range(index) if constant is None else (int(constant.min()), int(constant.max()))


def _clamp_index(index: Array, last: Dim) -> Array:
    low, high = _get_index_range(index)
    if low < 0:
        index = lax.max(index, np.int32(0))
    return index if is_at_most(max(high, 0), last) else lax.min(index, core.dim_as_value(last))


def clamp_start(index: Array, last: Dim) -> Start:
    """Return `index` clamped to [0, last]."""
    if last == 0:
        return 0
    start = _clamp_index(saturate_to_int32(index), last)
    return start if (value := get_splat_value(start)) is None else int(value)


def to_operand(start: Start) -> Operand:
    return np.int32(start) if isinstance(start, int) else start


def expand_to_rank(x: Operand, rank: int) -> Array:
    return lax.reshape(x, (*x.shape, *[1] * (rank - x.ndim)))


def _make_iota(count: Dim, axis: int, rank: int) -> Array:
    return lax.reshape(lax.iota(np.int32, count), replace_axis([1] * rank, axis, count))


def _split_index_vectors(indices: Value) -> list[Array]:
    """Return the components of the index vectors, as they were before jax.numpy broadcast and concatenated them."""
    batch, count = indices.shape[:-1], indices.shape[-1]
    if indices.op == "concatenate" and indices.params["dimension"] == len(batch):
        return [component for part in indices.inputs for component in _split_index_vectors(part)]
    if count != 1:
        return [lax.index_in_dim(indices, index, len(batch), keepdims=False) for index in range(count)]
    while indices.op == "reshape" and indices.shape != batch:
        indices = indices.inputs[0]
    if indices.op == "broadcast_in_dim" and indices.shape in (batch, (*batch, 1)):
        source = expand_to_rank(indices.inputs[0], indices.ndim)
        return [lax.reshape(source, source.shape[: len(batch)])]
    return [lax.reshape(indices, batch)]


@dataclass(frozen=True)
class Windows:
    """A batch of windows of shape `sizes` in an operand. `starts` and `in_bounds` broadcast to `batch_shape`."""

    operand_shape: Shape
    sizes: Shape
    batch_shape: Shape
    starts: Sequence[Start]
    # Which windows were in bounds before clamping. It is None if all were, or if bounds are not checked.
    in_bounds: Array | None = None

    @property
    def dynamic_axes(self) -> list[int]:
        return [axis for axis, start in enumerate(self.starts) if not isinstance(start, int)]

    @property
    def are_disjoint(self) -> bool:
        """Whether no two windows overlap, as far as is known. That holds under `vmap`."""
        starts = [start for start, size in zip(self.starts, self.sizes) if size == 1 and not isinstance(start, int)]
        shapes, batch = [start.shape for start in starts if has_unique_values(start)], self.batch_shape
        return all(any(shape[axis] == batch[axis] for shape in shapes) for axis in get_non_unit_axes(batch))

    def get_region(self, full_axes: Sequence[int]) -> tuple[list[int], list[Dim]]:
        """Return the starts and the shape of the region that spans `full_axes`, which include all dynamic axes."""
        starts = [0 if axis in full_axes else cast(int, start) for axis, start in enumerate(self.starts)]
        return starts, [self.operand_shape[axis] if axis in full_axes else size for axis, size in enumerate(self.sizes)]

    def compute_flat_indices(self, axes: Sequence[int]) -> Array:
        """Return the indices of the windows' elements in the flattened `axes` of the operand.

        The result's axes are the batch's, which may still need broadcasting, then those of `axes` whose size is not 1.
        """
        window_axes = [axis for axis in axes if self.sizes[axis] != 1]
        rank = len(self.batch_shape) + len(window_axes)
        start_terms: list[Array] = []
        offset_terms: list[Array] = []
        for position, axis in enumerate(axes):
            stride, start = multiply_dims(self.operand_shape, axes[position + 1 :]), self.starts[axis]
            if not isinstance(start, int) or start:
                start_terms.append(expand_to_rank(_scale_index(to_operand(start), stride), rank))
            if axis in window_axes:
                iota = _make_iota(self.sizes[axis], len(self.batch_shape) + window_axes.index(axis), rank)
                offset_terms.append(_scale_index(iota, stride))
        sums: list[Array] = [functools.reduce(lax.add, terms) for terms in (start_terms, offset_terms) if terms]
        return functools.reduce(lax.add, sums) if sums else np.zeros((1,) * rank, np.int32)


def has_unique_values(index: Array) -> bool:
    if (constant := try_get_constant(index)) is not None:
        return bool(np.unique(constant).size == constant.size)
    while isinstance(index, Value) and index.op == "reshape":
        index = index.inputs[0]
    return isinstance(index, Value) and index.op == "iota" and index.ndim == 1


def _scale_index[T: Operand](index: T, stride: Dim) -> T:
    return index if stride == 1 else lax.mul(index, core.dim_as_value(stride))


def locate_windows(
    shape: Shape, sizes: Shape, indices: Value, axes: Sequence[int], batching: AxisPairs, check_bounds: bool
) -> Windows:
    """Parse XLA's index vectors, which index `axes`. `batching` pairs axes of the operand with axes of `indices`."""
    batch = indices.shape[:-1]
    starts: list[Start] = [0] * len(shape)
    bounds_checks = []
    for axis, component in zip(axes, _split_index_vectors(indices), strict=True):
        component, last = saturate_to_int32(component), shape[axis] - sizes[axis]
        starts[axis] = clamp_start(component, last)
        low, high = _get_index_range(component)
        if check_bounds and not (low >= 0 and is_at_most(high, last)):
            bounds_checks.append(lax.eq(component, to_operand(starts[axis])))
    for axis, batch_axis in batching:
        if shape[axis] != 1:
            starts[axis] = _make_iota(shape[axis], batch_axis, len(batch))
    in_bounds = functools.reduce(lax.bitwise_and, bounds_checks) if bounds_checks else None
    return Windows(shape, tuple(sizes), batch, starts, in_bounds)


def slice_by_size(x: Array, starts: Sequence[Dim], shape: Sequence[Dim]) -> Array:
    if x.shape == tuple(shape):
        return x
    return lax.slice(x, starts, [start + size for start, size in zip(starts, shape)])


def permute_and_reshape(x: Array, sort_keys: Sequence[int], shape: Sequence[Dim]) -> Array:
    """Sort the axes of `x` by `sort_keys`, and reshape to `shape`. The key of an axis of size 1 is ignored."""
    axes = get_non_unit_axes(x.shape)
    permutation = dict(zip(axes, sorted(axes, key=sort_keys.__getitem__)))
    return lax.reshape(lax.transpose(x, [permutation.get(axis, axis) for axis in range(x.ndim)]), shape)
