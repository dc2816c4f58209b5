"""Reductions with a custom reducer, over windows or whole axes."""

import math
from collections.abc import Sequence

from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr

from noxla_rules.context import get_result_type
from noxla_rules.ops import core
from noxla_rules.primitives.windows.monoids import PRODUCT, Monoid, match_monoid, vectorize_reducer
from noxla_rules.primitives.windows.pooling import pool_windows
from noxla_rules.primitives.windows.tree_reduce import Arrays, reduce_separably, reduce_windows
from noxla_rules.registry import decomposition
from noxla_rules.utils.windows import Window, make_windows
from noxla_rules.value import Array, Shape, Value, get_splat_value, is_complex, is_static


def _split_operands(operands: Arrays) -> tuple[Arrays, Arrays]:
    """Split `operands` into the input arrays and their initial values."""
    return operands[: len(operands) // 2], operands[len(operands) // 2 :]


def _combine_with_initial(initial: Array, monoid: Monoid, y: Array) -> Array:
    return y if get_splat_value(initial) == monoid.get_identity(y.dtype) else monoid.combine(initial, y)


@decomposition("reduce_window")
def decompose_reduce_window(
    *operands: Value,
    jaxpr: Jaxpr,
    consts: Sequence[Array],
    window_dimensions: Shape,
    window_strides: Shape,
    padding: core.Padding,
    base_dilation: Shape,
    window_dilation: Shape,
) -> Arrays:
    xs, initial = _split_operands(operands)
    windows = make_windows(window_dimensions, window_strides, padding, window_dilation, base_dilation)
    if monoid := match_monoid(jaxpr):
        return [_combine_with_initial(initial[0], monoid, pool_windows(monoid, xs[0], windows))]
    return reduce_windows(vectorize_reducer(jaxpr, consts), xs, windows, initial)


@decomposition("reduce")
def decompose_reduce(*operands: Value, computation: object, jaxpr: ClosedJaxpr, dimensions: Sequence[int]) -> Arrays:
    xs, initial = _split_operands(operands)
    shape, axes = get_result_type().shape, sorted(dimensions)
    reduced_count = math.prod(xs[0].shape[axis] for axis in axes)
    if reduced_count == 0:
        return [lax.broadcast(scalar, shape) for scalar in initial]
    # A complex `reduce_prod` decomposes into `reduce`, so using its monoid would not terminate.
    if (monoid := match_monoid(jaxpr.jaxpr)) and not (monoid is PRODUCT and is_complex(xs[0])):
        return [_combine_with_initial(initial[0], monoid, monoid.reduce(xs[0], axes))]
    combine = vectorize_reducer(jaxpr.jaxpr, jaxpr.consts)
    order = [*axes, *(axis for axis in range(xs[0].ndim) if axis not in axes)]
    xs = [lax.reshape(lax.transpose(x, order), (reduced_count, math.prod(shape))) for x in xs]
    if is_static(reduced_count):
        ys = reduce_windows(combine, xs, [Window(reduced_count), Window()], initial)
    else:  # `reduced_count` may be 0 at run time, so the initial values are prepended as a row
        xs = [lax.pad(x, scalar, [(1, 0, 0), (0, 0, 0)]) for x, scalar in zip(xs, initial)]
        ys = reduce_separably(combine, xs, [Window(reduced_count + 1)])
    return [lax.reshape(y, shape) for y in ys]
