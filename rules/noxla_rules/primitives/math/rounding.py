"""Signs, rounding to integers, remainders and the total order of floats."""

import numpy as np
from jax import lax

from noxla_rules.context import compute_in_float32, get_target
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils.float_math import clip, copy_sign, is_nan, where
from noxla_rules.value import Array, Value, is_complex, is_float, scalar_like


@lowering("sign", when=is_float)
def lower_sign(x: Value) -> Array:
    if get_target().is_preferred("ReluN1To1"):
        # floor(x) + ceil(x) has the sign of x, and a magnitude of at least 1 unless x is 0.
        return emit_op("ReluN1To1", lax.add(lax.floor(x), lax.ceil(x)))
    return where(x > 0, 1.0, where(x < 0, -1.0, x))


@lowering("round")
def lower_round(x: Value, *, rounding_method: lax.RoundingMethod) -> Array:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return emit_op("Round", x)
    if get_target().quirks.may_compute_in_float16:  # where the sum below would itself be rounded
        clamped = emit_op("Minimum", lax.abs(x), scalar_like(x, 2.0**23))  # larger floats are integers
        return (lax.floor(lax.abs(x)) + lax.floor((clamped - lax.floor(clamped)) * 2)) * clip(x * 2, -1, 1)
    # Adding exactly 0.5 would round the largest float below 0.5 up to 1.
    almost_half = np.nextafter(scalar_like(x, 0.5), scalar_like(x, 0))
    return lax.floor(lax.abs(x) + almost_half) * clip(x * 2, -1, 1)


@lowering("is_finite")
def lower_is_finite(x: Value) -> Array:
    if get_target().quirks.may_compute_in_float16:  # where the largest float32 is infinite too
        return lax.lt(lax.abs(x), scalar_like(x, np.inf))
    return lax.le(lax.abs(x), np.finfo(x.dtype).max)


@lowering("rem", when=is_float)
def lower_rem(x: Value, y: Value) -> Array:
    # On magnitudes the kernel is C's fmod, which is exact, unlike x - y * floor(x / y).
    return copy_sign(emit_op("FloorMod", lax.abs(x), lax.abs(y)), x)


def _compute_tiebreak_key(x: Array) -> Array:
    """Return a key that orders what `<` leaves unordered: -NaN, -0, +0, NaN."""
    return copy_sign(where(is_nan(x), 2.0, scalar_like(x, 1)), x)


@decomposition("lt_to")
@compute_in_float32
def decompose_lt_to(x: Value, y: Value) -> Array:
    if not is_float(x):
        return lax.lt(x, y)
    return lax.lt(x, y) | (~lax.lt(y, x) & lax.lt(_compute_tiebreak_key(x), _compute_tiebreak_key(y)))


@decomposition("le_to")
def decompose_le_to(x: Value, y: Value) -> Array:
    return ~lax.lt_to_p.bind(y, x) if is_float(x) else lax.le(x, y)


@decomposition("eq_to")
def decompose_eq_to(x: Value, y: Value) -> Array:
    if is_complex(x):
        return lax.eq_to_p.bind(lax.real(x), lax.real(y)) & lax.eq_to_p.bind(lax.imag(x), lax.imag(y))
    return lax.le_to_p.bind(x, y) & lax.le_to_p.bind(y, x) if is_float(x) else lax.eq(x, y)
