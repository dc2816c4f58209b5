"""The modified Bessel functions of orders 0 and 1, scaled by exp(-|x|)."""

import functools
import math

import numpy as np
from jax import lax

from noxla_rules.context import compute_in_float32, get_primitive
from noxla_rules.registry import decomposition
from noxla_rules.utils.float_math import evaluate_polynomial, fit_polynomial, is_float64, where
from noxla_rules.value import Array, Value

_ASYMPTOTIC_THRESHOLD = 8


def _compute_scaled_bessel(order: int, x: float) -> float:
    """Sum the power series or the asymptotic series (NIST DLMF 10.25.2 and 10.40.1)."""
    if x < 25:
        k = np.arange(1, 80)
        return (1 + np.cumprod(x * x / (4 * k * (k + order))).sum()) * (x / 2) ** order * math.exp(-x)
    k = np.arange(1, 40)
    return (1 + np.cumprod(((2 * k - 1) ** 2 - 4 * order) / (8 * k * x)).sum()) / math.sqrt(2 * math.pi * x)


@functools.cache
def _fit_bessel_polynomials(order: int, is_double: bool) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Fit I(x) / x ** order in x² below the threshold, and I(x) exp(-x) sqrt(x) in 1 / x - 1 / 16 above it."""

    def compute_small(square: float) -> float:
        x = square**0.5
        return _compute_scaled_bessel(order, x) * math.exp(x) / x**order

    def compute_large(t: float) -> float:
        x = 1 / (t + 1 / 16)
        return _compute_scaled_bessel(order, x) * x**0.5

    degree, weight = 14 if is_double else 9, lambda square: 1 / compute_small(square)
    small = fit_polynomial(compute_small, 0, _ASYMPTOTIC_THRESHOLD**2, degree, weight)
    return small, fit_polynomial(compute_large, -1 / 16, 1 / 16, 20 if is_double else 4)


@decomposition("bessel_i0e", "bessel_i1e")
@compute_in_float32
def decompose_scaled_bessel(x: Value) -> Array:
    order = int(get_primitive().name == "bessel_i1e")
    small_coefficients, large_coefficients = _fit_bessel_polynomials(order, is_float64(x))
    magnitude = lax.abs(x)
    small = evaluate_polynomial(lax.square(x), small_coefficients) * lax.exp(-magnitude)
    large = evaluate_polynomial(1 / magnitude - 1 / 16, large_coefficients) * lax.rsqrt(magnitude)
    if order:
        small, large = small * x, large * lax.sign(x)
    return where(magnitude < _ASYMPTOTIC_THRESHOLD, small, large)
