"""Bitwise ops on int32 and int64. TFLite has only xor and an arithmetic shift, and TF.js has none."""

import itertools
from collections.abc import Sequence

import numpy as np
from jax import lax

from noxla_rules.context import get_primitive, get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.casts import emit_cast
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils import bit_planes
from noxla_rules.utils.float_math import broadcast_to_result, where
from noxla_rules.utils.integer_math import floor_div, floor_mod, get_bit_width, get_powers_of_two, is_negative_integer
from noxla_rules.value import Array, Value, get_range, get_splat_value, is_bool, is_in_range, is_integer, scalar_like

_TF_OPS = {"and": "BitwiseAnd", "or": "BitwiseOr", "xor": "BitwiseXor"}
# A constant mask with more transitions than this between 0 and 1 bits is lowered like a variable operand.
_MAX_MASK_EDGES = 4


@lowering("not", when=is_integer)
def lower_not(x: Value) -> Array:
    return lax.sub(scalar_like(x, -1), x)


def _infer_possible_bits(x: Array) -> int:
    """Return a mask of the bits that may be set in `x`, negative if the sign bit is among them."""
    if (value := get_splat_value(x)) is not None:
        return int(value)
    low, high = get_range(x)
    mask = (1 << high.bit_length()) - 1 if low >= 0 else -1
    if isinstance(x, Value) and x.op == "Mul" and (operand := get_splat_value(x.inputs[1])) is not None:
        factor = int(operand)
        mask &= -(factor & -factor)
    return mask


@lowering(*_TF_OPS, when=is_integer)
def lower_bitwise_binary(x: Value, y: Value) -> Array:
    op = get_primitive().name
    if get_target().is_preferred(_TF_OPS[op], x.dtype):
        return emit_op(_TF_OPS[op], x, y)
    if not _infer_possible_bits(x) & _infer_possible_bits(y):
        return broadcast_to_result(scalar_like(x, 0)) if op == "and" else lax.add(x, y)
    if op == "and":
        return broadcast_to_result(_emulate_and(x, y))
    conjunction = lax.bitwise_and(x, y)
    return lax.add(lax.sub(x, conjunction), y if op == "or" else lax.sub(y, conjunction))


def _emulate_and(x: Array, y: Array) -> Array:
    for value, mask in ((x, y), (y, x)):
        constant = get_splat_value(mask)
        if constant is not None and (result := _apply_constant_mask(value, int(constant))) is not None:
            return result
    if is_in_range(x, 0, 1) or is_in_range(y, 0, 1):
        return lax.mul(floor_mod(x, scalar_like(x, 2)), floor_mod(y, scalar_like(y, 2)))
    possible_bits = _infer_possible_bits(x) & _infer_possible_bits(y)
    if not get_target().is_preferred("BitwiseXor", x.dtype):
        bit_count = possible_bits.bit_length() if possible_bits >= 0 else get_bit_width(x.dtype)
        a, b = (bit_planes.convert_to_planes(operand, bit_count) for operand in (x, y))
        return bit_planes.convert_from_planes(a * b, x.dtype)
    # x + y = (x ^ y) + 2 * (x & y). Halving the operands first keeps the top bit from being lost.
    one = scalar_like(x, 1)
    if 0 <= possible_bits < 1 << (get_bit_width(x.dtype) - 2):
        return lax.shift_right_arithmetic(lax.sub(lax.add(x, y), lax.bitwise_xor(x, y)), one)
    a, b = lax.shift_right_arithmetic(x, one), lax.shift_right_arithmetic(y, one)
    return lax.add(lax.sub(lax.add(a, b), lax.bitwise_xor(a, b)), floor_mod(lax.mul(x, y), scalar_like(x, 2)))


def _apply_constant_mask(x: Array, mask: int) -> Array | None:
    """Return `x & mask`, or None if `mask` has too many edges. The bits from i up to j are x % 2**j - x % 2**i."""
    bit_count = get_bit_width(x.dtype)
    unsigned = mask % (1 << bit_count)
    edges = [position for position in range(bit_count, 0, -1) if (unsigned >> (position - 1)) & 3 in (1, 2)]
    if len(edges) > _MAX_MASK_EDGES:
        return None
    result = _extract_low_bits(x, edges[0])
    for position, combine in zip(edges[1:], itertools.cycle([lax.sub, lax.add])):
        result = combine(result, _extract_low_bits(x, position))
    return result


def _extract_low_bits(x: Array, count: int) -> Array:
    bit_count = get_bit_width(x.dtype)
    if count < bit_count - 1:
        return floor_mod(x, scalar_like(x, 1 << count))
    if count == bit_count or get_range(x)[0] >= 0:
        return x
    return where(is_negative_integer(x), lax.sub(x, scalar_like(x, 1 << count)), x)


@lowering("reduce_and", "reduce_or", "reduce_xor", when=is_integer)
def lower_bitwise_reduction(x: Value, *, axes: Sequence[int], out_sharding: object = None) -> Array:
    planes = emit_cast(bit_planes.convert_to_planes(x), np.int32)
    if get_primitive().name == "reduce_xor":
        reduced = floor_mod(lax.reduce_sum(planes, axes), np.array(2, np.int32))
    else:
        reduced = lax.reduce_min(planes, axes) if get_primitive().name == "reduce_and" else lax.reduce_max(planes, axes)
    return bit_planes.convert_from_planes(emit_cast(reduced, np.float32), x.dtype)


@decomposition("reduce_xor", when=is_bool)
def decompose_bool_reduce_xor(x: Value, *, axes: Sequence[int], out_sharding: object = None) -> Array:
    count = lax.reduce_sum(lax.convert_element_type(x, np.int32), axes)
    return lax.eq(lax.bitwise_and(count, np.int32(1)), np.int32(1))


@lowering("population_count")
def lower_population_count(x: Value) -> Array:
    return emit_cast(lax.reduce_sum(bit_planes.convert_to_planes(x), [x.ndim]), x.dtype)


@lowering("clz")
def lower_clz(x: Value) -> Array:
    planes = bit_planes.convert_to_planes(x)
    lengths = np.arange(1, planes.shape[-1] + 1, dtype=np.float32).reshape(*[1] * x.ndim, -1)
    length = lax.reduce_max(emit_cast(lax.mul(planes, lengths), x.dtype), [x.ndim])
    return lax.sub(scalar_like(x, get_bit_width(x.dtype)), length)


def _clamp_shift_amount(amount: Array, max_amount: int) -> Array:
    """Clamp `amount` to `max_amount`. Shift amounts are unsigned, so a negative one exceeds the limit."""
    if get_range(amount)[0] < 0:
        amount = where(is_negative_integer(amount), max_amount, amount)
    return amount if is_in_range(amount, 0, max_amount) else lax.min(amount, scalar_like(amount, max_amount))


def _look_up_by_shift(table: np.ndarray, amount: Array) -> Array:
    """Return table[amount], with the last entry for every larger `amount`."""
    indices = lax.convert_element_type(_clamp_shift_amount(amount, len(table) - 1), np.int32)
    return core.take(table, indices, axis=0)


@lowering("shift_left")
def lower_shift_left(x: Value, amount: Value) -> Array:
    return lax.mul(x, _look_up_by_shift(np.append(get_powers_of_two(x.dtype), scalar_like(x, 0)), amount))


@lowering("shift_right_arithmetic")
def lower_shift_right_arithmetic(x: Value, amount: Value) -> Array:
    sign_position = get_bit_width(x.dtype) - 1
    if get_target().is_preferred("RightShift", x.dtype):
        return emit_op("RightShift", x, _clamp_shift_amount(amount, sign_position))
    shifted = floor_div(x, _look_up_by_shift(get_powers_of_two(x.dtype)[:-1], amount))
    if is_in_range(amount, 0, sign_position - 1):
        return shifted
    # The last power of two is negative in a signed dtype.
    sign = lax.neg(lax.convert_element_type(is_negative_integer(x), x.dtype))
    return where(lax.eq(_clamp_shift_amount(amount, sign_position), scalar_like(x, sign_position)), sign, shifted)


@lowering("shift_right_logical")
def lower_shift_right_logical(x: Value, amount: Value) -> Array:
    shifted = lax.shift_right_arithmetic(x, amount)
    if get_range(x)[0] >= 0:
        return shifted
    bit_count = get_bit_width(x.dtype)
    if is_in_range(amount, 2, bit_count - 1):
        return floor_mod(shifted, _look_up_by_shift(np.roll(get_powers_of_two(x.dtype)[::-1], 1), amount))
    # Adding 2 ** (bit_count - amount) clears the bits that sign extension set.
    corrections = np.concatenate([[scalar_like(x, 0)], get_powers_of_two(x.dtype)[::-1]])
    sign_bit = lax.convert_element_type(is_negative_integer(x), x.dtype)
    return lax.add(shifted, lax.mul(sign_bit, _look_up_by_shift(corrections, amount)))
