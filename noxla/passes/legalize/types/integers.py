"""Integers of under 32 bits, stored by value in int32, and uint32 and uint64, stored bitwise in the signed dtype."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla.passes.legalize.types.utils import get_op_kind, make_dtype_error
from noxla_rules.context import get_target
from noxla_rules.ops.core import broadcast_select
from noxla_rules.ops.traits import OpKind
from noxla_rules.utils.integer_math import get_bit_width
from noxla_rules.value import Array, Node, Value, get_dtype_range, get_range, is_in_range, scalar_like


def _wrap_to_bits(x: Array, bits: int, signed: bool) -> Array:
    """Return the low `bits` bits of `x`, sign-extended or zero-extended."""
    low = -(1 << (bits - 1)) if signed else 0
    high = low + (1 << bits) - 1
    if bits >= get_bit_width(x.dtype) or is_in_range(x, low, high):
        return x
    if not signed:
        return lax.bitwise_and(x, scalar_like(x, high))
    return lax.add(_wrap_to_bits(lax.sub(x, scalar_like(x, low)), bits, signed=False), scalar_like(x, low))


def _wrap_to_dtype(x: Array, dtype: np.dtype) -> Array:
    return _wrap_to_bits(x, get_bit_width(dtype), signed=get_dtype_range(dtype)[0] < 0)


def may_use_sign_bit(x: Array, dtype: np.dtype) -> bool:
    """Return whether `dtype` is unsigned and its stored value `x` may have the sign bit set."""
    return bool(jnp.issubdtype(dtype, jnp.unsignedinteger)) and get_range(x)[0] < 0


def _flip_sign_bit(x: Array) -> Array:
    """Map unsigned order to signed order, or back."""
    return lax.add(x, scalar_like(x, get_dtype_range(x.dtype)[0]))


def emulate_op(node: Node, operands: Sequence[Value], dtype: np.dtype) -> Sequence[Array]:
    """Apply `node` to `operands`, whose data operands store the integer `dtype`."""
    data = [new for new, old in zip(operands, node.inputs) if old.dtype == dtype]
    kind, is_unsigned, bits = get_op_kind(node), any(may_use_sign_bit(x, dtype) for x in data), get_bit_width(dtype)
    results: Sequence[Array]
    if kind is OpKind.COMPARISON and is_unsigned and node.op not in ("eq", "ne"):
        results = node.bind(*(_flip_sign_bit(x) if old.dtype == dtype else x for x, old in zip(operands, node.inputs)))
        return [_flip_sign_bit(y) if old.dtype == dtype else y for y, old in zip(results, node.outputs)]
    if kind in (OpKind.DATA_MOVEMENT, OpKind.COMPARISON):
        return node.bind(*operands)
    if node.op in ("shift_right_logical", "shift_right_arithmetic"):
        # The op decides whether zeros or the top bit are shifted in, whatever the signedness of `dtype`.
        results = node.bind(_wrap_to_bits(operands[0], bits, signed=node.op == "shift_right_arithmetic"), operands[1])
    elif node.op in ("clz", "population_count"):
        (count,) = node.bind(_wrap_to_bits(data[0], bits, signed=False))
        results = [lax.sub(count, scalar_like(count, get_bit_width(count.dtype) - bits)) if node.op == "clz" else count]
    elif kind is not None or node.op == "shift_left" or not is_unsigned:
        results = node.bind(*operands)
    elif node.op in ("div", "rem"):
        results = [_divide_unsigned(*operands)[node.op == "rem"]]
    elif node.op == "sign":
        results = [lax.convert_element_type(lax.ne(data[0], scalar_like(data[0], 0)), data[0].dtype)]
    else:
        raise make_dtype_error(node, dtype)
    return [_wrap_to_dtype(y, dtype) if old.dtype == dtype else y for y, old in zip(results, node.outputs)]


def _divide_unsigned(x: Array, y: Array) -> tuple[Array, Array]:
    """Return the quotient and the remainder. Signed division of `x >> 1` gives a quotient that is at most 1 too small.

    See Warren, Hacker's Delight, section 9-3.
    """
    zero, one = scalar_like(x, 0), scalar_like(x, 1)
    is_positive, may_be_nonpositive = lax.gt(y, zero), get_range(y)[0] <= 0
    half = lax.div(lax.shift_right_logical(x, one), lax.max(y, one))
    quotient = lax.add(half, half)
    if may_be_nonpositive:
        quotient = broadcast_select(quotient, zero, is_positive)
    is_too_small = lax.ge(_flip_sign_bit(lax.sub(x, lax.mul(quotient, y))), _flip_sign_bit(y))
    quotient = lax.add(quotient, lax.convert_element_type(is_too_small, x.dtype))
    remainder = lax.sub(x, lax.mul(quotient, y))
    if may_be_nonpositive:
        quotient = broadcast_select(scalar_like(x, -1), quotient, lax.eq(y, zero))
    return quotient, remainder


def convert_to_integer(x: Array, old_dtype: np.dtype, new_dtype: np.dtype, storage_dtype: np.dtype) -> Array:
    """Convert booleans or integers of `old_dtype` to `new_dtype`."""
    y = lax.convert_element_type(x, storage_dtype)
    return _wrap_to_dtype(_wrap_to_dtype(y, old_dtype) if may_use_sign_bit(x, old_dtype) else y, new_dtype)


def convert_to_float(x: Array, old_dtype: np.dtype, storage_dtype: np.dtype) -> Array:
    """Convert booleans or integers of `old_dtype`, rounding once."""
    if not may_use_sign_bit(x, old_dtype):
        return lax.convert_element_type(x, storage_dtype)
    half_bits, one = get_bit_width(x.dtype) // 2, scalar_like(x, 1)
    if half_bits <= jnp.finfo(storage_dtype).nmant and not get_target().quirks.may_compute_in_float16:
        # Both halves convert exactly.
        high = lax.convert_element_type(lax.shift_right_logical(x, scalar_like(x, half_bits)), storage_dtype)
        low = lax.convert_element_type(_wrap_to_bits(x, half_bits, signed=False), storage_dtype)
        return lax.add(lax.mul(high, scalar_like(high, 2.0**half_bits)), low)
    # The bit that the shift drops is kept as a sticky bit, so that it still breaks ties.
    half = lax.bitwise_or(lax.shift_right_logical(x, one), lax.bitwise_and(x, one))
    half = lax.convert_element_type(half, storage_dtype)
    return broadcast_select(
        lax.add(half, half), lax.convert_element_type(x, storage_dtype), lax.lt(x, scalar_like(x, 0))
    )


def convert_from_float(x: Array, new_dtype: np.dtype, storage_dtype: np.dtype) -> Array:
    """Truncate `x`, saturating at the range of `new_dtype`. NaN becomes 0."""
    low, high = get_dtype_range(new_dtype)
    y = lax.convert_element_type(x, storage_dtype)
    if get_bit_width(new_dtype) < get_bit_width(storage_dtype):
        return lax.min(lax.max(y, scalar_like(y, low)), scalar_like(y, high))
    if low < 0:
        return y
    sign_bit_value = scalar_like(x, 2.0 ** (get_bit_width(new_dtype) - 1))
    if get_target().quirks.may_compute_in_float16:
        # `sign_bit_value` is infinite in float16. For x >= sign_bit_value, x / 2 is odd only if it saturates.
        half = lax.convert_element_type(lax.mul(x, scalar_like(x, 0.5)), storage_dtype)
        upper = lax.add(lax.add(half, half), lax.bitwise_and(half, scalar_like(half, 1)))
    else:
        upper = _flip_sign_bit(lax.convert_element_type(lax.sub(x, sign_bit_value), storage_dtype))
    return broadcast_select(upper, lax.max(y, scalar_like(y, 0)), lax.ge(x, sign_bit_value))
