"""Reducing high ranks to those that kernels support, by merging the adjacent axes that an op treats alike.

op(x[a, b, c, d, e])  ->  reshape(op(reshape(x, [a * b, c, d * e])))
"""

import itertools
import math
from collections.abc import Callable, Sequence

from jax import lax

from noxla_rules.context import get_node, get_result_type, get_target
from noxla_rules.ops.traits import ELEMENTWISE, REDUCTIONS
from noxla_rules.registry import RuleTable
from noxla_rules.utils.shapes import broadcast_to, get_dims, get_non_unit_axes
from noxla_rules.value import Array, Replacement, Shape, Value

rank_reduction = RuleTable()
# Every target runs every op at this rank.
SAFE_RANK = 4
_ARG_REDUCTIONS = ("argmax", "argmin")


def _group_axes(axes: Sequence[int], key: Callable[[int], object]) -> list[list[int]]:
    """Group the consecutive `axes` that have the same `key`."""
    return [list(group) for _, group in itertools.groupby(axes, key)]


def _merge_dims(shape: Shape, groups: Sequence[Sequence[int]]) -> Shape:
    return tuple(math.prod(get_dims(shape, group)) for group in groups)


def collapse_around_axis(shape: Sequence[int], axis: int) -> Shape:
    """Return `shape` as (outer, axis, inner)."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _has_high_rank(*operands: Value) -> bool:
    return any(x.ndim > SAFE_RANK for x in operands)


def _apply_along_axis(x: Array, axis: int, function: Callable[..., Array], *args: object) -> Array:
    """Apply `function(view, *args)`, which changes only axis 1, to the (outer, axis, inner) view of `x`."""
    y = function(lax.reshape(x, collapse_around_axis(x.shape, axis)), *args)
    return lax.reshape(y, (*x.shape[:axis], y.shape[1], *x.shape[axis + 1 :]))


@rank_reduction(*ELEMENTWISE, when=_has_high_rank)
def collapse_elementwise(*operands: Array, **params: object) -> Array:
    node, shape = get_node(), get_result_type().shape
    groups = _group_axes(get_non_unit_axes(shape), lambda axis: [x.ndim and x.shape[axis] == 1 for x in operands])
    if len(groups) > SAFE_RANK:
        operands = tuple(broadcast_to(x, shape) if x.ndim else x for x in operands)
        groups = [list(range(len(shape)))]
    (result,) = node.bind(*(lax.reshape(x, _merge_dims(x.shape, groups)) if x.ndim else x for x in operands))
    return lax.reshape(result, shape)


@rank_reduction("broadcast_in_dim")
def collapse_broadcast(x: Value, *, shape: Shape, broadcast_dimensions: Sequence[int], sharding: object) -> Replacement:
    """One rank-3 broadcast for each group of consecutive broadcast axes."""
    if len(shape) <= SAFE_RANK:
        return None
    operand_dims = dict(zip(broadcast_dimensions, x.shape))
    dims = [operand_dims.get(axis, 1) for axis in range(len(shape))]
    for group in _group_axes(get_non_unit_axes(shape), lambda axis: dims[axis] == 1):
        start, end = group[0], group[-1] + 1
        if dims[start] == 1:
            outer, repeat_count, inner = math.prod(dims[:start]), math.prod(shape[start:end]), math.prod(dims[end:])
            x = lax.broadcast_in_dim(lax.reshape(x, (outer, inner)), (outer, repeat_count, inner), (0, 2))
            dims[start:end] = shape[start:end]
    return lax.reshape(x, shape)


@rank_reduction("transpose")
def collapse_transpose(x: Value, *, permutation: Sequence[int]) -> Replacement:
    """Merge the axes that stay adjacent. That is faster too, so it applies at any rank."""
    shape, axes = get_result_type().shape, get_non_unit_axes(x.shape)
    order = [axes.index(axis) for axis in permutation if axis in axes]
    permuted_groups = [[order[i] for i in group] for group in _group_axes(range(len(order)), lambda i: order[i] - i)]
    groups = sorted(permuted_groups)
    dims = list(_merge_dims(get_dims(x.shape, axes), groups))
    merged_permutation = [groups.index(group) for group in permuted_groups]
    if len(groups) <= 1:
        return lax.reshape(x, shape)
    if len(groups) <= get_target().get_max_rank("Transpose"):
        if len(groups) == x.ndim or (x.ndim <= SAFE_RANK and get_target().costs.reshape_copies):
            return None
        return lax.reshape(lax.transpose(lax.reshape(x, dims), merged_permutation), shape)
    layout = list(range(len(groups)))
    for destination, axis in enumerate(merged_permutation):  # move one axis at a time, with a rank-4 transpose
        if (source := layout.index(axis)) != destination:
            view = (math.prod(dims[:destination]), *collapse_around_axis(dims[destination:], source - destination))
            x = lax.transpose(lax.reshape(x, view), (0, 2, 1, 3))
            layout.insert(destination, layout.pop(source))
            dims.insert(destination, dims.pop(source))
    return lax.reshape(x, shape)


@rank_reduction(*(op for op in REDUCTIONS if op not in _ARG_REDUCTIONS), "mean", when=_has_high_rank)
def collapse_reduction(x: Value, *, axes: Sequence[int], **params: object) -> Array:
    node, shape = get_node(), get_result_type().shape
    groups = _group_axes(get_non_unit_axes(x.shape), lambda axis: axis in axes)
    dims = list(_merge_dims(x.shape, groups))
    reduced_axes = tuple(index for index, group in enumerate(groups) if group[0] in axes)
    if len(groups) <= SAFE_RANK:
        return lax.reshape(node.bind(lax.reshape(x, dims), axes=reduced_axes)[0] if reduced_axes else x, shape)
    for axis in reduced_axes:
        (x,) = node.bind(lax.reshape(x, collapse_around_axis(dims, axis)), axes=(1,))
        dims[axis] = 1
    return lax.reshape(x, shape)


@rank_reduction(*_ARG_REDUCTIONS, when=_has_high_rank)
def collapse_arg_reduction(x: Value, *, axes: Sequence[int], index_dtype: object) -> Array:
    (y,) = get_node().bind(lax.reshape(x, collapse_around_axis(x.shape, axes[0])), axes=(1,))
    return lax.reshape(y, get_result_type().shape)


@rank_reduction("cumsum", "cumprod", "cummax", "cummin", when=_has_high_rank)
def collapse_cumulative(x: Value, *, axis: int, reverse: bool) -> Array:
    return _apply_along_axis(x, axis, lambda view: get_node().bind(view, axis=1)[0])


@rank_reduction("softmax", when=_has_high_rank)
def collapse_softmax(x: Value) -> Array:
    return lax.reshape(get_node().bind(lax.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])))[0], x.shape)


@rank_reduction("slice", when=_has_high_rank)
def collapse_slice(x: Array, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None) -> Replacement:
    if x.ndim <= get_target().get_max_rank("Slice") and set(strides or [1]) == {1}:
        return None

    def slice_view(view: Array, start: int, limit: int, stride: int) -> Array:
        return lax.slice(view, (0, start, 0), (view.shape[0], limit, view.shape[2]), (1, stride, 1))

    for axis, bounds in enumerate(zip(start_indices, limit_indices, strides or [1] * x.ndim)):
        if bounds != (0, x.shape[axis], 1):
            x = _apply_along_axis(x, axis, slice_view, *bounds)
    return x


@rank_reduction("pad", when=_has_high_rank)
def collapse_pad(x: Array, fill: Value, *, padding_config: Sequence[Shape]) -> Array:
    for axis, padding in enumerate(padding_config):
        if tuple(padding) != (0, 0, 0):
            x = _apply_along_axis(x, axis, lax.pad, fill, [(0, 0, 0), padding, (0, 0, 0)])
    return x


@rank_reduction("rev", when=_has_high_rank)
def collapse_rev(x: Array, *, dimensions: Sequence[int]) -> Array:
    for axis in dimensions:
        x = _apply_along_axis(x, axis, lax.rev, (1,))
    return x


@rank_reduction("concatenate", when=_has_high_rank)
def collapse_concatenate(*operands: Value, dimension: int) -> Replacement:
    if operands[0].ndim <= get_target().get_max_rank("ConcatV2"):
        return None
    views = [lax.reshape(x, collapse_around_axis(x.shape, dimension)) for x in operands]
    return lax.reshape(lax.concatenate(views, 1), get_result_type().shape)
