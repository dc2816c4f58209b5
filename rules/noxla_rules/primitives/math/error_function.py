"""The error function, its complement and its inverse.

Each is one polynomial in a variable that makes it smooth over the whole range, so float32 needs no select.
"""

import math
from statistics import NormalDist

import numpy as np
from jax import lax

from noxla_rules.context import compute_in_float32, get_target
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils.float_math import clip, evaluate_odd_fit, evaluate_polynomial, fit_polynomial, is_float64, where
from noxla_rules.value import Array, Replacement, Value, scalar_like


def _compute_atanh_erf(x: float) -> float:
    return math.log1p(2 * math.erf(x) / math.erfc(x)) / 2


def _compute_erf_sensitivity(square: float) -> float:
    """Return the relative change in erf(x) for a unit change in atanh(erf(x)) / x, at x² = `square`."""
    x = square**0.5
    return (1 - math.erf(x) ** 2) / (math.erf(x) / x)


@lowering("erf")
def lower_erf(x: Value) -> Array:
    if is_float64(x):
        near_zero = evaluate_odd_fit(math.erf, x, 1, 11)
        return where(lax.square(x) < 1, near_zero, lax.sign(x) * (1 - lax.erfc(lax.abs(x))))
    # The polynomial keeps growing beyond the fitted range, where tanh is already 1.
    return lax.tanh(evaluate_odd_fit(_compute_atanh_erf, x, 16, 6, _compute_erf_sensitivity))


@lowering("activation")
def lower_gelu_to_erfc(x: Value, *, kind: str) -> Replacement:
    """Lower the exact GELU on a target that has an Erfc kernel, for which the general rule declines it."""
    return x * 0.5 * lax.erfc(x * -(0.5**0.5)) if kind == "GeluErf" else None


def _compute_scaled_erfc(t: float) -> float:
    """Return erfc(x) exp(x²) (x + 3), at t = (x - 3) / (x + 3)."""
    x = 3 * (1 + t) / (1 - t)
    return math.erfc(x) * math.exp(x * x) * (x + 3)


@lowering("erfc")
def lower_erfc(x: Value, *, accuracy: object = None) -> Array:
    # The fit ends where erfc underflows.
    high, degree = (0.795, 20) if is_float64(x) else (0.52, 7)
    coefficients = fit_polynomial(_compute_scaled_erfc, -1, high, degree)
    shifted = lax.add(lax.abs(x), scalar_like(x, 3))
    scaled = evaluate_polynomial(lax.sub(scalar_like(x, 1), lax.div(scalar_like(x, 6), shifted)), coefficients)
    tail = lax.mul(lax.div(scaled, shifted), lax.exp(lax.neg(lax.square(x))))
    # erfc(-x) = 2 - erfc(x). Where x is too small to saturate `sign`, the tail is 1 and `sign` has no effect.
    may_use_float16 = get_target().quirks.may_compute_in_float16
    sign = lax.sign(x) if may_use_float16 else clip(lax.mul(x, scalar_like(x, 2.0**60)), -1, 1)
    return lax.add(lax.sub(scalar_like(x, 1), sign), lax.mul(sign, tail))


def _compute_scaled_erf_inv(t: float) -> float:
    """Return erf_inv(x) / (x r), at t = 1 / r - 1 / 4, where r² = 8 - log(1 - x²)."""
    r = 1 / (t + 0.25)
    x = math.sqrt(-math.expm1(8 - r * r))
    complement = math.exp(8 - r * r) / (1 + x)
    return -NormalDist().inv_cdf(complement / 2) / (math.sqrt(2) * x * r)


@decomposition("erf_inv")
@compute_in_float32
def decompose_erf_inv(x: Value) -> Array:
    """Evaluate a polynomial in a function of -log(1 - x²), as in Giles, "Approximating the erfinv function"."""
    one, min_t = scalar_like(x, 1), (8 - math.log(np.finfo(x.dtype).eps)) ** -0.5 - 0.25
    coefficients = fit_polynomial(_compute_scaled_erf_inv, min_t, 8**-0.5 - 0.25, 30 if is_float64(x) else 11)
    r = lax.sqrt(lax.sub(scalar_like(x, 8), lax.log(lax.mul(lax.sub(one, x), lax.add(one, x)))))
    scaled = evaluate_polynomial(lax.sub(lax.div(one, r), scalar_like(x, 0.25)), coefficients)
    return lax.mul(x, lax.abs(lax.mul(r, scaled)))  # abs corrects the sign of the infinity at |x| = 1
