"""Gamma and zeta functions. Formula numbers are those of the NIST Digital Library of Mathematical Functions."""

import math

from jax import lax

from noxla_rules.context import compute_in_float32, get_primitive, get_target
from noxla_rules.internals.special import INCOMPLETE_INTEGRALS
from noxla_rules.primitives.math.incomplete_integrals import FLOAT16_SAFE_INTEGRALS
from noxla_rules.primitives.math.trigonometric import compute_reduced_sin_cos_pi
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils.float_math import (
    broadcast_to_result,
    evaluate_polynomial,
    fit_polynomial,
    is_float64,
    is_inf,
    where,
)
from noxla_rules.value import Array, Replacement, Value, get_splat_value, scalar_like

# The Bernoulli numbers B(2), B(4), ...
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)
# The asymptotic series are used from this argument on.
_ASYMPTOTIC_THRESHOLD = 8


def _get_bernoulli_terms(x: Array) -> list[tuple[int, float]]:
    """Return (n, B(n)) for as many even n as the precision of `x` needs."""
    return list(zip(range(2, 100, 2), _BERNOULLI if is_float64(x) else _BERNOULLI[:3]))


def _is_integral(x: Array) -> Array:
    return x == lax.floor(x)


def _is_even(x: Array) -> Array:
    return _is_integral(x * 0.5)


def _compute_deflated_lgamma(t: float) -> float:
    """Return lgamma(x) / ((x - 1) (x - 2)), at t = 1 / 2 - 2 / (x + 2)."""
    x = 2 / (0.5 - t) - 2
    return math.lgamma(x) / ((x - 1) * (x - 2))


def _compute_lgamma_fit_weight(t: float) -> float:
    x = 2 / (0.5 - t) - 2
    return min(abs((x - 1) * (x - 2)), 1)


def _approximate_positive_lgamma(x: Array) -> Array:
    log, is_small = lax.log(x), x < 1
    degree = 22 if is_float64(x) else 8
    coefficients = fit_polynomial(_compute_deflated_lgamma, -1 / 6, 0.3, degree, _compute_lgamma_fit_weight)
    deflated = evaluate_polynomial(0.5 - 2 / (where(is_small, x + 1, x) + 2), coefficients)
    fitted = where(is_small, x * (x - 1) * deflated - log, (x - 1) * (x - 2) * deflated)
    series = evaluate_polynomial(1 / lax.square(x), [b / (n * (n - 1)) for n, b in _get_bernoulli_terms(x)]) / x
    stirling = (x - 0.5) * (log - 1) + (series + (math.log(2 * math.pi) - 1) / 2)  # 5.11.1
    return where(x < _ASYMPTOTIC_THRESHOLD, fitted, stirling)


@lowering("lgamma")
def lower_lgamma(x: Value) -> Array:
    magnitude = lax.abs(x)
    positive = _approximate_positive_lgamma(magnitude)
    sine, _ = compute_reduced_sin_cos_pi(x)
    reflected = -lax.log(lax.abs(sine) / math.pi) - (lax.log(magnitude) + positive)  # 5.5.3
    return where(is_inf(x) | ((x < 0) & _is_integral(x)), math.inf, where(x < 0, reflected, positive))


@lowering("digamma")
def lower_digamma(x: Value) -> Array:
    start = where(x < 0, 1 - x, x)
    shifted = start + _ASYMPTOTIC_THRESHOLD
    inverse_square = 1 / lax.square(shifted)
    series = inverse_square * evaluate_polynomial(inverse_square, [b / n for n, b in _get_bernoulli_terms(x)])
    result = lax.log(shifted) - 0.5 / shifted - series  # 5.11.2
    for step in reversed(range(_ASYMPTOTIC_THRESHOLD)):
        result = result - 1 / (start + step if step else start)  # 5.5.2
    sine, cosine = compute_reduced_sin_cos_pi(x)
    result = where(x < 0, result - math.pi * cosine / sine, result)  # 5.5.4
    return where((x < 0) & _is_integral(x), math.nan, result)


@decomposition("zeta")
@compute_in_float32
def decompose_zeta(s: Value, q: Value) -> Array:
    """Sum ten terms, and use the Euler-Maclaurin formula for the others (25.11.43)."""
    tail_start = q + 10
    head = sum(lax.pow(q + k, -s) for k in reversed(range(10)))
    correction = scalar_like(s, 0)
    for n, b in reversed(_get_bernoulli_terms(s)):
        correction = b / math.factorial(n) + correction * ((s + (n - 1)) / tail_start) * ((s + n) / tail_start)
    # The scale's exponent is one above that of the first omitted term, so it underflows later.
    scale = lax.pow(tail_start, 1 - s)
    tail = scale * (1 / (s - 1) + (0.5 + correction * s / tail_start) / tail_start)
    result = head + where(scale == 0, 0.0, tail)
    result = where((s < 1) | ((q <= 0) & ~_is_integral(s)), math.nan, result)
    result = where((q <= 0) & _is_integral(q), where(_is_even(s), math.inf, scalar_like(s, math.nan)), result)
    return where(s == 1, math.inf, result)


def _compute_zeroth_polygamma(x: Array) -> Array:
    """Unlike digamma, JAX's polygamma of order 0 is -inf at -0 too."""
    return where(x == 0, -math.inf, lax.digamma(x))


@decomposition("polygamma")
@compute_in_float32
def decompose_polygamma(order: Value, x: Value) -> Array:
    constant_order = get_splat_value(order)
    if constant_order == 0:
        return broadcast_to_result(_compute_zeroth_polygamma(x))
    magnitude = lax.exp(lax.lgamma(order + 1)) * lax.zeta(order + 1, x)  # 25.11.12
    result = where(_is_even(order), -magnitude, magnitude)
    if constant_order is None:
        result = where(order == 0, _compute_zeroth_polygamma(x), result)
    return where(_is_integral(order) & (order >= 0), result, math.nan)


@decomposition(*INCOMPLETE_INTEGRALS)
@compute_in_float32
def decompose_incomplete_integral(*operands: Value) -> Replacement:
    op, arrays = get_primitive().name, map(broadcast_to_result, operands)
    if get_target().quirks.may_compute_in_float16 and op in FLOAT16_SAFE_INTEGRALS:
        return FLOAT16_SAFE_INTEGRALS[op](*arrays)
    return INCOMPLETE_INTEGRALS[op](*arrays, dtype=operands[0].dtype)
