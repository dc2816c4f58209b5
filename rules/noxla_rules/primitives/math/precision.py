"""Rounding to a narrower float format, exactly and with ties to even, in float arithmetic alone."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import get_target
from noxla_rules.errors import LoweringError
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.math import adaptive_rounding
from noxla_rules.registry import lowering
from noxla_rules.utils.float_math import clip, where
from noxla_rules.value import Array, Value, scalar_like

# x.astype(dtype).astype(x.dtype). Unlike `reduce_precision`, it keeps the subnormals of `dtype`.
round_to_dtype = core.define_op("round_to_dtype", lambda x, *, dtype: x.shape)


def _compute_ulp_below(magnitude: Array) -> Array:
    """Return the distance from a positive float to its predecessor, unless that distance is subnormal."""
    return lax.sub(magnitude, lax.mul(magnitude, scalar_like(magnitude, 1 - np.finfo(magnitude.dtype).epsneg)))


def _round_mantissa(x: Array, mantissa_bits: int) -> Array:
    """Round by Veltkamp's splitting, over the whole exponent range of `x`."""
    if get_target().quirks.may_compute_in_float16:
        return adaptive_rounding.round_mantissa(x, mantissa_bits)
    info = np.finfo(x.dtype)
    # The scale is 1 for |x| < 1 and a small power of two otherwise, so the splitting neither overflows nor underflows.
    scale = emit_op("Maximum", lax.sub(scalar_like(x, 1), lax.floor(lax.square(x))), scalar_like(x, 2.0**-60))
    scaled = lax.mul(x, scale)
    # The clamp keeps an infinity from becoming NaN in the two subtractions.
    shifted = clip(lax.mul(scaled, scalar_like(x, 2.0 ** (info.nmant - mantissa_bits) + 1)), info.min, info.max)
    return lax.div(lax.sub(shifted, lax.sub(shifted, scaled)), scale)


def _round_in_exponent_range(x: Array, mantissa_bits: int, min_exponent: int, max_exponent: int) -> Array:
    """Round to a multiple of a step that follows the exponent of `x` between the two limits."""
    if get_target().quirks.may_compute_in_float16:
        return adaptive_rounding.round_in_exponent_range(x, mantissa_bits, min_exponent, max_exponent)
    magnitude = clip(lax.abs(x), 1.5 * 2.0**min_exponent, 1.5 * 2.0**max_exponent)
    step = lax.mul(_compute_ulp_below(magnitude), scalar_like(x, 2.0 ** (np.finfo(x.dtype).nmant - mantissa_bits)))
    return lax.mul(emit_op("Round", lax.div(x, step)), step)


def _apply_overflow(x: Array, max_exponent: int) -> Array:
    """Return `x`, with infinity for magnitudes from 2 ** (`max_exponent` + 1) on."""
    if get_target().quirks.may_compute_in_float16:
        return adaptive_rounding.apply_overflow(x, max_exponent)
    headroom = scalar_like(x, 2.0 ** (np.finfo(x.dtype).maxexp - 1 - max_exponent))
    if get_target().quirks.has_downstream_optimizer:  # which would cancel the two factors
        return where(lax.abs(x) < 2.0 ** (max_exponent + 1), x, x * headroom)
    return lax.div(lax.mul(x, headroom), headroom)


@lowering("reduce_precision")
def lower_reduce_precision(x: Value, *, exponent_bits: int, mantissa_bits: int) -> Array:
    info = np.finfo(x.dtype)
    if mantissa_bits == 0:
        reason = "mantissa_bits=0 is below the minimum of 1: with no mantissa bit, XLA breaks ties by exponent parity."
        raise LoweringError(reason, "Keep at least one bit.")
    rounded = _round_mantissa(x, mantissa_bits) if mantissa_bits < info.nmant else x
    if exponent_bits >= info.nexp:
        return rounded
    max_exponent = 2 ** (exponent_bits - 1) - 1
    is_normal = lax.floor(clip(lax.abs(rounded) - 2.0 ** (1 - max_exponent), -1, 0)) + 1
    return _apply_overflow(rounded * is_normal, max_exponent)


@lowering("round_to_dtype")
def lower_round_to_dtype(x: Value, *, dtype: np.dtype) -> Array:
    info = jnp.finfo(dtype)
    if info.minexp == np.finfo(x.dtype).minexp:
        return _round_mantissa(x, info.nmant)
    rounded = _round_in_exponent_range(x, info.nmant, info.minexp, info.maxexp - 1)
    overflow_value = float(np.asarray(np.inf).astype(dtype))
    if overflow_value == np.inf:
        return _apply_overflow(rounded, info.maxexp - 1)
    # Formats without an infinity give NaN or saturate.
    return where(lax.abs(rounded) > float(info.max), lax.sign(x) * overflow_value, rounded)
