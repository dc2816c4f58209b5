"""Elementary functions of complex numbers.

The formulas follow Kahan, "Branch Cuts for Complex Elementary Functions": the sign of a zero selects the side of a cut.
"""

import math
from collections.abc import Callable

from jax import lax

from noxla_rules.primitives.math.complex_arithmetic import (
    Parts,
    choose_safe_scale,
    compute_hypot,
    make_complex,
    select_parts,
    split_complex,
)
from noxla_rules.primitives.math.exponentials import LARGE_ARGUMENT_THRESHOLD, LN2, find_nearest_exponent
from noxla_rules.registry import decomposition
from noxla_rules.utils.float_math import broadcast_to_result, copy_sign, is_inf, where
from noxla_rules.value import Array, Value, get_splat_value, is_complex, is_integer, scalar_like

type PartsFunction = Callable[[Array, Array], Parts]


def _register_complex(op: str) -> Callable[[PartsFunction], PartsFunction]:
    """Register a function of (real part, imaginary part) as the decomposition of `op`."""

    def register(function: PartsFunction) -> PartsFunction:
        decomposition(op, when=is_complex)(lambda z, *, accuracy=None: make_complex(*function(*split_complex(z))))
        return function

    return register


def _swap_parts(function: PartsFunction) -> PartsFunction:
    """Swap the parts of the operand and of the result, which maps an odd hyperbolic function to its circular one."""
    return lambda x, y: function(y, x)[::-1]


def _multiply_keeping_zero(magnitude: Array, factor: Array) -> Array:
    """Return `magnitude` * `factor`, or 0 where `factor` is 0 even if `magnitude` has overflowed."""
    return where(factor == 0, factor, magnitude * factor)


@_register_complex("exp")
def _compute_exp(x: Array, y: Array) -> Parts:
    root = lax.exp(x * 0.5)  # exp(x) may overflow where its product with a sine does not
    y = where((x < 0) & is_inf(x), 0.0, y)
    return root * lax.cos(y) * root, where(y == 0, y, root * lax.sin(y) * root)


@_register_complex("exp2")
def _compute_exp2(x: Array, y: Array) -> Parts:
    return _compute_exp(x * LN2, y * LN2)


@_register_complex("expm1")
def _compute_expm1(x: Array, y: Array) -> Parts:
    real, imaginary = _compute_exp(x, y)
    near_zero = lax.expm1(x) * lax.cos(y) - 2 * lax.square(lax.sin(y * 0.5))
    return where(lax.abs(x) < 1, near_zero, real - 1), imaginary


def _compute_log_modulus(x: Array, y: Array) -> Array:
    a, b = lax.abs(x), lax.abs(y)
    large, small = select_parts(a < b, (b, a), (a, b))
    ratio = where(large == small, 1.0, small / large)
    return where(is_inf(x) | is_inf(y), math.inf, lax.log(large) + 0.5 * lax.log1p(lax.square(ratio)))


@_register_complex("log")
def _compute_log(x: Array, y: Array) -> Parts:
    return _compute_log_modulus(x, y), lax.atan2(y, x)


@_register_complex("log2")
def _compute_log2(x: Array, y: Array) -> Parts:
    real, imaginary = _compute_log(x, y)
    return real / LN2, imaginary / LN2


@_register_complex("log1p")
def _compute_log1p(x: Array, y: Array) -> Parts:
    real, imaginary = _compute_log(x + 1, y)
    near_zero = 0.5 * lax.log1p(x * (x + 2) + lax.square(y))
    return where(lax.abs(x) + lax.abs(y) < 0.5, near_zero, real), imaginary


@_register_complex("sqrt")
def _compute_sqrt(x: Array, y: Array) -> Parts:
    scale = choose_safe_scale(x, y)
    major = lax.sqrt((lax.abs(x * scale) + compute_hypot(x * scale, y * scale)) * 0.5) / lax.sqrt(scale)
    minor = where(major == 0, 0.0, lax.abs(y) / (2 * major))
    finite_root = select_parts(x < 0, (minor, major), (major, minor))
    real, imaginary = select_parts(is_inf(y), (lax.abs(y), lax.abs(y)), finite_root)
    return real, copy_sign(imaginary, y)


@_register_complex("rsqrt")
def _compute_rsqrt(x: Array, y: Array) -> Parts:
    real, imaginary = _compute_sqrt(x, y)
    magnitude = lax.abs(lax.complex(real, imaginary))
    inverse_real = where(magnitude == 0, math.inf, where(is_inf(magnitude), 0.0, real / magnitude / magnitude))
    return inverse_real, where(is_inf(magnitude), 0.0, -imaginary / magnitude / magnitude)


@decomposition("pow", when=is_complex)
def decompose_pow(z: Value, w: Value) -> Array:
    if is_integer(w):
        if (exponent := get_splat_value(w)) is not None:
            return lax.integer_pow(broadcast_to_result(z), int(exponent))
        w = lax.convert_element_type(w, z.dtype)
    (x, y), (c, d) = split_complex(z), split_complex(w)
    # The exponent amplifies the Log kernel's error, so a power of two is factored out, and the kernel's operand is 1.
    binade = find_nearest_exponent(lax.max(lax.abs(x), lax.abs(y)), x.dtype)
    binade = where((x == 0) & (y == 0), 0.0, binade)  # 2 ** minexp is 0 in float16
    log_magnitude = _compute_log_modulus(x / lax.exp2(binade), y / lax.exp2(binade)) + binade * LN2
    angle = lax.atan2(y, x)
    real = _multiply_keeping_zero(log_magnitude, c) - angle * d
    result = _compute_exp(real, _multiply_keeping_zero(log_magnitude, d) + angle * c)
    is_one = ((c == 0) & (d == 0)) | ((x == 1) & (y == 0))
    return make_complex(*select_parts(is_one, (scalar_like(x, 1), scalar_like(x, 0)), result))


@_register_complex("logistic")
def _compute_logistic(x: Array, y: Array) -> Parts:
    real, imaginary = _compute_exp(-x, -y)
    denominator = lax.complex(1 + real, imaginary)
    return split_complex(lax.div(scalar_like(denominator, 1), denominator))


@_register_complex("sinh")
def _compute_sinh(x: Array, y: Array) -> Parts:
    return _multiply_keeping_zero(lax.cos(y), lax.sinh(x)), _multiply_keeping_zero(lax.cosh(x), lax.sin(y))


@_register_complex("cosh")
def _compute_cosh(x: Array, y: Array) -> Parts:
    return lax.cosh(x) * lax.cos(y), where(x == 0, 0.0, _multiply_keeping_zero(lax.sinh(x), lax.sin(y)))


@_register_complex("cos")
def _compute_cos(x: Array, y: Array) -> Parts:
    return _compute_cosh(-y, x)


@_register_complex("tanh")
def _compute_tanh(x: Array, y: Array) -> Parts:
    """Return (sinh x cosh x + i sin y cos y) / (sinh² x + cos² y), with cosh² x canceled to avoid overflow."""
    y = where(is_inf(x), 0.0, y)
    real, secant = lax.tanh(x), 1 / lax.cosh(x)
    sine, cosine = lax.sin(y) * secant, lax.cos(y) * secant
    denominator = lax.square(real) + lax.square(cosine)
    return real / denominator, where(y == 0, y, sine * cosine / denominator)


def _is_large_argument(x: Array, y: Array) -> Array:
    return (lax.abs(x) > LARGE_ARGUMENT_THRESHOLD) | (lax.abs(y) > LARGE_ARGUMENT_THRESHOLD)


def _compute_arcsine_terms(x: Array, y: Array) -> Parts:
    """Return (t, Im asin), where Re asin = atan2(x, t) and Re acos = atan2(t, x)."""
    (a, b), (c, d) = _compute_sqrt(1 - x, -y), _compute_sqrt(1 + x, y)
    terms = a * c - b * d, lax.asinh(a * d - b * c)
    return select_parts(_is_large_argument(x, y), (lax.abs(y), copy_sign(_compute_log_modulus(x, y) + LN2, y)), terms)


@_register_complex("asin")
def _compute_asin(x: Array, y: Array) -> Parts:
    adjacent, imaginary = _compute_arcsine_terms(x, y)
    return lax.atan2(x, adjacent), imaginary


@_register_complex("acos")
def _compute_acos(x: Array, y: Array) -> Parts:
    adjacent, imaginary = _compute_arcsine_terms(x, y)
    return lax.atan2(adjacent, x), -imaginary


@_register_complex("acosh")
def _compute_acosh(x: Array, y: Array) -> Parts:
    real, imaginary = _compute_acos(x, y)
    return lax.abs(imaginary), copy_sign(real, y)


@_register_complex("atanh")
def _compute_atanh(x: Array, y: Array) -> Parts:
    magnitude = lax.abs(x)
    pole_distance = lax.abs(lax.complex(1 - magnitude, y))
    # Near the pole, 1 / `pole_distance` ** 2 would overflow.
    near_pole = 0.5 * (LN2 - lax.log(pole_distance))
    far_from_pole = 0.25 * lax.log1p(4 * (magnitude / pole_distance) / pole_distance)
    real = where(pole_distance < 1 / LARGE_ARGUMENT_THRESHOLD, near_pole, far_from_pole)
    angle = 0.5 * lax.atan2(2 * y, (1 - x) * (1 + x) - lax.square(y))
    real = copy_sign(where(is_inf(pole_distance), 0.0, real), x)
    return real, where(_is_large_argument(x, y) & (y == y), copy_sign(scalar_like(y, math.pi / 2), y), angle)


_register_complex("sin")(_swap_parts(_compute_sinh))
_register_complex("tan")(_swap_parts(_compute_tanh))
_register_complex("asinh")(_swap_parts(_compute_asin))
_register_complex("atan")(_swap_parts(_compute_atanh))


@decomposition("atan2", when=is_complex)
def decompose_atan2(y: Value, x: Value) -> Array:
    """Return -i log((x + iy) / sqrt(x² + y²))."""
    (a, b), (c, d) = split_complex(x), split_complex(y)
    real, imaginary = _compute_log(*split_complex(make_complex(a - d, b + c) / lax.sqrt(lax.square(x) + lax.square(y))))
    return make_complex(imaginary, -real)
