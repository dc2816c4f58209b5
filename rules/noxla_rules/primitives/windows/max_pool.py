"""Max pooling that propagates NaN and infinity as JAX does, from kernels that drop NaN and may clamp infinity."""

import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from noxla_rules.context import get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.windows.pooling import DEPTHWISE_TAP_COUNTS, sum_pool2d
from noxla_rules.registry import lowering
from noxla_rules.utils.float_math import is_nan
from noxla_rules.utils.float_ranges import is_float_in_range
from noxla_rules.utils.windows import Window, get_padding_name, make_windows, materialize_padding, take_strided, to_nhwc
from noxla_rules.value import Array, Shape, is_static, scalar_like

# With more taps, wasm's AvgPool stores one sum per channel on its 64 kB stack, with no overflow check.
_MAX_SINGLE_PASS_TAPS, MAX_POOL_CHANNELS = 7, 1 << 13


@lowering("max_pool2d")
def lower_max_pool2d(x: Array, *, window: Shape, strides: Shape, padding: core.Padding) -> Array:
    slice_strides = [stride if stride > size else 1 for size, stride in zip(window, strides)]
    # XNNPACK rejects a stride above the window size, and the fallback kernel clamps infinities.
    if get_target().quirks.sparse_max_pool_clamps_infinity and max(slice_strides) > 1:
        pool_strides = tuple(stride // slice_stride for stride, slice_stride in zip(strides, slice_strides))
        x = core.max_pool2d(x, window=window, strides=pool_strides, padding=padding)
        for axis, slice_stride in enumerate(slice_strides, 1):
            x = take_strided(x, axis, 0, slice_stride, get_result_type().shape[axis])
        return x
    windows = make_windows(window, strides, padding)
    is_nonnegative = is_float_in_range(x, 0, math.inf)
    nan_term = _compute_nan_term(x if is_nonnegative else lax.abs(x), windows)
    if is_nonnegative and all(map(Window.always_overlaps_input, windows, x.shape[1:])):
        # XNNPACK can pad with 0, but not with -inf.
        return lax.sub(_emit_pool("MaxPool", x, windows, 0), nan_term)
    if not get_target().quirks.max_pool_clamps_infinity:
        return lax.sub(_emit_pool("MaxPool", x, windows, -np.inf), nan_term)
    # TensorFlow's kernel clamps to the largest float. After halving `x`, only an infinity gives that value.
    half_maximum = _emit_pool("MaxPool", lax.mul(x, np.asarray(0.5, x.dtype)), windows, -np.inf)
    return lax.mul(lax.sub(half_maximum, nan_term), np.asarray(2, x.dtype))


def _emit_pool(op: str, x: Array, windows: Sequence[Window], fill: float) -> Array:
    padding_name = get_padding_name(x.shape[1:3], windows)
    return emit_op(
        op,
        x if padding_name else materialize_padding(x, windows, fill, first_axis=1)[0],
        shape=get_result_type().shape,
        ksize=to_nhwc([window.size for window in windows]),
        strides=to_nhwc([window.stride for window in windows]),
        padding=padding_name or "VALID",
    )


def _compute_nan_term(magnitudes: Array, windows: Sequence[Window]) -> Array:
    """Return NaN for each window of `magnitudes` that contains a NaN, and 0 for the others."""
    tap_count, channels = math.prod(window.size for window in windows), magnitudes.shape[3]
    if "AvgPool" in get_target().costs.slow_ops and tap_count in DEPTHWISE_TAP_COUNTS and is_static(channels):
        return sum_pool2d(magnitudes, windows, weight=-1, activation="Relu")
    fits_stack = tap_count <= _MAX_SINGLE_PASS_TAPS or (is_static(channels) and channels <= MAX_POOL_CHANNELS)
    if get_target().quirks.avg_pool_overflows_stack and not fits_stack:
        has_nan = _emit_pool("MaxPool", lax.convert_element_type(is_nan(magnitudes), magnitudes.dtype), windows, 0)
        return core.broadcast_select(scalar_like(has_nan, np.nan), has_nan, has_nan > 0)
    # A mean of magnitudes is not negative, unless the window has a NaN: then it is NaN, or -inf in XNNPACK.
    negative_part = emit_op("Relu", lax.neg(_emit_pool("AvgPool", magnitudes, windows, 0)))
    return lax.sub(negative_part, negative_part)
