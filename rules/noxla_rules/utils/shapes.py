"""Shape arithmetic, broadcasting, and the mapping between the axes of a reshape's operand and result."""

import math
from collections.abc import Container, Iterable, Sequence

from jax import lax

from noxla_rules.value import Array, Dim, Shape

type Groups = list[tuple[list[int], list[int]]]


def broadcast_to(x: Array, shape: Sequence[Dim]) -> Array:
    """Broadcast `x` to `shape`, whose leading axes are those of `x`."""
    return x if x.shape == tuple(shape) else lax.broadcast_in_dim(x, shape, range(x.ndim))


def pad_in_dim(x: Array, axis: int, low: Dim, high: Dim) -> Array:
    """Add `low` zeros before and `high` zeros after `axis` of `x`. A negative amount removes elements."""
    return lax.pad(x, lax.full((), 0, x.dtype), replace_axis([(0, 0, 0)] * x.ndim, axis, (low, high, 0)))


def get_repeat_counts(x: Array, shape: Shape) -> Shape:
    """Return how many copies of `x` a broadcast to `shape` makes along each axis."""
    return tuple(1 if x.ndim and x.shape[axis] == dim else dim for axis, dim in enumerate(shape))


def get_non_unit_axes(shape: Shape) -> list[int]:
    return [axis for axis, dim in enumerate(shape) if dim != 1]


def get_dims(shape: Sequence[Dim], axes: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)


def get_other_axes(rank: int, axes: Container[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def multiply_dims(shape: Sequence[Dim], axes: Iterable[int]) -> Dim:
    return math.prod(shape[axis] for axis in axes)


def replace_axis[T](values: Sequence[T], axis: int, *replacements: T) -> tuple[T, ...]:
    """Return the per-axis `values` with `replacements` instead of the entry for `axis`."""
    return (*values[:axis], *replacements, *values[axis + 1 :])


def collapse_around_axis(shape: Shape, axis: int) -> tuple[Dim, Dim, Dim]:
    """Return (outer, shape[axis], inner): the dimensions on each side of `axis` are multiplied."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def invert_permutation(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def get_reshape_groups(old: Shape, new: Shape) -> Groups:
    """Return the shortest runs of axes that hold the same elements in `old` and `new`. Unit axes are in no run."""
    old_axes, new_axes = get_non_unit_axes(old), get_non_unit_axes(new)
    groups: Groups = []
    while old_axes and new_axes:
        ends = (
            (i, j)
            for i in range(1, len(old_axes) + 1)
            for j in range(1, len(new_axes) + 1)
            if multiply_dims(old, old_axes[:i]) == multiply_dims(new, new_axes[:j])
        )
        i, j = next(ends, (len(old_axes), len(new_axes)))
        groups.append((old_axes[:i], new_axes[:j]))
        old_axes, new_axes = old_axes[i:], new_axes[j:]
    return groups


def get_operand_shape_before_reshape(operand: Shape, old: Shape, new: Shape) -> Shape | None:
    """Return the shape in which an `operand` that broadcasts against `new` does so against `old`, or None."""
    shape: list[Dim] = [1] * len(old)
    for old_axes, new_axes in get_reshape_groups(old, new):
        is_non_unit = {operand[axis] != 1 for axis in new_axes}
        if len(is_non_unit) > 1:
            return None
        if True in is_non_unit:
            for axis in old_axes:
                shape[axis] = old[axis]
    return tuple(shape)
