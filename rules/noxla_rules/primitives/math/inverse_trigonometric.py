"""The inverse trigonometric functions."""

import math

from jax import lax

from noxla_rules.context import compute_in_float32, get_primitive
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils.float_math import copy_sign, evaluate_odd_fit, is_float64, is_negative, where
from noxla_rules.value import Array, Value, is_float, scalar_like


def _approximate_atan(x: Array) -> Array:
    """Return atan(x) for |x| <= 1."""
    return evaluate_odd_fit(math.atan, x, 1, 18 if is_float64(x) else 7)


@lowering("atan2", when=is_float)
def lower_atan2(y: Value, x: Value) -> Array:
    abs_y, abs_x = lax.abs(y), lax.abs(x)
    is_inverted = abs_y > abs_x
    ratio = where(is_inverted, abs_x / abs_y, abs_y / abs_x)
    ratio = where(abs_y == abs_x, lax.sign(abs_y), ratio)  # replaces 0 / 0 and inf / inf
    angle = _approximate_atan(ratio)
    angle = where(is_inverted, math.pi / 2 - angle, angle)
    return copy_sign(where(is_negative(x), math.pi - angle, angle), y)


def _compute_half_angle(sine: Array, cosine: Array) -> Array:
    """Return half the angle of a point on the right half of the unit circle."""
    return _approximate_atan(sine / (1 + cosine))


@decomposition("asin", when=is_float)
@compute_in_float32
def decompose_asin(x: Value) -> Array:
    return 2 * _compute_half_angle(x, lax.sqrt((1 - x) * (1 + x)))


@decomposition("acos", when=is_float)
@compute_in_float32
def decompose_acos(x: Value) -> Array:
    return 4 * _compute_half_angle(lax.sqrt((1 - x) * 0.5), lax.sqrt((1 + x) * 0.5))


@decomposition("atan", when=is_float)
@compute_in_float32
def decompose_atan(x: Value) -> Array:
    is_inverted = lax.abs(x) > 1
    angle = _approximate_atan(where(is_inverted, lax.div(scalar_like(x, 1), x), x))
    return where(is_inverted, lax.sign(x) * (math.pi / 2) - angle, angle)


_RADIAN_FUNCTIONS = {"asinpi": lax.asin, "acospi": lax.acos, "atanpi": lax.atan, "atan2pi": lax.atan2}


@decomposition(*_RADIAN_FUNCTIONS)
@compute_in_float32
def decompose_inverse_trigonometric_pi(*operands: Value) -> Array:
    return _RADIAN_FUNCTIONS[get_primitive().name](*operands) / math.pi
