"""Sums, products, maxima and minima over windows."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jax import lax

from noxla_rules.context import compute_in_float32, get_primitive
from noxla_rules.ops import core
from noxla_rules.primitives.windows.monoids import MAXIMUM, MINIMUM, SUM, Monoid
from noxla_rules.primitives.windows.tree_reduce import reduce_separably
from noxla_rules.registry import decomposition
from noxla_rules.utils.windows import (
    Window,
    make_windows,
    materialize_padding,
    materialize_unsupported_padding,
    unfold_axis,
)
from noxla_rules.value import Array, Shape, Value, is_float, is_static

_MONOIDS = {"reduce_window_sum": SUM, "reduce_window_max": MAXIMUM, "reduce_window_min": MINIMUM}
# XNNPACK zero-pads depthwise kernels of other tap counts, which turns an infinity next to the window into NaN.
DEPTHWISE_TAP_COUNTS = (3, 4, 9, 25)


@decomposition(*_MONOIDS)
@compute_in_float32
def decompose_pooling(
    x: Value,
    *,
    window_dimensions: Shape,
    window_strides: Shape,
    padding: core.Padding,
    base_dilation: Shape,
    window_dilation: Shape,
) -> Array:
    windows = make_windows(window_dimensions, window_strides, padding, window_dilation, base_dilation)
    return pool_windows(_MONOIDS[get_primitive().name], x, windows)


def pool_windows(monoid: Monoid, x: Array, windows: Sequence[Window]) -> Array:
    """Reduce the `windows` of `x` with `monoid`, two axes at a time."""
    if 0 in x.shape:
        return lax.full(tuple(map(Window.count_positions, windows, x.shape)), monoid.get_identity(x.dtype), x.dtype)
    pooled_axes = [axis for axis, window in enumerate(windows) if not window.is_identity]
    while pooled_axes:
        pooled_axes, axes = pooled_axes[:-2], pooled_axes[-2:]
        x = _pool_plane(monoid, x, axes, [window if axis in axes else Window() for axis, window in enumerate(windows)])
    return x


def _pool_plane(monoid: Monoid, x: Array, axes: Sequence[int], windows: Sequence[Window]) -> Array:
    identity, tap_count = monoid.get_identity(x.dtype), math.prod(window.size for window in windows)
    is_global = all(
        windows[axis].is_unpadded and windows[axis].size == x.shape[axis] and windows[axis].dilation == 1
        for axis in axes
    )
    is_dense = all(is_static([window.size, window.stride]) and window.dilation == 1 for window in windows)
    if is_float(x) and is_dense and tap_count > 1 and not is_global:
        if monoid is MAXIMUM:
            return _pool_as_nhwc(_max_pool2d, axes, *materialize_unsupported_padding(x, windows, identity))
        if monoid is MINIMUM:
            return lax.neg(_pool_plane(MAXIMUM, lax.neg(x), axes, windows))
        if monoid is SUM and tap_count in DEPTHWISE_TAP_COUNTS:
            return _pool_as_nhwc(sum_pool2d, axes, *materialize_unsupported_padding(x, windows, identity))
    x, windows = materialize_padding(x, windows, identity)
    if all(windows[axis].is_tiling(x.shape[axis]) for axis in axes):
        return _reduce_tiles(monoid, x, axes, windows)
    return reduce_separably(lambda a, b: [monoid.combine(*a, *b)], [x], windows)[0]


def _reduce_tiles(monoid: Monoid, x: Array, axes: Sequence[int], windows: Sequence[Window]) -> Array:
    for axis in reversed(axes):
        x = unfold_axis(x, axis, windows[axis])
    return monoid.reduce(x, [axis + offset + 1 for offset, axis in enumerate(axes)])


def _max_pool2d(x: Array, windows: Sequence[Window]) -> Array:
    sizes, strides, padding = zip(*((window.size, window.stride, window.padding) for window in windows))
    return core.max_pool2d(x, window=sizes, strides=strides, padding=padding)


def sum_pool2d(x: Array, windows: Sequence[Window], weight: float = 1, activation: str | None = None) -> Array:
    """Sum the `windows` of `x` by a depthwise convolution whose kernel elements are all `weight`.

    That is as fast as AvgPool, which rounds sums of integers and in XNNPACK turns NaN into -inf.
    """
    batch, height, width, channels = x.shape
    if not is_static(channels):
        planes = lax.reshape(lax.transpose(x, (0, 3, 1, 2)), (batch * channels, height, width, 1))
        y = sum_pool2d(planes, windows, weight, activation)
        return lax.transpose(lax.reshape(y, (batch, channels, *y.shape[1:3])), (0, 2, 3, 1))
    sizes, strides, padding = zip(*((window.size, window.stride, window.padding) for window in windows))
    kernel, bias = np.full((*sizes, 1, channels), weight, x.dtype), np.zeros(channels, x.dtype)
    return core.conv2d(x, kernel, bias, strides=strides, padding=padding, dilation=(1, 1), activation=activation)


def _pool_as_nhwc(pool2d: Callable[..., Array], axes: Sequence[int], x: Array, windows: Sequence[Window]) -> Array:
    """Apply `pool2d` to one or two `axes` of `x`, as the height and width of an NHWC image."""
    other_axes = [axis for axis in range(x.ndim) if axis not in axes]
    # The kernels are vectorized over channels, so some axis should come after the pooled ones.
    batch_rank = min(sum(axis < axes[0] for axis in other_axes), max(len(other_axes) - 1, 0))
    order = [*other_axes[:batch_rank], *axes, *other_axes[batch_rank:]]
    batch_shape, channel_shape = (
        [x.shape[axis] for axis in part] for part in (other_axes[:batch_rank], other_axes[batch_rank:])
    )
    missing_rank = 2 - len(axes)
    nhwc_shape = (
        math.prod(batch_shape),
        *[1] * missing_rank,
        *(x.shape[axis] for axis in axes),
        math.prod(channel_shape),
    )
    y = pool2d(
        lax.reshape(lax.transpose(x, order), nhwc_shape), [Window()] * missing_rank + [windows[axis] for axis in axes]
    )
    return lax.transpose(
        lax.reshape(y, (*batch_shape, *y.shape[1 + missing_rank : 3], *channel_shape)), np.argsort(order)
    )
