"""Complex arithmetic and comparisons, on real and imaginary parts."""

import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from noxla_rules.context import get_primitive, get_target
from noxla_rules.registry import decomposition
from noxla_rules.utils.float_math import broadcast_to_result, copy_sign, is_inf, is_nan, where
from noxla_rules.value import Array, Value, get_splat_value, is_complex, scalar_like

type Parts = tuple[Array, Array]


def split_complex(z: Array) -> Parts:
    return lax.real(z), lax.imag(z)


def make_complex(x: Array, y: Array) -> Array:
    """Return the running rule's result, from parts that broadcast to its shape."""
    return lax.complex(broadcast_to_result(x), broadcast_to_result(y))


def select_parts(predicate: Array, if_true: Parts, if_false: Parts) -> Parts:
    return where(predicate, if_true[0], if_false[0]), where(predicate, if_true[1], if_false[1])


def choose_safe_scale(x: Array, y: Array) -> Array:
    """Return an even power of two that scales max(|x|, |y|) so that its square neither overflows nor underflows."""
    max_exponent, magnitude = np.finfo(x.dtype).maxexp, lax.abs(x) + lax.abs(y)
    limit, factor = 2.0 ** (max_exponent * 3 // 8), 2.0 ** (max_exponent * 5 // 8)
    default_scale: Array = scalar_like(x, 1)
    if get_target().quirks.may_compute_in_float16:
        magnitude = where(magnitude == 0, 1.0, magnitude)  # `factor` is infinite in float16
        default_scale = where(magnitude > 2.0**7, 2.0**-10, where(magnitude < 2.0**-4, 2.0**10, default_scale))
    return where(magnitude > limit, 1 / factor, where(magnitude < 1 / limit, factor, default_scale))


def compute_hypot(x: Array, y: Array) -> Array:
    """Return sqrt(x² + y²), for operands that are infinite or whose squares are in range."""
    return where(is_inf(x) | is_inf(y), math.inf, lax.sqrt(lax.square(x) + lax.square(y)))


@decomposition("abs", when=is_complex)
def decompose_abs(z: Value) -> Array:
    x, y = split_complex(z)
    if get_target().quirks.may_compute_in_float16:  # this needs half the selects of `choose_safe_scale`
        larger = where(lax.abs(x) < lax.abs(y), lax.abs(y), lax.abs(x))
        divisor = where(larger == 0, 1.0, larger)
        root = lax.sqrt(lax.square(x / divisor) + lax.square(y / divisor))
        return where(is_inf(x) | is_inf(y), math.inf, root * divisor)
    scale = choose_safe_scale(x, y)
    return compute_hypot(x * scale, y * scale) / scale


@decomposition("sign", when=is_complex)
def decompose_sign(z: Value) -> Array:
    x, y = split_complex(z)
    scale = choose_safe_scale(x, y)
    magnitude = compute_hypot(x * scale, y * scale)
    return make_complex(*select_parts(magnitude == 0, (x, y), (x * scale / magnitude, y * scale / magnitude)))


@decomposition("conj")
def decompose_conj(z: Value, **params: object) -> Array:
    """Ignore `params`: `lax.conj` binds `input_dtype`, and JAX's test harnesses bind `_input_dtype` or nothing."""
    return make_complex(lax.real(z), lax.neg(lax.imag(z))) if is_complex(z) else make_complex(z, scalar_like(z, 0))


@decomposition("mul", when=is_complex)
def decompose_mul(z: Value, w: Value, *, out_dtype: object = None) -> Array:
    (a, b), (c, d) = split_complex(z), split_complex(w)
    return make_complex(lax.sub(lax.mul(a, c), lax.mul(b, d)), lax.add(lax.mul(a, d), lax.mul(b, c)))


@decomposition("square", when=is_complex)
def decompose_square(z: Value) -> Array:
    x, y = split_complex(z)
    return make_complex(where(lax.is_finite(x) & (lax.abs(x) == lax.abs(y)), 0.0, (x - y) * (x + y)), 2 * (x * y))


def _indicate_infinity(x: Array) -> Array:
    """Return ±1 for an infinity, and ±0 for anything else."""
    return copy_sign(lax.convert_element_type(is_inf(x), x.dtype), x)


def _divide_special_values(a: Array, b: Array, c: Array, d: Array) -> Parts:
    """Return (a + ib) / (c + id) for a zero divisor or one infinite operand (C99, Annex G), and otherwise NaN."""
    is_infinite = (is_inf(a) | is_inf(b)) & lax.is_finite(c) & lax.is_finite(d)
    is_vanishing = (is_inf(c) | is_inf(d)) & lax.is_finite(a) & lax.is_finite(b)
    zero_quotient = a / c, b / c
    is_zero = (c == 0) & (d == 0)
    a, b = select_parts(is_infinite, (_indicate_infinity(a), _indicate_infinity(b)), (a, b))
    c, d = select_parts(is_vanishing, (_indicate_infinity(c), _indicate_infinity(d)), (c, d))
    divisor = where(is_infinite, 0.0, where(is_vanishing, math.inf, scalar_like(a, math.nan)))
    return select_parts(is_zero, zero_quotient, ((a * c + b * d) / divisor, (b * c - a * d) / divisor))


@decomposition("div", when=is_complex)
def decompose_div(z: Value, w: Value) -> Array:
    """Divide by Smith's algorithm, which never squares the divisor."""
    (a, b), (c, d) = split_complex(z), split_complex(w)
    if (divisor := get_splat_value(w)) is not None and divisor.imag == 0:
        return make_complex(a / divisor.real, b / divisor.real)
    is_swapped = lax.abs(c) < lax.abs(d)
    # Multiplying both operands by -i makes the divisor's real part the larger.
    (p, q), (major, minor) = select_parts(is_swapped, (b, -a), (a, b)), select_parts(is_swapped, (d, -c), (c, d))
    ratio = minor / major
    denominator = major + minor * ratio
    x, y = (p + q * ratio) / denominator, (q - p * ratio) / denominator
    return make_complex(*select_parts(is_nan(x) & is_nan(y), _divide_special_values(a, b, c, d), (x, y)))


@decomposition("eq", when=is_complex)
def decompose_eq(z: Value, w: Value) -> Array:
    return lax.eq(lax.real(z), lax.real(w)) & lax.eq(lax.imag(z), lax.imag(w))


@decomposition("ne", when=is_complex)
def decompose_ne(z: Value, w: Value) -> Array:
    return lax.ne(lax.real(z), lax.real(w)) | lax.ne(lax.imag(z), lax.imag(w))


@decomposition("max", "min", when=is_complex)
def decompose_min_max(z: Value, w: Value) -> Array:
    """Order complex numbers by their real parts, then by their imaginary parts."""
    compare = lax.gt if get_primitive().name == "max" else lax.lt
    (a, b), (c, d) = split_complex(z), split_complex(w)
    return make_complex(*select_parts(compare(a, c) | ((a == c) & compare(b, d)), (a, b), (c, d)))


@decomposition("reduce_max", "reduce_min", when=is_complex)
def decompose_reduce_min_max(z: Value, *, axes: Sequence[int], out_sharding: object = None) -> Array:
    is_max = get_primitive().name == "reduce_max"
    reduce, identity = (lax.reduce_max, -math.inf) if is_max else (lax.reduce_min, math.inf)
    x, y = split_complex(z)
    real = reduce(x, axes)
    is_tied = (x == lax.expand_dims(real, axes)) | is_nan(x)
    return make_complex(real, reduce(where(is_tied, y, identity), axes))


@decomposition("reduce_prod", when=is_complex)
def decompose_reduce_prod(z: Value, *, axes: Sequence[int], out_sharding: object = None) -> Array:
    # JAX would recognize a bare lax.mul, and emit reduce_prod again.
    return lax.reduce(z, scalar_like(z, 1), lambda a, b: lax.mul(a, b), axes)
