"""Data-movement primitives: reshape, transpose, broadcast, iota, slice, pad, concatenate and rev."""

import itertools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import lax

from noxla_rules.context import get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op, emit_reshape, pack_int32
from noxla_rules.registry import lowering
from noxla_rules.utils.shapes import collapse_around_axis, pad_in_dim, replace_axis
from noxla_rules.value import (
    Array,
    Dim,
    Shape,
    Value,
    get_splat_value,
    is_bool,
    is_in_range,
    is_integer,
    is_static,
    may_be_zero,
)

# TF.js's WebGL backend and LiteRT's older kernels limit the operand count of a concatenation.
MAX_CONCATENATED_PARTS = 64


def _move_with_legal_dtype(op: str, x: Array, move: Callable[[Array], Array]) -> Array:
    """Return `move(x)`, computed in int32 if `x` is boolean and the target's `op` does not support that."""
    if is_bool(x) and not get_target().is_preferred(op, x.dtype):
        return lax.ne(move(lax.convert_element_type(x, np.int32)), np.int32(0))
    return move(x)


@lowering("reshape")
def lower_reshape(x: Value, *, new_sizes: Shape, dimensions: None, sharding: None) -> Array:
    return emit_reshape(x, new_sizes)


@lowering("transpose")
def lower_transpose(x: Value, *, permutation: Sequence[int]) -> Array:
    return emit_op("Transpose", x, pack_int32(permutation), shape=get_result_type().shape)


@lowering("broadcast_in_dim")
def lower_broadcast(x: Value, *, shape: Shape, broadcast_dimensions: Sequence[int], sharding: None) -> Array:
    if x.is_constant and x.size == 1:
        return emit_op("Fill", pack_int32(shape), lax.reshape(x, ()), shape=shape)
    return emit_op("BroadcastTo", x, pack_int32(shape), shape=shape)


@lowering("iota")
def lower_iota(*, dtype: np.dtype, shape: Shape, dimension: int, sharding: object) -> Array:
    length = shape[dimension]
    if len(shape) > 1:
        return lax.broadcast_in_dim(lax.iota(dtype, length), shape, (dimension,))
    indices = emit_op("Range", np.int32(0), core.dim_as_value(length), np.int32(1), shape=shape)
    return lax.convert_element_type(indices, dtype)


@lowering("slice")
def lower_slice(x: Array, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None) -> Array:
    shape = get_result_type().shape
    strides = tuple(1 if dim == 1 else stride for dim, stride in zip(shape, strides or [1] * x.ndim))
    if shape == x.shape:
        return x
    if set(strides) == {1}:
        return _emit_slice(x, start_indices, shape)
    if get_target().is_preferred("StridedSlice", x.dtype) and is_static(strides):
        limits = [start + 1 if dim == 1 else limit for dim, start, limit in zip(shape, start_indices, limit_indices)]
        bounds = map(pack_int32, (start_indices, limits, strides))
        return emit_op("StridedSlice", x, *bounds, shape=shape)
    for axis, (start, stride, count) in enumerate(zip(start_indices, strides, shape)):
        x = _emulate_strided_slice(x, axis, start, stride, count)
    return x


def _emit_slice(x: Array, starts: Sequence[Dim], shape: Shape) -> Array:
    """Emit a unit-stride slice. An axis that is read to its symbolic end needs no computed operand."""
    is_open = [not is_static(size) and start + size == dim for size, start, dim in zip(shape, starts, x.shape)]
    if is_static([x.shape, shape]) or not get_target().quirks.symbolic_slice_is_dynamic:
        sizes = [-1 if flag else size for flag, size in zip(is_open, shape)]
        return emit_op("Slice", x, pack_int32(starts), pack_int32(sizes), shape=shape)
    # LiteRT makes the result of a Slice dynamic if its operand has a symbolic dimension.
    limits = [0 if flag else start + size for flag, start, size in zip(is_open, starts, shape)]
    end_mask = sum(flag << axis for axis, flag in enumerate(is_open))
    return emit_op("StridedSlice", x, *map(pack_int32, (starts, limits, [1] * x.ndim)), shape=shape, end_mask=end_mask)


def _emulate_strided_slice(x: Array, axis: int, start: Dim, stride: Dim, count: Dim) -> Array:
    """Slice `axis` with unit strides only: reshape it into rows of `stride`, and keep the first element of each."""
    if stride == 1:
        return lax.slice_in_dim(x, start, start + count, axis=axis)
    outer, length, inner = collapse_around_axis(x.shape, axis)
    padded = pad_in_dim(x, axis, -start, start + count * stride - length)
    rows = lax.reshape(padded, (outer * count, stride * inner))
    return lax.reshape(lax.slice_in_dim(rows, 0, inner, axis=1), replace_axis(x.shape, axis, count))


@lowering("pad")
def lower_pad(x: Array, fill: Value, *, padding_config: Sequence[Shape]) -> Array:
    for axis, (_, _, interior) in enumerate(padding_config):
        if interior != 0 and x.shape[axis] != 1:
            x = _pad_interior(x, fill, axis, interior)
    # Interior padding also follows the last element, so the high padding is derived from the result's shape.
    shape, lows = get_result_type().shape, [low for low, _, _ in padding_config]
    highs = [size - dim - low for size, dim, low in zip(shape, x.shape, lows)]
    paddings = [(jax.core.max_dim(low, 0), jax.core.max_dim(high, 0)) for low, high in zip(lows, highs)]
    if any(amounts != (0, 0) for amounts in paddings):
        x = _pad_edges(x, fill, paddings)
    starts = [before - low for (before, _), low in zip(paddings, lows)]
    return x if x.shape == shape and all(start == 0 for start in starts) else slice_unchecked(x, starts, shape)


def slice_unchecked(x: Array, starts: Sequence[Dim], shape: Shape) -> Array:
    """Return a slice that is known to be in bounds, even if JAX cannot prove that for symbolic dimensions."""
    if is_static([*x.shape, *starts, *shape]):
        return lax.slice(x, starts, [start + dim for start, dim in zip(starts, shape)])
    return _emit_slice(x, starts, shape)


def _pad_interior(x: Array, fill: Array, axis: int, gap: Dim) -> Array:
    outer, length, inner = collapse_around_axis(x.shape, axis)
    padded = _pad_edges(lax.reshape(x, (outer * length, inner)), fill, [(0, 0), (0, gap * inner)])
    return lax.reshape(padded, replace_axis(x.shape, axis, length * (gap + 1)))


def _is_exact_in_float32(x: Array) -> bool:
    value = get_splat_value(x)
    return is_in_range(x, -(1 << 24), 1 << 24) or (value is not None and int(np.float32(value)) == int(value))


def _pad_edges(x: Array, fill: Array, amounts: Sequence[tuple[Dim, Dim]]) -> Array:
    shape = [dim + low + high for dim, (low, high) in zip(x.shape, amounts)]
    paddings = lax.reshape(pack_int32([amount for pair in amounts for amount in pair]), (x.ndim, 2))
    value = get_splat_value(fill)
    # XNNPACK merges a Pad into the convolution that uses it, which then fails on an empty image. PadV2 is not merged.
    if get_target().quirks.fused_pad_fails_on_empty_input and x.ndim == 4 and any(map(may_be_zero, x.shape)):
        value = None

    def emit_pad(x: Array) -> Array:
        if value is not None and value == 0 and not np.signbit(value):
            return emit_op("Pad", x, paddings, shape=shape)
        if is_integer(fill) and get_target().quirks.rounds_integer_pad_value and not _is_exact_in_float32(fill):
            is_inside = lax.ne(emit_op("Pad", lax.full(x.shape, 1, np.int32), paddings, shape=shape), np.int32(0))
            return core.broadcast_select(emit_op("Pad", x, paddings, shape=shape), fill, is_inside)
        return emit_op("PadV2", x, paddings, lax.convert_element_type(fill, x.dtype), shape=shape)

    return _move_with_legal_dtype("Pad", x, emit_pad)


# pad_to(x, shape=...) appends zeros to each axis of `x`, up to `shape`. JAX need not prove that `shape` is no smaller.
pad_to = core.define_op("pad_to", lambda x, *, shape: shape)


@lowering("pad_to")
def lower_pad_to(x: Value, *, shape: Shape) -> Array:
    zero = np.zeros((), x.dtype)
    if x.ndim <= get_target().get_max_rank("Pad"):
        return _pad_edges(x, zero, [(0, size - dim) for dim, size in zip(x.shape, shape)])
    for axis, size in enumerate(shape):
        if size != x.shape[axis]:
            outer, length, inner = collapse_around_axis(x.shape, axis)
            padded = pad_to(lax.reshape(x, (outer, length, inner)), shape=(outer, size, inner))
            x = lax.reshape(padded, replace_axis(x.shape, axis, size))
    return x


@lowering("concatenate")
def lower_concatenate(*parts: Value, dimension: int) -> Array:
    if len(parts) > MAX_CONCATENATED_PARTS:
        groups = itertools.batched(parts, MAX_CONCATENATED_PARTS, strict=False)
        return lax.concatenate([lax.concatenate(group, dimension) for group in groups], dimension)
    if len(parts) == 1:
        return parts[0]
    return emit_op("ConcatV2", *parts, np.int32(dimension), shape=get_result_type().shape)


@lowering("rev")
def lower_rev(x: Value, *, dimensions: Sequence[int]) -> Array:
    def emit_reverse(x: Array) -> Array:
        for axis in dimensions:  # LiteRT reverses only adjacent axes.
            if x.shape[axis] != 1:
                x = emit_op("ReverseV2", x, pack_int32([axis]), shape=x.shape)
        return x

    return _move_with_legal_dtype("ReverseV2", x, emit_reverse)
