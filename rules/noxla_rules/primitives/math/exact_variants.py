"""Corrections that give float32 functions JAX's exact values and bounds, where an error of 1 ULP changes a decision.

Each takes the fast result `y`, then the operands. It returns a corrected result, or `y` where it does not apply.
"""

import math
from collections.abc import Callable

import numpy as np
from jax import lax

from noxla_rules.context import get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.registry import lowering
from noxla_rules.utils.float_math import is_approximated, round_to_nearest_even, where
from noxla_rules.value import Array, Value, get_splat_value, scalar_like

# The identity. No rewrite folds a later scale or shift into the op that computes its operand.
fusion_barrier = core.define_op("fusion_barrier", lambda x: x.shape)
# x ** exponent by the Pow kernel, instead of exp(exponent * log(x)).
power_kernel = core.define_op("power_kernel", lambda x, *, exponent: x.shape)

# ln(2) as a sum whose first term has 9 significant bits, and so has an exact product with any exponent.
_LN2_HEAD = 355 / 512
_LN2_TAIL = math.log(2) - _LN2_HEAD
# From this magnitude on, XLA's tanh is exactly 1.
_TANH_SATURATION = 7.99881172180175781


@lowering("fusion_barrier")
def lower_fusion_barrier(x: Value) -> Array:
    return x


@lowering("power_kernel")
def lower_power_kernel(x: Value, *, exponent: float) -> Array:
    return emit_op("Pow", x, scalar_like(x, exponent))


def _clamp(y: Array, low: float, high: float) -> Array:
    return lax.clamp(scalar_like(y, low), y, scalar_like(y, high))


def _correct_sqrt(y: Array, x: Array) -> Array:
    """Round the root correctly, by a Newton step whose residual x - y * y is exact. XNNPACK's sqrt(49) exceeds 7."""
    if not is_approximated(y):
        return y
    # Veltkamp's split of y into two halves of 12 bits, scaled by 2 ** -12 to stay within float16's range.
    scaled = y * 2.0**-12
    shifted = y + scaled
    head = (shifted - (shifted - scaled)) * 2.0**12
    tail = y - head
    step = (x - lax.square(head) - (head + head) * tail - lax.square(tail)) / (y + y)
    # The step is NaN at 0 and infinity, and too large where the residual underflows or the arithmetic is float16.
    return where(lax.abs(step) * 2.0**10 < y * 2.0**-10, y + step, y)


def _correct_rsqrt(y: Array, x: Array) -> Array:
    return lax.div(scalar_like(y, 1), _correct_sqrt(lax.sqrt(x), x)) if is_approximated(y) else y


def _correct_abs(y: Array, x: Array) -> Array:
    return _correct_sqrt(y, lax.square(lax.real(x)) + lax.square(lax.imag(x))) if x.dtype.kind == "c" else y


def _correct_pow(y: Array, x: Array, exponent: Array) -> Array:
    value = get_splat_value(exponent)
    if "Pow" not in get_target().costs.slow_ops or value is None or x.shape != y.shape or not float(value) % 1 > 0:
        return y
    return power_kernel(x, exponent=float(value))


def _correct_log(y: Array, x: Array) -> Array:
    """Add the exponent's term last, as XLA does, so that log10(1000) is 3."""
    if not is_approximated(y):
        return y
    exponent = round_to_nearest_even(y * (1 / math.log(2)))
    corrected = (lax.log(x / lax.exp2(exponent)) + exponent * _LN2_TAIL) + exponent * _LN2_HEAD
    return where(lax.abs(corrected - y) < 2.0**-10, corrected, y)


def _correct_sin_cos(y: Array, cofunction: Array) -> Array:
    """Near 1 and -1, replace a sine or cosine by the series of sqrt(1 - cofunction ** 2), which never exceeds 1."""
    square = lax.square(cofunction)
    magnitude = 1 - square * (square * 0.125 + 0.5)
    return where(square < 2.0**-10, round_to_nearest_even(y) * magnitude, y)


def _correct_tanh(y: Array, x: Array) -> Array:
    return where(lax.abs(x) >= _TANH_SATURATION, round_to_nearest_even(y), _clamp(y, -1, 1))


def _correct_expm1(y: Array, x: Array) -> Array:
    return where(x < -1, lax.exp(x) - 1, y)


def _correct_angle(y: Array, is_multiple: Array, limit: float) -> Array:
    """Round `y` to a multiple of π/4 where `is_multiple` says that it is one, and clamp its magnitude to `limit`."""
    multiple = round_to_nearest_even(y * (4 / math.pi)) * np.float32(math.pi / 4)
    return where(is_multiple, multiple, _clamp(y, -limit, limit))


CORRECTIONS: dict[str, Callable[..., Array]] = {
    "sqrt": _correct_sqrt,
    "rsqrt": _correct_rsqrt,
    "abs": _correct_abs,
    "pow": _correct_pow,
    "log": _correct_log,
    "sin": lambda y, x: _correct_sin_cos(y, lax.cos(x)),
    "cos": lambda y, x: _correct_sin_cos(y, lax.sin(x)),
    "tanh": _correct_tanh,
    "expm1": _correct_expm1,
    "asin": lambda y, x: _correct_angle(y, x == round_to_nearest_even(x), math.pi / 2),
    "acos": lambda y, x: _correct_angle(y, x == round_to_nearest_even(x), math.pi),
    "atan": lambda y, x: _correct_angle(y, lax.abs(x) == 1, math.pi / 2),
    "atan2": lambda y, a, b: _correct_angle(y, lax.eq(lax.abs(a), lax.abs(b)), math.pi),
}
