"""Rounding to a narrower float format, on a target that may compute in either float32 or float16.

Veltkamp's splitting, c - (c - x) with c = x * (2 ** s + 1), drops the lowest s bits of x. Since s depends on the
working precision, it is selected at run time. The results are exact in float32.
"""

import numpy as np
from jax import lax

from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.math.working_precision import ALMOST_ONE, WorkingPrecision
from noxla_rules.utils.float_math import clip
from noxla_rules.value import Array, scalar_like

_FLOAT32, _FLOAT16 = np.finfo(np.float32), np.finfo(np.float16)
# In float16, a format with at least this many mantissa bits, such as bfloat16, keeps its excess precision.
_MIN_UNROUNDED_MANTISSA_BITS = 7


def _count_dropped_bits(mantissa_bits: int) -> tuple[int, int]:
    """Return the number of bits to drop in float32 and in float16."""
    in_float16 = 0 if mantissa_bits >= _MIN_UNROUNDED_MANTISSA_BITS else _FLOAT16.nmant - mantissa_bits
    return _FLOAT32.nmant - mantissa_bits, in_float16


def _compute_splitter(x: Array, mantissa_bits: int, precision: WorkingPrecision) -> Array:
    """Return Veltkamp's c. x * 2 ** s gives the same rounding if s is more than half of the significand's width."""
    in_float32, in_float16 = _count_dropped_bits(mantissa_bits)
    shifted = lax.div(x, precision.select(2.0**-in_float32, 2.0**-in_float16))
    is_sufficient = 2 * in_float32 > _FLOAT32.nmant + 2 and (in_float16 == 0 or 2 * in_float16 >= _FLOAT16.nmant + 2)
    return shifted if is_sufficient else lax.add(shifted, x)


def round_mantissa(x: Array, mantissa_bits: int) -> Array:
    """Round `x` to `mantissa_bits`, over the whole exponent range of float32."""
    # The splitter of a magnitude up to `limit` is finite in float16. In float32, larger ones are scaled below it.
    limit = 2.0 ** (_FLOAT16.maxexp - 2 - _count_dropped_bits(mantissa_bits)[1])
    is_unscaled = lax.floor(clip(lax.sub(scalar_like(x, limit), lax.abs(x)), ALMOST_ONE, 1))  # always 1 in float16
    scale = lax.add(is_unscaled, scalar_like(x, limit * 2.0**-_FLOAT32.maxexp))
    scaled = lax.mul(x, scale)
    precision = WorkingPrecision(lax.floor(lax.mul(is_unscaled, scalar_like(x, ALMOST_ONE))))
    splitter = _compute_splitter(clip(scaled, -limit, limit), mantissa_bits, precision)
    return lax.div(lax.sub(splitter, lax.sub(splitter, scaled)), scale)


def round_in_exponent_range(x: Array, mantissa_bits: int, min_exponent: int, max_exponent: int) -> Array:
    """Round `x` to `mantissa_bits`, with its exponent clamped to [`min_exponent`, `max_exponent`]."""
    magnitude, precision = lax.abs(x), WorkingPrecision.detect(x)
    clamped = clip(magnitude, 1.5 * 2.0**min_exponent, 1.5 * 2.0**max_exponent)
    splitter = _compute_splitter(clamped, mantissa_bits, precision)
    if max_exponent + _count_dropped_bits(mantissa_bits)[1] >= _FLOAT16.maxexp:  # it may overflow in float16
        splitter = emit_op("Minimum", splitter, lax.div(scalar_like(x, 1.5 * 2.0**15), precision.select(2.0**-64, 1)))
    return lax.mul(lax.sub(splitter, lax.sub(splitter, magnitude)), lax.sign(x))


def apply_overflow(x: Array, max_exponent: int) -> Array:
    """Return `x`, with infinity for magnitudes from 2 ** (`max_exponent` + 1) on."""
    in_float32, in_float16 = (2.0 ** min(max_exponent + 1 - info.maxexp, 0) for info in (_FLOAT32, _FLOAT16))
    scale = WorkingPrecision.detect(x).select(in_float32, in_float16)
    return lax.mul(lax.div(x, scale), scale)
