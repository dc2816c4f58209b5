"""The derivatives of max and min pooling, which use the element that each window selects."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, Primitive

from noxla_rules.ops import core
from noxla_rules.primitives.windows.monoids import MAXIMUM, MINIMUM, vectorize_reducer
from noxla_rules.primitives.windows.tree_reduce import Arrays, is_reduced_sequentially, reduce_windows
from noxla_rules.registry import decomposition
from noxla_rules.utils.windows import Window, make_windows, materialize_padding
from noxla_rules.value import Array, Shape, Value

_ELEMENT_SCATTER_DIMS = lax.ScatterDimensionNumbers((), (0,), (0,))


def _select_candidate(select: Callable[[Array, Array], Array], current: Arrays, candidate: Arrays) -> Arrays:
    """Return `current` where `select(current[0], candidate[0])` is true, and `candidate` elsewhere."""
    is_kept = select(current[0], candidate[0])
    return [core.broadcast_select(old, new, is_kept) for old, new in zip(current, candidate)]


def _select_candidate_associatively(
    select: Callable[[Array, Array], Array], current: Arrays, candidate: Arrays
) -> Arrays:
    """Like `_select_candidate`, but the last array of each side marks the ranges that contain a NaN.

    Every comparison with NaN is false, so a NaN replaces all earlier elements. The mask makes that associative.
    """
    selected = _select_candidate(lambda old, new: select(old, new) & ~candidate[-1], current[:-1], candidate[:-1])
    return [*selected, current[-1] | candidate[-1]]


def _select_payload(
    select: Callable[[Array, Array], Array], x: Array, payload: Array, windows: Sequence[Window], initial: Arrays | None
) -> Array:
    """Return, for each window, the element of `payload` at the index that `select` chooses in `x`."""
    if is_reduced_sequentially(windows):
        return reduce_windows(functools.partial(_select_candidate, select), [x, payload], windows, initial)[1]
    combine = functools.partial(_select_candidate_associatively, select)
    return reduce_windows(combine, [x, payload, lax.ne(x, x)], windows, initial and [*initial, np.asarray(False)])[1]


def _get_select_identity(select_prim: Primitive, dtype: np.dtype) -> np.ndarray:
    return np.asarray((MAXIMUM if select_prim is lax.ge_p else MINIMUM).get_identity(dtype), dtype)


def _select_flat_indices(select: Callable[[Array, Array], Array], x: Array, windows: Sequence[Window]) -> Array:
    """Return a column of each window's selected index in the flattened `x`, or -1 if it covers only padding."""
    flat_indices = lax.reshape(lax.iota(np.int32, math.prod(x.shape)), x.shape)
    indices = _select_payload(select, x, flat_indices + 1, windows, None) - 1
    return lax.reshape(indices, (math.prod(indices.shape), 1))


def _flatten_array(x: Array) -> Array:
    return lax.reshape(x, (math.prod(x.shape),))


@decomposition("select_and_gather_add")
def decompose_select_and_gather_add(
    tangents: Value,
    x: Value,
    *,
    select_prim: Primitive,
    window_dimensions: Shape,
    window_strides: Shape,
    padding: core.Padding,
    base_dilation: Shape,
    window_dilation: Shape,
) -> Array:
    windows = make_windows(window_dimensions, window_strides, padding, window_dilation, base_dilation)
    initial = [_get_select_identity(select_prim, x.dtype), np.zeros((), tangents.dtype)]
    return _select_payload(select_prim.bind, x, tangents, windows, initial)


@decomposition("select_and_scatter_add")
def decompose_select_and_scatter_add(
    source: Array,
    x: Array,
    *,
    select_prim: Primitive,
    window_dimensions: Shape,
    window_strides: Shape,
    padding: core.Padding,
) -> Array:
    if 0 in source.shape:
        return lax.full(x.shape, 0, x.dtype)
    windows = make_windows(window_dimensions, window_strides, padding)
    # As on JAX's CPU backend, the padding is materialized and may be selected.
    x, windows = materialize_padding(x, windows, _get_select_identity(select_prim, x.dtype))
    dtype = np.int32 if x.dtype == np.bool_ else x.dtype
    indices = _select_flat_indices(select_prim.bind, x, windows)
    updates = _flatten_array(lax.convert_element_type(source, dtype))
    zeros = lax.full((math.prod(x.shape),), 0, dtype)
    sums = lax.scatter_add(zeros, indices, updates, _ELEMENT_SCATTER_DIMS, mode="clip")
    unpadding = [Window(padding=(-low, -high)) for low, high in padding]
    return lax.convert_element_type(materialize_padding(lax.reshape(sums, x.shape), unpadding, 0)[0], x.dtype)


@decomposition("select_and_scatter")
def decompose_select_and_scatter(
    x: Value,
    source: Value,
    initial: Value,
    *,
    select_jaxpr: Jaxpr,
    select_consts: Sequence[Array],
    scatter_jaxpr: Jaxpr,
    scatter_consts: Sequence[Array],
    window_dimensions: Shape,
    window_strides: Shape,
    padding: core.Padding,
) -> Array:
    select = vectorize_reducer(select_jaxpr, select_consts)
    windows = make_windows(window_dimensions, window_strides, padding)
    indices = _select_flat_indices(lambda a, b: select([a], [b])[0], x, windows)
    y = lax.scatter_p.bind(
        lax.broadcast(initial, (math.prod(x.shape),)),
        indices,
        _flatten_array(source),
        update_jaxpr=scatter_jaxpr,
        update_consts=scatter_consts,
        dimension_numbers=_ELEMENT_SCATTER_DIMS,
        indices_are_sorted=False,
        unique_indices=False,
        mode=lax.GatherScatterMode.FILL_OR_DROP,
    )
    return lax.reshape(y, x.shape)
