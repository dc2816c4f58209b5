"""The bits of integers as floats, for targets that have no bitwise ops. Every step is exact and vectorized.

A column of integers `[n, 1]` has three other representations, all float32:

- limbs `[n, bits / 16]`: its 16-bit digits (8-bit where float16 may hold them), least significant first.
  The last may be negative.
- planes `[n, bits]`: its bits, as 0 and 1.
- an accumulator `[n, 3]`, for int32 only: (low limb, high limb, low limb / 2**16). Up to 64 of these can be
  added without normalization, since the floor of the third column is the carry.

The matrices are too small for any converter to quantize, and float16 holds their entries.
"""

import math

import numpy as np
from jax import lax

from noxla_rules.context import get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.casts import emit_cast
from noxla_rules.utils.integer_math import exact_div, floor_mod, get_bit_width
from noxla_rules.value import Array, get_range, scalar_like

_MAX_LIMB_BITS = 16
_LIMBS_TO_ACCUMULATOR = np.array([[1, 0, 2.0**-_MAX_LIMB_BITS], [0, 1, 0]])
_ACCUMULATOR_TO_LIMBS = np.array([[1, 0], [0, 1], [0, 1]])


def _apply_linear(x: Array, matrix: np.ndarray, bias: np.ndarray | None = None) -> Array:
    bias = np.zeros(matrix.shape[1]) if bias is None else bias
    return core.linear(x, matrix.astype(np.float32), bias.astype(np.float32), activation=None)


def _compute_limb_weights(bit_positions: np.ndarray, limb_count: int) -> np.ndarray:
    """Return the weight of each of `bit_positions` in each of `limb_count` limbs."""
    limb_bits = _get_limb_bits()
    return (bit_positions[:, None] // limb_bits == np.arange(limb_count)) * 2.0 ** (bit_positions[:, None] % limb_bits)


def _get_limb_bits() -> int:
    """Return the limb width. float16 holds 8 bits and the 1/2 that `_extract_bits` adds. Accumulators need 16 bits."""
    return 8 if get_target().quirks.may_compute_in_float16 else _MAX_LIMB_BITS


def split_into_limbs(column: Array, bit_count: int | None = None) -> Array:
    """Return the limbs that hold the lowest `bit_count` bits, by default all."""
    limb_bits = _get_limb_bits()
    limb_values: list[Array] = []
    base = scalar_like(column, 1 << limb_bits)
    for start in range(0, bit_count or get_bit_width(column.dtype), limb_bits):
        if start:
            column = exact_div(lax.sub(column, limb_values[-1]), base)
        limb_values.append(column if start + limb_bits == get_bit_width(column.dtype) else floor_mod(column, base))
    return lax.convert_element_type(lax.concatenate(limb_values, 1), np.float32)


def _extract_bits(x: Array, to_limbs: np.ndarray, bit_positions: np.ndarray) -> Array:
    """Return planes. Bit k of a limb is 1 if (limb + 1/2) / 2**(k + 1) rounds up."""
    limb_bits = _get_limb_bits()
    scales = 2.0 ** -(bit_positions % limb_bits + 1)
    scaled = _apply_linear(x, to_limbs[:, bit_positions // limb_bits] * scales, scales / 2)
    return lax.sub(emit_op("Round", scaled), lax.floor(scaled))


def convert_to_planes(x: Array, bit_count: int | None = None) -> Array:
    """Return the lowest `bit_count` planes of `x` along a new last axis, by default all that can be nonzero."""
    if bit_count is None:
        low, high = get_range(x)
        bit_count = max(high.bit_length(), 1) if low >= 0 else get_bit_width(x.dtype)
    limb_values = split_into_limbs(lax.reshape(x, (math.prod(x.shape), 1)), bit_count)
    planes = _extract_bits(limb_values, np.eye(limb_values.shape[1]), np.arange(bit_count))
    return lax.reshape(planes, (*x.shape, bit_count))


def convert_from_planes(planes: Array, dtype: np.dtype) -> Array:
    """Return the integers of `dtype` that have the bits `planes`. This inverts `convert_to_planes`."""
    *shape, bit_count = planes.shape
    limb_bits = _get_limb_bits()
    limb_count = -(-bit_count // limb_bits)
    weights = _compute_limb_weights(np.arange(bit_count), limb_count)
    limb_values = _apply_linear(lax.reshape(planes, (math.prod(shape), bit_count)), weights)
    return lax.reshape(_combine_limbs(limb_values, [1 << limb_bits * limb for limb in range(limb_count)], dtype), shape)


def _combine_limbs(limb_values: Array, weights: list[int], dtype: np.dtype) -> Array:
    return lax.reduce_sum(lax.mul(emit_cast(limb_values, dtype), np.array([weights], dtype)), [1])


def xor_planes(x: Array, y: Array) -> Array:
    return core.squared_difference(x, y)


def create_accumulator(limb_values: Array) -> Array:
    return _apply_linear(limb_values, _LIMBS_TO_ACCUMULATOR)


def unpack_accumulator(accumulator: Array, bit_positions: np.ndarray) -> Array:
    """Return the planes of `accumulator` at `bit_positions`."""
    return _extract_bits(lax.floor(accumulator), _ACCUMULATOR_TO_LIMBS, bit_positions)


def pack_accumulator(planes: Array, bit_positions: np.ndarray, addend: int = 0) -> Array:
    """Invert `unpack_accumulator`, and add the small integer `addend`."""
    weights = _compute_limb_weights(bit_positions, 2) @ _LIMBS_TO_ACCUMULATOR
    return _apply_linear(planes, weights, addend * _LIMBS_TO_ACCUMULATOR[0])


def convert_accumulator_to_int32(accumulator: Array) -> Array:
    return _combine_limbs(accumulator, [1, 1 << _MAX_LIMB_BITS, 0], np.dtype(np.int32))
