"""The bit patterns of floats.

Without a Bitcast op they are computed. Arithmetic cannot read the sign or the payload of a NaN, nor a subnormal
float32 or float64 in a runtime that flushes them, so those patterns become the standard NaN's and zero's.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import DTypeLike

from noxla_rules.context import get_target
from noxla_rules.errors import LoweringError
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.math.exponentials import find_nearest_exponent
from noxla_rules.registry import decomposition, inline, lowering
from noxla_rules.utils.float_math import is_inf, is_nan, is_negative, where
from noxla_rules.value import (
    Array,
    Replacement,
    Value,
    get_range,
    get_splat_value,
    is_float,
    is_narrow_float,
    scalar_like,
)


def _get_pattern_dtype(dtype: np.dtype) -> np.dtype:
    """Return the signed integer type that is as wide as the float type `dtype`."""
    return jnp.dtype(f"int{jnp.finfo(dtype).bits}")


def _encode_constant(value: float, dtype: np.dtype) -> int:
    return int(np.asarray(value).astype(dtype).view(_get_pattern_dtype(dtype)))


def _decode_exponent(field: Array, dtype: np.dtype, result_dtype: DTypeLike) -> Array:
    """Return the power of two for an exponent `field` of `dtype`, clamped to the normal range."""
    info = jnp.finfo(dtype)
    exponents = np.clip(np.arange(2**info.nexp) + info.minexp - 1, info.minexp, info.maxexp - 1)
    return core.take(np.ldexp(1.0, exponents).astype(result_dtype), lax.convert_element_type(field, np.int32), axis=0)


def _encode_floats(x: Array, dtype: np.dtype) -> Array:
    """Return the patterns in `dtype` of float32 or float64 values, as integers of the values' own width."""
    info, pattern_dtype = jnp.finfo(dtype), _get_pattern_dtype(x.dtype)
    if info.nmant == 0:
        raise LoweringError(f"dtype={info.dtype} has no sign and no mantissa.", "Compute the exponent with jnp.frexp.")
    absolute = where(lax.is_finite(x), lax.abs(x), 0.0)
    field = lax.convert_element_type(find_nearest_exponent(absolute, dtype) + (1 - info.minexp), pattern_dtype)
    field = where((absolute < _decode_exponent(field, dtype, x.dtype)) & (field > 1), field - 1, field)
    # The leading 1 of a normal number's significand carries into the exponent field.
    significand = absolute / _decode_exponent(field, dtype, x.dtype) * 2.0**info.nmant
    magnitude = (field - 1) * 2**info.nmant + lax.convert_element_type(significand, pattern_dtype)
    magnitude = where(is_inf(x), _encode_constant(np.inf, dtype), magnitude)
    has_sign_bit = is_negative(x) if _encode_constant(-0.0, dtype) else x < 0
    signed = where(has_sign_bit, magnitude + scalar_like(magnitude, -(2 ** (info.bits - 1))), magnitude)
    return where(is_nan(x), _encode_constant(np.nan, dtype), signed)


def _decode_floats(pattern: Array, dtype: np.dtype, result_dtype: DTypeLike) -> Array:
    """Return the values, in `result_dtype`, of the patterns of the IEEE format `dtype`."""
    info = jnp.finfo(dtype)
    implicit_bit = 2**info.nmant
    low, high = get_range(pattern)
    if 0 < low // implicit_bit == high // implicit_bit < 2**info.nexp - 1:  # one binade, as in jax.random.uniform
        significand = pattern - scalar_like(pattern, (low // implicit_bit - 1) * implicit_bit)
        exponent = low // implicit_bit + info.minexp - 1
        return lax.convert_element_type(significand, result_dtype) * (1 / implicit_bit) * 2.0**exponent
    magnitude = where(pattern < 0, pattern - scalar_like(pattern, -(2 ** (info.bits - 1))), pattern)
    field = lax.shift_right_logical(magnitude, scalar_like(pattern, info.nmant))
    significand = magnitude - lax.max(field - 1, scalar_like(field, 0)) * implicit_bit
    scale = _decode_exponent(field, dtype, result_dtype)
    absolute = lax.convert_element_type(significand, result_dtype) * (1 / implicit_bit) * scale
    # At infinity's pattern this divides by zero, and beyond it takes the root of a negative number.
    margin = lax.convert_element_type(scalar_like(pattern, _encode_constant(np.inf, dtype)) - magnitude, result_dtype)
    absolute = where(margin > 0, absolute, 1 / lax.sqrt(margin))
    return where(pattern < 0, -absolute, absolute)


def _decode_bfloat16(pattern: Array) -> Array:
    """Return the float32 values of bfloat16 patterns. Subnormals come from a table, since arithmetic flushes them."""
    if get_target().is_preferred("Bitcast"):  # a bfloat16 is the upper half of a float32
        return lax.bitcast_convert_type(pattern * 2**16, np.float32)
    count, has_sign_bit = 2 ** jnp.finfo(jnp.bfloat16).nmant, pattern < 0
    magnitude = where(has_sign_bit, pattern + 2**15, pattern)
    table = np.r_[:count, 2**15 : 2**15 + count].astype(np.uint16).view(jnp.bfloat16).astype(np.float32)
    index = jnp.clip(magnitude, 0, count - 1) + count * lax.convert_element_type(has_sign_bit, np.int32)
    return where(magnitude < count, core.take(table, index, axis=0), _decode_floats(pattern, jnp.bfloat16, np.float32))


def _decode_narrow_floats(pattern: Array, dtype: np.dtype) -> Array:
    """Return the float32 values of the patterns of the narrower format `dtype`."""
    bits = jnp.finfo(dtype).bits
    pattern = lax.convert_element_type(pattern, np.int32)
    if dtype == np.float16:
        return _decode_floats(pattern, dtype, np.float32)
    if dtype == jnp.bfloat16:
        return _decode_bfloat16(pattern)
    # The smallest formats each have their own conventions for NaN and infinity.
    table = np.arange(-(2 ** (bits - 1)), 2 ** (bits - 1)).astype(_get_pattern_dtype(dtype)).view(dtype)
    return core.take(table.astype(np.float32), pattern + 2 ** (bits - 1), axis=0)


@decomposition("bitcast_convert_type")
def decompose_float_bitcast(x: Value, *, new_dtype: np.dtype) -> Replacement:
    """Reduce to bitcasts between integers, and between float32 or float64 and the signed integer of its width."""
    if x.dtype == new_dtype:
        return x
    if is_narrow_float(x):
        upcast = lax.convert_element_type(x, np.float32)
        is_upper_half = x.dtype == jnp.bfloat16 and get_target().is_preferred("Bitcast")
        bits = lax.bitcast_convert_type(upcast, np.int32) >> 16 if is_upper_half else _encode_floats(upcast, x.dtype)
        return lax.bitcast_convert_type(lax.convert_element_type(bits, _get_pattern_dtype(x.dtype)), new_dtype)
    if not (is_float(x) or jnp.issubdtype(new_dtype, jnp.floating)):
        return None
    pattern_dtype = _get_pattern_dtype(x.dtype if is_float(x) else new_dtype)
    if pattern_dtype not in (x.dtype, new_dtype):
        return lax.bitcast_convert_type(lax.bitcast_convert_type(x, pattern_dtype), new_dtype)
    if pattern_dtype.itemsize >= 4:
        return None
    return core.exact_cast_p.bind(_decode_narrow_floats(x, new_dtype), new_dtype=new_dtype)


@lowering("bitcast_convert_type")
def lower_float_bitcast(x: Value, *, new_dtype: np.dtype) -> Replacement:
    if {x.dtype.kind, np.dtype(new_dtype).kind} != {"f", "i"} or x.dtype.itemsize != np.dtype(new_dtype).itemsize:
        return None
    if get_target().is_legal("Bitcast", x.dtype):
        return emit_op("Bitcast", x, dtype=new_dtype, type=np.dtype(new_dtype))
    return _emulate_bitcast(x, new_dtype)


def _emulate_bitcast(x: Array, dtype: np.dtype) -> Array:
    return _encode_floats(x, x.dtype) if is_float(x) else _decode_floats(x, dtype, dtype)


@inline("shift_right_arithmetic")
def inline_sign_bit_shift(bits: Value, amount: Value) -> Replacement:
    """bitcast(x, int32) >> 31 -> -int32(is_negative(x)), as in `signbit` and `copysign`. It skips the other bits."""
    if bits.op != "bitcast_convert_type" or bits.inputs[0].dtype != np.float32 or get_target().is_preferred("Bitcast"):
        return None
    is_sign = bits.dtype == np.int32 and get_splat_value(amount) == 31 and amount.ndim == 0
    return lax.neg(lax.convert_element_type(is_negative(bits.inputs[0]), np.int32)) if is_sign else None


@decomposition("nextafter")
def decompose_nextafter(x: Value, y: Value) -> Array:
    uses_primitive = is_narrow_float(x) or get_target().is_preferred("Bitcast")
    bitcast = lax.bitcast_convert_type if uses_primitive else _emulate_bitcast
    pattern = bitcast(x, _get_pattern_dtype(x.dtype))
    is_away_from_zero = (x < y) == (pattern >= 0)
    stepped = bitcast(where(is_away_from_zero, pattern + 1, pattern - 1), x.dtype)
    min_subnormal = jnp.finfo(x.dtype).smallest_subnormal
    is_zero = (pattern == 0) | (pattern == scalar_like(pattern, _encode_constant(-0.0, x.dtype)))
    stepped = where(is_zero, where(y < 0, scalar_like(x, -min_subnormal), scalar_like(x, min_subnormal)), stepped)
    return where(is_nan(x), x, where(is_nan(y) | (x == y), y, stepped))
