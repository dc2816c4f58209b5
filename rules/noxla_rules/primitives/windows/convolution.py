"""Float convolutions of any rank and layout, in terms of `core.conv2d`.

The functions that take `windows` use the channels-last layout: x[N, *spatial, C] and kernel[*spatial, C / groups, O].
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import get_result_type
from noxla_rules.ops import core
from noxla_rules.primitives.windows import transposed_convolution
from noxla_rules.registry import decomposition
from noxla_rules.utils.windows import (
    Window,
    make_windows,
    materialize_padding,
    materialize_unsupported_padding,
    slice_tap,
    unfold_axis,
)
from noxla_rules.value import Array, Dim, Value, is_float, is_static


@decomposition("conv_general_dilated", when=lambda *operands: all(map(is_float, (*operands, get_result_type()))))
def decompose_convolution(x: Value, kernel: Value, **params: Any) -> Array:
    result = get_result_type()
    dtype = np.float64 if np.float64 in (x.dtype, kernel.dtype, result.dtype) else np.float32
    x, kernel = lax.convert_element_type(x, dtype), lax.convert_element_type(kernel, dtype)
    return lax.convert_element_type(convolve_channels_last(convolve, x, kernel, **params), result.dtype)


def convolve_channels_last(
    convolve_function: Callable[[Array, Array, Sequence[Window], Dim], Array],
    x: Array,
    kernel: Array,
    *,
    window_strides: Sequence[int],
    padding: Sequence[tuple[Dim, Dim]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    dimension_numbers: lax.ConvDimensionNumbers,
    feature_group_count: Dim,
    batch_group_count: Dim,
    precision: object,
    preferred_element_type: object,
    out_sharding: object,
) -> Array:
    """Compute `lax.conv_general_dilated` with `convolve_function(x, kernel, windows, group_count)`, channels last."""
    x_axes, kernel_axes, result_axes = dimension_numbers
    x = lax.transpose(x, _get_channels_last_order(x_axes))
    kernel = lax.transpose(kernel, (*kernel_axes[2:], kernel_axes[1], kernel_axes[0]))
    if batch_group_count != 1:  # each group of the batch becomes a group of channels
        batch, *spatial, channels = x.shape
        x = jnp.moveaxis(lax.reshape(x, (batch_group_count, batch // batch_group_count, *spatial, channels)), 0, -2)
        x = lax.reshape(x, (*x.shape[:-2], batch_group_count * channels))
    windows = make_windows(kernel.shape[:-2], window_strides, padding, rhs_dilation, lhs_dilation)
    y = convolve_function(x, kernel, windows, feature_group_count * batch_group_count)
    return lax.transpose(y, np.argsort(_get_channels_last_order(result_axes)))


def _get_channels_last_order(axes: Sequence[int]) -> tuple[int, ...]:
    return (axes[0], *axes[2:], axes[1])


def convolve(x: Array, kernel: Array, windows: Sequence[Window], group_count: Dim) -> Array:
    if not is_static([group_count, *(step for window in windows for step in (window.stride, window.dilation))]):
        return convolve_by_patches(x, kernel, windows, group_count)
    if transposed_convolution.has_static_base_dilation(windows):
        return transposed_convolution.convolve_by_phases(convolve, x, kernel, windows, group_count)
    if len(windows) > 2:
        return _sum_over_depth(x, kernel, windows, group_count)
    x, windows = materialize_unsupported_padding(x, windows, 0, first_axis=1)
    missing_rank, output_channels = 2 - len(windows), kernel.shape[-1]
    row_window, column_window = [Window()] * missing_rank + windows
    y = core.conv2d(
        lax.reshape(x, (x.shape[0], *[1] * missing_rank, *x.shape[1:])),
        lax.reshape(kernel, (*[1] * missing_rank, *kernel.shape)),
        np.zeros(output_channels, x.dtype) if is_static(output_channels) else lax.full((output_channels,), 0, x.dtype),
        strides=(row_window.stride, column_window.stride),
        padding=(row_window.padding, column_window.padding),
        dilation=(row_window.dilation, column_window.dilation),
        activation=None,
    )
    return lax.reshape(y, (y.shape[0], *y.shape[1 + missing_rank :]))


def _sum_over_depth(x: Array, kernel: Array, windows: Sequence[Window], group_count: int) -> Array:
    """Sum one lower-rank convolution per tap of the first spatial axis, which is merged into the batch axis."""
    if not is_static(windows[0].size):
        return convolve_by_patches(x, kernel, windows, group_count)
    x, (depth,) = materialize_padding(x, windows[:1], 0, first_axis=1)
    batch, output_depth = x.shape[0], depth.count_positions(x.shape[1])
    planes = [
        lax.reshape(slice_tap(x, 1, depth, index), (batch * output_depth, *x.shape[2:])) for index in range(depth.size)
    ]
    terms = [
        convolve(plane, lax.index_in_dim(kernel, index, keepdims=False), windows[1:], group_count)
        for index, plane in enumerate(planes)
    ]
    y = functools.reduce(lax.add, terms)
    return lax.reshape(y, (batch, output_depth, *y.shape[1:]))


def convolve_by_patches(x: Array, kernel: Array, windows: Sequence[Window], group_count: Dim) -> Array:
    """Convolve by one matmul with the patches of `x` (im2col). Any dimension may be symbolic."""
    x, windows = materialize_padding(x, windows, 0, first_axis=1)
    for axis, window in enumerate(windows):
        x = unfold_axis(x, 1 + 2 * axis, window)
    *_, input_channels, output_channels = kernel.shape
    rank = len(windows)
    x = lax.reshape(x, (*x.shape[:-1], group_count, input_channels))
    kernel = lax.reshape(kernel, (*kernel.shape[:-1], group_count, output_channels // group_count))
    contracting = ([*range(2, 2 * rank + 1, 2), x.ndim - 1], list(range(rank + 1)))
    y = jnp.moveaxis(lax.dot_general(x, kernel, (contracting, ([x.ndim - 2], [rank + 1]))), 0, -2)
    return lax.reshape(y, (*y.shape[:-2], output_channels))
