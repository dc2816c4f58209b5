"""Sines, cosines and tangents, of angles of any magnitude.

XNNPACK's kernels are incorrect beyond 1e8. TF.js's have an error of 3e-4 at 1e4, and lose all precision for a small
negative angle.
"""

import functools
import math
from fractions import Fraction

import numpy as np
from jax import lax

from noxla_rules.context import compute_in_float32, get_primitive, get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils.float_math import evaluate_odd_fit, is_approximated, is_float64, round_to_nearest_even, where
from noxla_rules.utils.float_ranges import is_float_in_range
from noxla_rules.value import Array, Value, is_float, is_static, scalar_like

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
# Products of two numbers of 12 bits are exact in float32.
_BASE = 2.0**12
_DIGIT_WEIGHTS = _BASE ** np.arange(1, 11)
# XNNPACK's kernels are within 2e-5 below this angle.
_MAX_KERNEL_ANGLE = 2.0**23
# Up to this many elements, reducing every angle costs no more than testing for large ones and branching.
_MAX_BRANCHLESS_SIZE = 512


def _get_fractional_part(x: Array) -> Array:
    return lax.sub(x, lax.floor(x))


def _split_constant(number: Fraction, *steps: float) -> list[float]:
    """Return terms whose sum is `number`: a multiple of each of `steps`, then the remainder."""
    terms = []
    for step in map(Fraction, steps):
        terms.append(round(number / step) * step)
        number -= terms[-1]
    return [*map(float, terms), float(number)]


@functools.cache
def _compute_turns_per_digit() -> np.ndarray:
    """Return each digit weight in turns, modulo 1, as two rows: heads with few significant bits, and tails."""
    turns = [Fraction(weight) / (2 * _PI) for weight in _DIGIT_WEIGHTS]
    return np.array([_split_constant(turn - round(turn), 2.0**-11) for turn in turns], np.float32).T


def _multiply_by_matrix(rows: Array, matrix: np.ndarray) -> Array:
    """Multiply by a one-row or one-column `matrix`. wasm is slow on short rows; TensorFlow's GPU matmul is inexact."""
    if get_target().costs.has_slow_short_broadcasts:
        return core.linear(rows, matrix, np.zeros(matrix.shape[1], matrix.dtype), activation=None)
    return rows * matrix if len(matrix) == 1 else lax.reduce_sum(rows * matrix.T, [1])


def _reduce_large_angle(x: Array) -> tuple[Array, Array]:
    """Split a float32 angle into (its lowest base-4096 digit with the fraction, the higher digits modulo 2π).

    This is Payne and Hanek's reduction. At most three digits are not zero, so the sum over the heads is exact.
    """
    magnitude = lax.abs(x)
    column = lax.reshape(magnitude, (x.size, 1))
    shifted = lax.floor(_multiply_by_matrix(column, scalar_like(x, 1 / _DIGIT_WEIGHTS[None])))
    digits = shifted - lax.floor(shifted * (1 / _BASE)) * _BASE
    turns = _compute_turns_per_digit()
    heads, tails = (lax.reshape(_multiply_by_matrix(digits, row[:, None]), x.shape) for row in turns)
    sign = x / (magnitude + 2.0**-14)  # exactly 1 or -1 wherever a higher digit is not 0
    low = x - sign * (lax.floor(magnitude * (1 / _BASE)) * _BASE)
    return low, sign * ((_get_fractional_part(heads) + tails) * (2 * math.pi))


def _approximate_sin(x: Array) -> Array:
    """Return sin(x) for |x| <= π / 2."""
    return evaluate_odd_fit(math.sin, x, 2.5, 8 if is_float64(x) else 4)


def _negate_if_odd(x: Array, count: Array) -> Array:
    """Return x * (-1) ** count, for an integral `count`."""
    return x * (1 - 4 * _get_fractional_part(count * 0.5))


def _compute_reduced_sin(x: Array, phase: float) -> Array:
    """Return sin(x + π * phase) in float32. Cody-Waite reduction by π keeps the precision near the zeros."""
    low, high = (x, scalar_like(x, 0)) if is_float_in_range(x, -_BASE, _BASE) else _reduce_large_angle(x)
    count = lax.floor((low + high) * (1 / math.pi) + (phase + 0.5))
    multiple = count - phase
    first, *others = _split_constant(_PI, 2.0**-10, 2.0**-22)
    may_use_float16 = get_target().quirks.may_compute_in_float16
    if may_use_float16:  # where only the product of two integers is exact
        low, first = low - count * 3, first - 3
        low = low + phase * 3 if phase else low
    angle = (low - multiple * first) + high
    for term in others:
        angle = angle - multiple * term
    # In float16 `count` may be off by a few, which leaves `angle` outside the interval of the polynomial.
    return _negate_if_odd(emit_op("Sin", angle) if may_use_float16 else _approximate_sin(angle), count)


def _has_accurate_kernels(x: Array) -> bool:
    return not (get_target().quirks.sin_cos_are_inaccurate or is_approximated(x))


@lowering("sin", "cos", when=is_float)
def lower_sin_cos(x: Value, *, accuracy: object) -> Array:
    op, phase = ("Sin", 0.0) if get_primitive().name == "sin" else ("Cos", 0.5)
    kernel = functools.partial(emit_op, op)
    reduced = functools.partial(_compute_reduced_sin, phase=phase)
    has_kernel = get_target().is_legal("Sin", x.dtype)
    if _has_accurate_kernels(x) or (has_kernel and is_float_in_range(x, -_MAX_KERNEL_ANGLE, _MAX_KERNEL_ANGLE)):
        return kernel(x)
    # A branch would make a TF.js model asynchronous.
    if not has_kernel or (is_static(x.shape) and x.size <= _MAX_BRANCHLESS_SIZE):
        return reduced(x)
    excess = lax.reduce_sum(lax.floor(lax.abs(x) * (1 / _MAX_KERNEL_ANGLE)), range(x.ndim))
    return lax.cond(excess < 1, kernel, reduced, x)


@lowering("tan", when=is_float)
def lower_tan(x: Value, *, accuracy: object) -> Array:
    if _has_accurate_kernels(x):
        return lax.div(lax.sin(x), lax.cos(x))
    return lax.div(_compute_reduced_sin(x, 0.0), _compute_reduced_sin(x, 0.5))


def compute_reduced_sin_cos_pi(x: Array) -> tuple[Array, Array]:
    """Return sin(πx) and cos(πx), up to a common factor (-1) ** round(x). Their zeros are exact."""
    offset = x - round_to_nearest_even(x)
    return _approximate_sin(offset * math.pi), _approximate_sin((0.5 - lax.abs(offset)) * math.pi)


@decomposition("sinpi")
@compute_in_float32
def decompose_sinpi(x: Value) -> Array:
    sine, _ = compute_reduced_sin_cos_pi(x)
    return where(sine == 0, lax.sign(x) * lax.abs(sine), _negate_if_odd(sine, round_to_nearest_even(x)))


@decomposition("cospi")
@compute_in_float32
def decompose_cospi(x: Value) -> Array:
    _, cosine = compute_reduced_sin_cos_pi(x)
    return where(cosine == 0, cosine, _negate_if_odd(cosine, round_to_nearest_even(x)))


@decomposition("tanpi")
@compute_in_float32
def decompose_tanpi(x: Value) -> Array:
    return lax.sinpi(x) / lax.cospi(x)
