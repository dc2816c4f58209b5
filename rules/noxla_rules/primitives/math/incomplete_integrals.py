"""The regularized incomplete gamma and beta functions, for a target that may compute in float16.

JAX's own iterations keep intermediates of about 1 / epsilon, which overflow there. These keep ratios near 1.
Formula numbers are those of the NIST Digital Library of Mathematical Functions.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.primitives.math.working_precision import get_epsilon
from noxla_rules.utils.float_math import is_inf, where
from noxla_rules.value import Array

_MAX_ITERATIONS = 10_000

# The estimate, followed by the other variables of the iteration.
type State = tuple[Array, ...]


def _iterate_until_converged(step: Callable[[Array, State], State], initial: State, is_active: Array) -> Array:
    """Return the estimate after `step(n, state)` for n = 1, 2, ... has stopped changing it where `is_active`."""

    def run_step(carry: tuple[Array, Array, State]) -> tuple[Array, Array, State]:
        count, is_active, state = carry
        estimate, *others = step(count.astype(state[0].dtype), state)
        has_changed = lax.abs(estimate - state[0]) > lax.abs(estimate) * (get_epsilon(estimate) * 0.5)
        return count + 1, is_active & has_changed, (where(is_active, estimate, state[0]), *others)

    def should_continue(carry: tuple[Array, Array, State]) -> Array:
        return (carry[0] <= _MAX_ITERATIONS) & carry[1].any()

    return lax.while_loop(should_continue, run_step, (np.int32(1), is_active, initial))[2][0]


def _evaluate_continued_fraction(
    first: Array, get_terms: Callable[[Array], tuple[Array, Array]], is_active: Array
) -> Array:
    """Return first + a(1) / (b(1) + a(2) / (b(2) + ...)) by Lentz's method. `get_terms(n)` is (a(n), b(n))."""

    def update_state(n: Array, state: State) -> State:
        estimate, numerator_ratio, denominator_ratio = state
        a, b = get_terms(n)
        numerator_ratio, denominator_ratio = b + a / numerator_ratio, 1 / (b + a * denominator_ratio)
        return estimate * (numerator_ratio * denominator_ratio), numerator_ratio, denominator_ratio

    return _iterate_until_converged(update_state, (first, first, jnp.zeros_like(first)), is_active)


def _compute_incomplete_gammas(a: Array, x: Array) -> tuple[Array, Array]:
    """Return P(a, x) and Q(a, x) = 1 - P(a, x)."""

    def add_term(n: Array, state: State) -> State:
        term = state[1] * (x / (a + n))
        return state[0] + term, term

    factor = lax.exp(a * lax.log(x) - x - lax.lgamma(a + 1))
    is_upper, ones = (x >= 1) & (x > a), jnp.ones_like(x)
    series = _iterate_until_converged(add_term, (ones, ones), ~is_upper & (factor > 0))  # 8.7.1
    fraction = _evaluate_continued_fraction(  # the even part of 8.9.2
        x - a + 1, lambda n: (n * (a - n), x - a + (2 * n + 1)), is_upper & (factor > 0)
    )
    tail = where(is_inf(a) | is_inf(x), 0.0, factor * where(is_upper, a / fraction, series))
    is_valid = (a >= 0) & (x >= 0) & ~((a == x) & ((a == 0) | is_inf(a)))
    tail = where(is_valid, tail, math.nan)
    lower = where(a == 0, math.nan, tail)  # as in JAX, whose series divides by a
    return where(is_upper, 1 - tail, lower), where(is_upper, tail, 1 - tail)


def _compute_incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    is_mass_at_zero, is_mass_at_one = (a == 0) | is_inf(b), (b == 0) | is_inf(a)
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(is_mass_at_zero & is_mass_at_one)
    is_direct = x < (a + 1) / (a + b + 2)  # otherwise the reflection 8.17.4 converges faster
    p, q, y = where(is_direct, a, b), where(is_direct, b, a), where(is_direct, x, 1 - x)

    def get_terms(n: Array) -> tuple[Array, Array]:  # 8.17.23
        m = lax.floor(n * 0.5)
        is_even = n == 2 * m
        left, right = jnp.where(is_even, m, -(p + m)), q + jnp.where(is_even, -m, p + m)
        return left / (p + (n - 1)) * (right / (p + n)) * y, jnp.ones_like(y)

    log_factor = p * lax.log(y) + q * lax.log1p(-y) + (lax.lgamma(p + q) - lax.lgamma(q) - lax.lgamma(p + 1))
    tail = lax.exp(log_factor) / _evaluate_continued_fraction(jnp.ones_like(y), get_terms, is_valid)
    result = where(is_direct, tail, 1 - tail)
    result = where(is_mass_at_zero, (x > 0).astype(x.dtype), where(is_mass_at_one, (x == 1).astype(x.dtype), result))
    return where(is_valid, result, math.nan)


# By primitive name. Each takes operands of one shape.
FLOAT16_SAFE_INTEGRALS: dict[str, Callable[..., Array]] = {
    "igamma": lambda a, x: _compute_incomplete_gammas(a, x)[0],
    "igammac": lambda a, x: _compute_incomplete_gammas(a, x)[1],
    "regularized_incomplete_beta": _compute_incomplete_beta,
}
