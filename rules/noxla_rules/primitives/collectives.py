"""Collectives on a mesh of one device. No other kind of `shard_map` is imported."""

from collections.abc import Callable, Sequence

import numpy as np
from jax import lax

from noxla_rules.context import get_primitive, get_result_type
from noxla_rules.registry import decomposition, inline
from noxla_rules.value import Array, Value


@inline("pbroadcast", "pbroadcast_dynamic", "preduced", "all_to_all")
@inline("reduced_vary_cast", "vary_unreduced_cast")
def remove_collective(x: Value, *source: Value, **params: object) -> Array:
    return x


_REDUCTIONS: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("psum", "psum_invariant", "unreduced_psum"), lax.reduce_sum),
    **dict.fromkeys(("pmax", "unreduced_pmax"), lax.reduce_max),
    **dict.fromkeys(("pmin", "unreduced_pmin"), lax.reduce_min),
    "pxor": lax.reduce_xor,
}


@decomposition(*_REDUCTIONS)
def decompose_all_reduce(x: Value, *, axes: Sequence[object], axis_index_groups: object = None) -> Array:
    """Besides the mesh's named axes, `axes` may hold positional axes that vmap added."""
    positional_axes = [axis for axis in axes if isinstance(axis, int)]
    return _REDUCTIONS[get_primitive().name](x, positional_axes) if positional_axes else x


@decomposition("all_gather", "all_gather_invariant", "all_gather_reduced")
@decomposition("reduce_scatter", "unreduced_reduce_scatter", "pmax_scatter", "pmin_scatter")
def decompose_all_gather_or_scatter(x: Value, **params: object) -> Array:
    """On one device, these at most add or remove an axis of size 1."""
    return lax.reshape(x, get_result_type().shape)


@inline("ppermute")
def inline_ppermute(x: Value, *, axis_name: object, perm: Sequence[tuple[int, int]]) -> Array:
    return x if perm else lax.full_like(x, 0)


@inline("axis_index")
def inline_axis_index(*, axis_name: object) -> np.int32:
    return np.int32(0)
