"""Exponentials, logarithms and hyperbolic functions."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import compute_in_float32
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils.float_math import (
    clip,
    copy_sign,
    evaluate_odd_fit,
    is_approximated,
    is_float64,
    round_to_nearest_even,
    where,
)
from noxla_rules.utils.float_ranges import is_float_in_range
from noxla_rules.value import Array, Value, is_float, scalar_like

LN2 = math.log(2)
# From this magnitude on, x² + 1 and x² - 1 both round to x², even in float64.
LARGE_ARGUMENT_THRESHOLD = 2.0**30


@lowering("expm1", when=is_float)
def lower_expm1(x: Value, *, accuracy: object) -> Array:
    # exp(x) - 1 cancels near zero; this product is equal to it and does not.
    return lax.mul(lax.tanh(lax.mul(x, scalar_like(x, 0.5))), lax.add(lax.exp(x), scalar_like(x, 1)))


def emit_log(x: Array) -> Array:
    """Emit Log, guarded for infinity, for which XNNPACK's kernel gives 88.8 without AVX-512, as on phones."""
    max_finite = float(np.finfo(x.dtype).max)
    if not is_approximated(x) or is_float_in_range(x, -math.inf, max_finite):
        return emit_op("Log", x)
    return lax.add(emit_op("Log", x), emit_op("Relu", lax.sub(x, scalar_like(x, max_finite))))


def _compute_double_atanh(x: float) -> float:
    return 2 * math.atanh(x)


def _approximate_log1p(offset: Array, max_ratio: float, degree: int) -> Array:
    """Return log(1 + offset) as 2 atanh(ratio), where ratio = offset / (2 + offset)."""
    ratio = lax.div(offset, lax.add(offset, scalar_like(offset, 2)))
    return evaluate_odd_fit(_compute_double_atanh, ratio, max_ratio**2, degree)


def _compute_log_from_clamped(x: Array, clamped: Array, offset: Array) -> Array:
    """Return log(x), given `clamped` = clamp(x, 2/3, 3/2) and the exact `offset` = `clamped` - 1.

    A polynomial gives log(`clamped`), so the Log kernel's operand is exactly 1 wherever it would lose precision.
    """
    return lax.add(_approximate_log1p(offset, 1 / 5, 7 if is_float64(x) else 2), emit_log(lax.div(x, clamped)))


def _is_long_sum(x: Value) -> bool:
    """Return whether `x` is a sum, as in a log-softmax or a mel spectrogram, whose last bit depends on term order."""
    while x.op == "Reshape" or (x.op == "AddV2" and x.inputs[1].op == "constant"):
        x = x.inputs[0]
    return x.op in ("Sum", "Mean", "FusedMatMul", "BatchMatMulV2")


@lowering("log", when=is_float)
def lower_log(x: Value, *, accuracy: object) -> Array:
    # XNNPACK's kernel first multiplies by √2. That may overflow, and its rounding error matters near 1.
    if not is_approximated(x) or _is_long_sum(x):
        return emit_log(x)
    clamped = clip(x, 2 / 3, 3 / 2)
    return _compute_log_from_clamped(x, clamped, lax.sub(clamped, scalar_like(x, 1)))


@lowering("log1p", when=is_float)
def lower_log1p(x: Value, *, accuracy: object) -> Array:
    if not is_float64(x) and is_float_in_range(x, -1 / 2, 1):  # as in softplus
        return _approximate_log1p(x, 1 / 3, 3)
    offset = clip(x, -1 / 3, 1 / 2)
    return _compute_log_from_clamped(lax.add(x, scalar_like(x, 1)), lax.add(offset, scalar_like(x, 1)), offset)


@decomposition("exp2", when=is_float)
def decompose_exp2(x: Value, *, accuracy: object) -> Array:
    return lax.pow(scalar_like(x, 2), x)  # exact for integers


@decomposition("exp2m1")
@compute_in_float32
def decompose_exp2m1(x: Value, *, accuracy: object = None) -> Array:
    return where(lax.abs(x) < 1, lax.expm1(x * LN2), lax.exp2(x) - 1)


def find_nearest_exponent(x: Array, dtype: np.dtype) -> Array:
    """Return the exponent of the power of two that is nearest to `x`, within the normal range of `dtype`."""
    info, exponent = jnp.finfo(dtype), round_to_nearest_even(lax.log(x) / LN2)
    return where(exponent > info.minexp, where(exponent < info.maxexp, exponent, info.maxexp - 1), info.minexp)


@decomposition("log2", when=is_float)
@compute_in_float32
def decompose_log2(x: Value, *, accuracy: object = None) -> Array:
    """Factor out the exponent first, so that the result is exact for powers of two."""
    exponent = where(x == 0, 0.0, find_nearest_exponent(x, x.dtype))  # 2 ** minexp is 0 in float16
    return exponent + lax.log(x / lax.exp2(exponent)) / LN2


@decomposition("log2p1")
@compute_in_float32
def decompose_log2p1(x: Value, *, accuracy: object = None) -> Array:
    return where(lax.abs(x) < 0.5, lax.log1p(x) / LN2, lax.log2(x + 1))


@decomposition("cosh", when=is_float)
@compute_in_float32
def decompose_cosh(x: Value) -> Array:
    root = lax.exp(lax.abs(x) * 0.5)  # exp(x) itself overflows before cosh(x) does
    return (root * 0.5) * root + 0.5 / lax.square(root)


@decomposition("sinh", when=is_float)
@compute_in_float32
def decompose_sinh(x: Value) -> Array:
    return lax.tanh(x) * lax.cosh(x)


@decomposition("asinh", when=is_float)
@compute_in_float32
def decompose_asinh(x: Value) -> Array:
    magnitude, square = lax.abs(x), lax.square(x)
    direct = lax.log1p(magnitude + square / (1 + lax.sqrt(1 + square)))
    if is_float64(x):
        return copy_sign(where(magnitude < LARGE_ARGUMENT_THRESHOLD, direct, lax.log(magnitude) + LN2), x)
    # `square` overflows in float16 from 256 on. From 64 on, the next term of the asymptotic series is below 1e-8.
    return copy_sign(where(magnitude < 64, direct, lax.log(magnitude) + (LN2 + 0.25 / square)), x)


@decomposition("acosh", when=is_float)
@compute_in_float32
def decompose_acosh(x: Value) -> Array:
    offset = x - 1
    direct = lax.log1p(offset + lax.sqrt(offset) * lax.sqrt(x + 1))
    return where(x < LARGE_ARGUMENT_THRESHOLD, direct, lax.log(x) + LN2)


@decomposition("atanh", when=is_float)
@compute_in_float32
def decompose_atanh(x: Value) -> Array:
    magnitude = lax.abs(x)
    return lax.log1p(2 * magnitude / (1 - magnitude)) * (lax.sign(x) * 0.5)
