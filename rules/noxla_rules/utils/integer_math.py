"""Exact arithmetic on int32 and int64, built from the kernels that every target has.

FloorMod is exact everywhere. FloorDiv rounds to float32 on some targets.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import DTypeLike

from noxla_rules.context import get_target
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.value import Array, Value, get_range, is_in_range, scalar_like, try_get_constant

# Every integer up to this magnitude is exact in float32.
_MAX_EXACT_FLOAT32_INTEGER = (1 << 24) - 1


def get_bit_width(dtype: DTypeLike) -> int:
    return int(jnp.iinfo(dtype).bits)


def get_powers_of_two(dtype: np.dtype) -> np.ndarray:
    """Return 1 << k in `dtype` for each bit position k. The last is negative if `dtype` is signed."""
    return np.left_shift(np.ones((), dtype), np.arange(get_bit_width(dtype), dtype=dtype))


def _narrow_bounds(x: Value, low: int, high: int) -> Value:
    x.bounds = max(low, get_range(x)[0]), min(high, get_range(x)[1])
    return x


def is_negative_integer(x: Array) -> Value:
    return lax.lt(x, scalar_like(x, 0))


def floor_mod(x: Array, y: Array) -> Array:
    """Return Python's `x % y`, where `y` is neither 0 nor -1."""
    low, high = _get_divisor_range(y)
    if is_in_range(x, 0, low - 1) and x.shape == lax.broadcast_shapes(x.shape, y.shape):
        return x
    return _narrow_bounds(emit_op("FloorMod", x, y), min(low + 1, 0), max(high - 1, 0))


def floor_div(x: Array, y: Array) -> Value:
    """Return Python's `x // y`, where `y` is positive, and either `x` is not negative or `y` is a power of two."""
    quotient = emit_op("FloorDiv", x, y) if _is_floor_div_exact(x) else exact_div(lax.sub(x, floor_mod(x, y)), y)
    corners = [a // max(b, 1) for a in get_range(x) for b in _get_divisor_range(y)]
    return _narrow_bounds(quotient, min(corners), max(corners))


def exact_div(x: Array, y: Array) -> Value:
    """Return `x / y`, where `x` is a multiple of `y`, which is neither 0 nor -1."""
    estimate = emit_op("FloorDiv", x, y)
    divisor = try_get_constant(y)
    # A multiple of 128 has no more significant bits than a float32.
    is_quotient_exact = divisor is not None and ((divisor >= 128) & (divisor & (divisor - 1) == 0)).all()
    if is_quotient_exact or _is_floor_div_exact(x):
        return estimate
    # The residual is small or equal to the divisor, so its quotient is exact.
    return lax.add(estimate, emit_op("FloorDiv", lax.sub(x, lax.mul(estimate, y)), y))


def _is_floor_div_exact(x: Array) -> bool:
    return (
        not get_target().quirks.floor_div_rounds_to_float32
        or get_bit_width(x.dtype) == 64
        or is_in_range(x, -_MAX_EXACT_FLOAT32_INTEGER, _MAX_EXACT_FLOAT32_INTEGER)
    )


def _get_divisor_range(y: Array) -> tuple[int, int]:
    return (int(y.min()), int(y.max())) if isinstance(y, np.ndarray) else get_range(y)
