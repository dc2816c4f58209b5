"""Predicates, selects and polynomial approximations that the float rules share."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from jax import lax

from noxla_rules.context import get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.utils.shapes import broadcast_to
from noxla_rules.value import Array, Value, scalar_like

type RealFunction = Callable[[float], float]

# From this many elements on, several vectorized ops take wasm less time than one slow kernel.
MIN_VECTORIZED_SIZE = 1 << 12


def is_float64(x: Array) -> bool:
    return bool(x.dtype == np.float64)


def is_approximated(x: Array) -> bool:
    """Return whether a function of `x` may run on one of XNNPACK's approximate kernels."""
    return get_target().quirks.elementary_functions_fail_at_extremes and not is_float64(x)


def broadcast_to_result(x: Array) -> Array:
    """Broadcast `x` to the shape of the running rule's result."""
    return broadcast_to(x, get_result_type().shape)


def where(predicate: Array, if_true: Array | float, if_false: Array | float) -> Value:
    """Select with broadcasting. One of `if_true` and `if_false` may be a Python number."""
    array = next(case for case in (if_true, if_false) if not isinstance(case, (int, float)))
    cases = [scalar_like(array, case) if isinstance(case, (int, float)) else case for case in (if_true, if_false)]
    return core.broadcast_select(*cases, predicate)


def is_nan(x: Array) -> Value:
    return lax.ne(x, x)


def is_inf(x: Array) -> Value:
    if get_target().quirks.may_compute_in_float16:  # where the largest float32 is infinite too
        return lax.eq(lax.abs(x), scalar_like(x, np.inf))
    # The stock TFLite converter replaces an infinite constant by the largest finite one.
    return lax.gt(lax.abs(x), np.finfo(x.dtype).max)


def is_negative(x: Array) -> Value:
    """Return whether the sign bit is set. Without a Bitcast op, that of a NaN cannot be read and counts as clear."""
    if x.dtype == np.float32 and get_target().is_preferred("Bitcast"):
        return lax.lt(lax.bitcast_convert_type(x, np.int32), np.int32(0))
    # The reciprocal distinguishes -0 from +0.
    return lax.lt(lax.add(x, lax.div(scalar_like(x, 1), x)), scalar_like(x, 0))


def copy_sign(y: Array, x: Array) -> Value:
    """Return `y`, negated where the sign bit of `x` is set."""
    return where(is_negative(x), lax.mul(y, scalar_like(y, -1)), y)


def clip(x: Array, low: float, high: float) -> Value:
    """Emit the fastest clamp, whose result for NaN is undefined. It emits TF ops, so only a `lowering` can use it."""
    if get_target().is_preferred("ClipByValue", x.dtype):
        return emit_op("ClipByValue", x, scalar_like(x, low), scalar_like(x, high))
    return emit_op("Minimum", emit_op("Maximum", x, scalar_like(x, low)), scalar_like(x, high))


def round_to_nearest_even(x: Array) -> Value:
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


def _choose_variable_scale(coefficients: Sequence[float]) -> float:
    """Return the power of two s nearest to 1 that leaves the fewest of coefficients[n] / s ** n outside float16."""
    limits = np.finfo(np.float16)

    def count_out_of_range(exponent: int) -> int:
        magnitudes = [abs(c) * 2.0 ** (-exponent * power) for power, c in enumerate(coefficients) if c]
        return sum(not float(limits.tiny) <= magnitude <= float(limits.max) for magnitude in magnitudes)

    return 2.0 ** min(sorted(range(-8, 9), key=abs), key=count_out_of_range)


def evaluate_polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """Evaluate a polynomial by Horner's method. `coefficients` starts with the lowest power."""
    if get_target().quirks.may_compute_in_float16 and (scale := _choose_variable_scale(coefficients)) != 1:
        x, coefficients = lax.mul(x, scalar_like(x, scale)), [c / scale**power for power, c in enumerate(coefficients)]
    *lower, result = (scalar_like(x, coefficient) for coefficient in coefficients)
    for coefficient in reversed(lower):
        result = lax.add(lax.mul(x, result), coefficient)
    return result


@functools.cache
def fit_polynomial(
    function: RealFunction, low: float, high: float, degree: int, weight: RealFunction | None = None
) -> tuple[float, ...]:
    """Return the coefficients for `evaluate_polynomial` that approximate `function` on [`low`, `high`].

    A least-squares fit at the Chebyshev nodes is close to the minimax polynomial.
    """
    points = (np.polynomial.chebyshev.chebpts1(8 * degree) + 1) / 2 * (high - low) + low
    weights = np.vectorize(weight)(points) if weight else None
    series = np.polynomial.Chebyshev.fit(points, np.vectorize(function)(points), degree, [low, high], w=weights)
    return tuple(series.convert(kind=np.polynomial.Polynomial).coef)


@functools.cache
def _divide_by_argument(function: RealFunction) -> RealFunction:
    """Return function(x) / x as a function of x². The result is cached, since it is a key of the cache of fits."""
    return lambda square: function(square**0.5) / square**0.5


def evaluate_odd_fit(
    function: RealFunction, x: Array, max_square: float, degree: int, weight: RealFunction | None = None
) -> Value:
    """Return x * p(x²) for the polynomial p of `degree` that fits `function` up to `max_square`. `weight` takes x²."""
    coefficients = fit_polynomial(_divide_by_argument(function), 0, max_square, degree, weight)
    return lax.mul(x, evaluate_polynomial(lax.square(x), coefficients))
