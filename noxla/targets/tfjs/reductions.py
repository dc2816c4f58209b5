"""Reductions for TF.js. Its wasm Sum and Max kernels first transpose the whole operand, and window ops do not."""

import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from noxla_rules.context import get_primitive, get_result_type
from noxla_rules.ops import core
from noxla_rules.primitives.windows.max_pool import MAX_POOL_CHANNELS
from noxla_rules.registry import RuleTable
from noxla_rules.utils.shapes import replace_axis
from noxla_rules.value import Replacement, Value, estimate_element_count, is_float, is_static

lowering = RuleTable()

_NO_PADDING = ((0, 0), (0, 0))


@lowering("reduce_max", "reduce_min", when=is_float)
def lower_extremum_to_pool(x: Value, *, axes: Sequence[int], out_sharding: object = None) -> Replacement:
    """reduce_max(x) -> max_pool2d(x) and reduce_min(x) -> -max_pool2d(-x), for adjacent `axes`."""
    first, last = min(axes, default=0), max(axes, default=0)
    if last - first + 1 != len(axes) or not is_static(x.shape[first:]):
        return None
    height, channels = math.prod(x.shape[first : last + 1]), math.prod(x.shape[last + 1 :])
    if height < 2 or not 8 <= channels <= MAX_POOL_CHANNELS or estimate_element_count(x.shape) < 1 << 14:
        return None
    negate_if_min = lax.neg if get_primitive().name == "reduce_min" else lambda x: x
    images = negate_if_min(lax.reshape(x, (math.prod(x.shape[:first]), height, 1, channels)))
    pooled = core.max_pool2d(images, window=(height, 1), strides=(1, 1), padding=_NO_PADDING)
    return lax.reshape(negate_if_min(pooled), get_result_type().shape)


@lowering("reduce_sum", "mean", when=is_float)
def shorten_sum_by_conv(x: Value, *, axes: Sequence[int], **params: object) -> Replacement:
    """sum(x) -> sum(conv2d(x, ones)): a depthwise convolution adds the four quarters of the first reduced axis."""
    long_axes = sorted(axis for axis in axes if x.shape[axis] != 1)
    if not long_axes or not is_static(x.shape[long_axes[0] :]) or estimate_element_count(x.shape) < 1 << 13:
        return None
    axis, channels = long_axes[0], x.shape[-1]
    if x.shape[axis] % 4 or long_axes[-1] == x.ndim - 1 or channels < 8:
        return None
    images = lax.reshape(x, (math.prod(x.shape[:axis]), 4, math.prod(x.shape[axis:-1]) // 4, channels))
    kernel = np.full((4, 1, 1, channels), 0.25 if get_primitive().name == "mean" else 1, x.dtype)
    bias = np.zeros(channels, x.dtype)
    sums = core.conv2d(images, kernel, bias, strides=(1, 1), padding=_NO_PADDING, dilation=(1, 1), activation=None)
    return get_primitive().bind(lax.reshape(sums, replace_axis(x.shape, axis, x.shape[axis] // 4)), axes=axes, **params)
