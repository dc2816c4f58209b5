"""Rewrites that merge and cancel reshapes, broadcasts, slices and concatenations."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from noxla.ir.builder import has_multiple_uses
from noxla_rules.context import get_node, get_result_type
from noxla_rules.ops.traits import ELEMENTWISE
from noxla_rules.registry import RuleTable
from noxla_rules.utils.shapes import broadcast_to, get_dims, get_non_unit_axes
from noxla_rules.value import Array, Replacement, Shape, Value, is_static

rewrite = RuleTable()


def is_unstrided_slice(x: Value) -> bool:
    return x.op == "slice" and all(stride == 1 for stride in x.params["strides"] or ())


@rewrite("reshape")
def merge_reshapes(x: Value, *, new_sizes: Shape, dimensions: None, sharding: None) -> Replacement:
    """reshape(reshape(x)) -> reshape(x), reshape(broadcast(x)) -> broadcast(reshape(x)), and a no-op reshape -> x."""
    if x.shape == tuple(new_sizes):
        return x
    if x.op == "reshape":
        return lax.reshape(x.inputs[0], new_sizes)
    if x.op == "broadcast_in_dim":
        source, old_axes, new_axes = x.inputs[0], get_non_unit_axes(x.shape), get_non_unit_axes(new_sizes)
        if source.size == 1:
            return lax.broadcast(lax.reshape(source, ()), new_sizes)
        if get_dims(x.shape, old_axes) == get_dims(new_sizes, new_axes):
            dims = dict(zip(new_axes, get_dims(source.shape, old_axes)))
            return broadcast_to(lax.reshape(source, [dims.get(axis, 1) for axis in range(len(new_sizes))]), new_sizes)
    return None


@rewrite("broadcast_in_dim")
def merge_broadcasts(x: Value, *, shape: Shape, broadcast_dimensions: Sequence[int], sharding: None) -> Replacement:
    """broadcast(broadcast(x)) -> broadcast(x)."""
    return broadcast_to(x.inputs[0], shape) if x.op == "broadcast_in_dim" else None


def _strip_broadcast(x: Value) -> Array:
    """Return an elementwise operand without the repetition that implicit broadcasting provides."""
    if x.op == "broadcast_in_dim":
        return x.inputs[0]
    if x.op != "constant" or not x.ndim or not 0 < x.size <= 1 << 16:
        return x
    array = x.get_constant()
    for axis in get_non_unit_axes(array.shape):
        first = array.take([0], axis)
        if all(np.broadcast_to(first, y.shape).tobytes() == y.tobytes() for y in (array.take([-1], axis), array)):
            array = first
    return array.reshape(()) if array.size == 1 else x if array.size == x.size else array


@rewrite(*ELEMENTWISE)
def sink_broadcast(*operands: Value, **params: object) -> Replacement:
    """op(broadcast(x), y) -> broadcast(op(x, y)). The new broadcast is usually redundant."""
    sources = list(map(_strip_broadcast, operands))
    if all(new is old for new, old in zip(sources, operands)):
        return None
    return broadcast_to(get_node().bind(*sources)[0], get_result_type().shape)


@rewrite("slice")
def simplify_slice(x: Value, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None) -> Replacement:
    """slice(broadcast(x)) -> broadcast(slice(x)), slice(slice(x)) -> slice(x), and a full slice -> x.

    slice(reshape(x)) -> reshape(slice(x)) for one element, and slice(concatenate(a, b)) -> slice(a) within `a`.
    """
    shape = get_result_type().shape
    if x.shape == shape:
        return x
    if x.op == "broadcast_in_dim":
        source = x.inputs[0]
        if source.ndim:
            ranges = zip(start_indices, limit_indices, strides or [1] * x.ndim)
            source_ranges = [(0, 1, 1) if dim == 1 else axis_range for dim, axis_range in zip(source.shape, ranges)]
            source = lax.slice(source, *zip(*source_ranges))
        return broadcast_to(source, shape)
    is_reshaped_element = x.op == "reshape" and get_result_type().size == 1
    if is_reshaped_element and (source := x.inputs[0]).ndim and is_static([source.shape, start_indices]):
        index = np.unravel_index(np.ravel_multi_index(start_indices, x.shape), source.shape)
        return lax.reshape(lax.slice(source, tuple(map(int, index)), [int(i) + 1 for i in index]), shape)
    if is_unstrided_slice(x):
        offsets = x.params["start_indices"]
        starts, limits = ([a + b for a, b in zip(indices, offsets)] for indices in (start_indices, limit_indices))
        return lax.slice_p.bind(x.inputs[0], start_indices=tuple(starts), limit_indices=tuple(limits), strides=strides)
    if x.op == "concatenate":
        axis, start = x.params["dimension"], 0
        for part in x.inputs:
            low, high = start_indices[axis] - start, limit_indices[axis] - start
            if is_static([low, high, part.shape[axis]]) and low >= 0 and high <= part.shape[axis]:
                starts, limits = list(start_indices), list(limit_indices)
                starts[axis], limits[axis] = low, high
                return lax.slice(part, starts, limits, strides)
            start += part.shape[axis]
    return None


@rewrite("concatenate")
def simplify_concatenation(*parts: Value, dimension: int) -> Replacement:
    """concatenate(concatenate(a, b), c) -> concatenate(a, b, c), and concatenate(x) -> x.

    concatenate(reshape(a), ...) -> reshape(concatenate(a, ...)), and concatenate(x[i:j], x[j:k]) -> x[i:k].
    """

    def is_nested(x: Value) -> bool:
        return x.op == "concatenate" and x.params["dimension"] == dimension and not has_multiple_uses(x)

    if len(parts) == 1:
        return parts[0]
    if any(map(is_nested, parts)):
        return lax.concatenate([y for x in parts for y in (x.inputs if is_nested(x) else [x])], dimension)
    if len(parts) > 2 and all(x.op == "reshape" and x.shape == parts[0].shape for x in parts):
        sources = [x.inputs[0] for x in parts]
        if math.prod(parts[0].shape[:dimension]) == 1 and {x.shape for x in sources} == {sources[0].shape} != {()}:
            return lax.reshape(lax.concatenate(sources, 0), get_result_type().shape)
    if all(is_unstrided_slice(x) and x.inputs[0] is parts[0].inputs[0] for x in parts):
        offsets = [[x.shape[axis] if axis == dimension else 0 for axis in range(x.ndim)] for x in parts]
        starts = [x.params["start_indices"] for x in parts]
        pairs = zip(itertools.pairwise(starts), offsets)
        if all(tuple(a + b for a, b in zip(first, offset)) == tuple(second) for (first, second), offset in pairs):
            return lax.slice(parts[0].inputs[0], starts[0], parts[-1].params["limit_indices"])
    return None


@rewrite("pad")
def remove_zero_width_pad(x: Value, fill: Value, *, padding_config: Sequence[Shape]) -> Replacement:
    """pad(x) -> x, if every amount is 0."""
    return x if all(tuple(amounts) == (0, 0, 0) for amounts in padding_config) else None


@rewrite("rev")
def merge_reversals(x: Value, *, dimensions: Sequence[int]) -> Replacement:
    """rev(rev(x, a), b) -> rev(x, a ^ b), and rev(x) -> x along unit axes."""
    if x.op == "rev":
        return lax.rev(x.inputs[0], sorted(set(dimensions) ^ set(x.params["dimensions"])))
    return x if all(x.shape[axis] == 1 for axis in dimensions) else None


@rewrite("take")
def convert_take_to_slice(x: Value, indices: Value, *, axis: int) -> Replacement:
    """take(x, [i, i + 1, ..., j]) -> x[i : j + 1]."""
    if indices.op != "constant":
        return None
    rows = indices.get_constant().ravel()
    if (np.diff(rows) != 1).any() or not is_static(x.shape[axis]):
        return None
    return lax.reshape(lax.slice_in_dim(x, int(rows[0]), int(rows[-1]) + 1, axis=axis), get_result_type().shape)
