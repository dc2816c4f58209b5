"""Rewrites that keep very short axes out of the innermost position, where they leave the vector units idle."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from noxla.ir.builder import has_multiple_uses
from noxla_rules.context import get_node, get_primitive, get_result_type
from noxla_rules.ops.traits import ELEMENTWISE, REDUCTIONS
from noxla_rules.registry import RuleTable
from noxla_rules.utils.shapes import get_dims, get_non_unit_axes
from noxla_rules.value import Array, Replacement, Value, estimate_element_count, is_float32_or_64, is_static

rewrite = RuleTable()

_VALUE_REDUCTIONS = [op for op in REDUCTIONS if op not in ("argmax", "argmin")]
_MAX_SHORT_DIM = 4


def _is_pairwise(x: Value, element_count: int, depth: int = 12) -> bool:
    """Return True if `x` has one user and is computed elementwise from arrays far smaller than `element_count`."""
    if 8 * estimate_element_count(x.shape) <= element_count:
        return True
    is_single_use = depth > 0 and x.op in ELEMENTWISE and not has_multiple_uses(x)
    return is_single_use and all(_is_pairwise(y, element_count, depth - 1) for y in x.inputs)


def _move_last_axis_first(x: Value, element_count: int) -> Array:
    if 8 * estimate_element_count(x.shape) <= element_count:
        return jnp.moveaxis(x, -1, 0) if x.ndim else x
    return x.node.bind(*(_move_last_axis_first(y, element_count) for y in x.inputs))[0]


@rewrite(*_VALUE_REDUCTIONS)
def move_small_reduction_axis_first(x: Value, *, axes: Sequence[int], out_sharding: object = None) -> Replacement:
    """reduce(f(a[N, 1, 3], b[1, M, 3]), 2) -> reduce(f(a[3, N, 1], b[3, 1, M]), 0), as in pairwise distances."""
    element_count = estimate_element_count(x.shape)
    is_short = tuple(axes) == (x.ndim - 1,) and is_static(x.shape[-1]) and 1 < x.shape[-1] <= _MAX_SHORT_DIM
    if not (is_short and element_count >= 1 << 10 and _is_pairwise(x, element_count)):
        return None
    return get_node().bind(_move_last_axis_first(x, element_count), axes=(0,))


@rewrite(*_VALUE_REDUCTIONS)
def simplify_reduction(x: Value, *, axes: Sequence[int], out_sharding: object = None) -> Replacement:
    """reduce(x, unit axes) -> reshape(x), reduce_prod([a, b]) -> a * b, and reduce(x) -> reduce(reduce(x, outer))."""
    reduced, shape = [axis for axis in get_non_unit_axes(x.shape) if axis in axes], get_result_type().shape
    if not reduced:
        return lax.reshape(x, shape)
    if len(reduced) == 1 and x.shape[reduced[0]] == 2 and get_primitive().name == "reduce_prod" and is_float32_or_64(x):
        return lax.reshape(lax.mul(*jnp.split(x, 2, reduced[0])), shape)
    kept = [axis for axis in get_non_unit_axes(x.shape) if axis not in axes]
    outer = [axis for axis in reduced if kept and axis < kept[-1]]
    if outer and outer != reduced and estimate_element_count(get_dims(x.shape, outer)) >= 16:
        # As in a group norm. The outer axes are reduced first, with the channels contiguous.
        rows = lax.reshape(x, (*x.shape[: outer[-1] + 1], math.prod(x.shape[outer[-1] + 1 :])))
        (partial,) = get_node().bind(rows, axes=tuple(outer))
        partial = lax.reshape(partial, [1 if axis in outer else dim for axis, dim in enumerate(x.shape)])
        return get_node().bind(partial)
    return None
