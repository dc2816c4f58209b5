"""Stable sorting, by a top-k of every element for each key, and the comparisons that follow the same order."""

import numpy as np
from jax import lax
from jax.core import ShapedArray

from noxla_rules.ops import core
from noxla_rules.primitives.indexing.take import take_in_rows
from noxla_rules.primitives.top_k import can_bitcast_to_int32, emit_top_k, flatten_to_rows, unflatten_rows
from noxla_rules.registry import decomposition, inline, lowering
from noxla_rules.utils.float_math import is_nan
from noxla_rules.value import (
    Array,
    Replacement,
    Value,
    get_splat_value,
    is_bool,
    is_complex,
    is_float,
    is_integer,
    try_get_constant,
)

# The bit pattern of infinity, plus 1.
_MIN_NAN_BITS = np.int32(0x7F800001)

# Returns the int32 indices that put each row of a matrix in ascending order, stably and with NaN last.
_argsort_p = core.CoreOp("argsort")
_argsort_p.def_abstract_eval(lambda rows: ShapedArray(rows.shape, np.dtype(np.int32)))


@decomposition("sort")
def decompose_sort(*operands: Value, dimension: int, is_stable: bool, num_keys: int) -> list[Array]:
    if operands[0].shape[dimension] == 1:
        return list(operands)
    keys = [part for x in operands[:num_keys] for part in ((lax.real(x), lax.imag(x)) if is_complex(x) else (x,))]
    # Sort from the last key to the first. Each pass is stable, so it keeps the previous order among equal keys.
    order = _argsort_rows(flatten_to_rows(keys[-1], dimension))
    for key in reversed(keys[:-1]):
        order = take_in_rows(order, _argsort_rows(take_in_rows(flatten_to_rows(key, dimension), order)))

    def reorder_operand(x: Value) -> Array:
        if _is_iota_along(x, dimension):
            return lax.convert_element_type(order, x.dtype)
        return take_in_rows(flatten_to_rows(x, dimension), order)

    return [unflatten_rows(reorder_operand(x), x, dimension) for x in operands]


def _is_iota_along(x: Value, axis: int) -> bool:
    """Return whether each element equals its index along `axis`, as in `argsort`."""
    if x.op == "broadcast_in_dim":
        return x.inputs[0].shape[axis : axis + 1] == (x.shape[axis],) and _is_iota_along(x.inputs[0], axis)
    if x.op == "reshape" and x.inputs[0].shape == (x.shape[axis],):
        return _is_iota_along(x.inputs[0], 0)
    if x.op == "iota":
        return bool(x.params["dimension"] == axis)
    constant = try_get_constant(x) if is_integer(x) else None
    return constant is not None and bool((np.moveaxis(constant, axis, -1) == np.arange(x.shape[axis])).all())


def _argsort_rows(rows: Array) -> Array:
    return _argsort_p.bind(lax.convert_element_type(rows, np.int32) if is_bool(rows) else rows)


@lowering("argsort")
def lower_argsort(rows: Value) -> Array:
    """Unlike top-k, a sort treats -0 and 0 as equal, and all NaNs as equal."""

    def argsort_descending(keys: Array) -> Array:
        return emit_top_k(keys, keys.shape[1])[1]

    if not is_float(rows):
        return argsort_descending(lax.sub(np.asarray(-1, rows.dtype), rows))
    if can_bitcast_to_int32(rows):
        magnitudes = lax.min(lax.bitcast_convert_type(lax.abs(rows), np.int32), _MIN_NAN_BITS)
        is_negative = lax.lt(rows, np.float32(0))
        return argsort_descending(core.broadcast_select(magnitudes, lax.sub(np.int32(0), magnitudes), is_negative))
    # No float exceeds infinity, so a second pass, which is fast on two distinct values, moves NaN to the end.
    is_number = lax.eq(rows, rows)
    flags = lax.convert_element_type(is_number, rows.dtype)
    order = argsort_descending(core.broadcast_select(lax.neg(rows), flags, is_number))
    return take_in_rows(order, argsort_descending(take_in_rows(flags, order)))


@inline("le_to")
def inline_le_to(x: Value, y: Value) -> Replacement:
    """le_to(canonicalize(x), canonicalize(y)) -> (x <= y) | is_nan(y), the comparison in `searchsorted`.

    JAX canonicalizes zeros and NaNs first, so their signs do not affect the order.
    """
    lhs, rhs = _match_canonicalized_key(x), _match_canonicalized_key(y)
    return None if lhs is None or rhs is None else lax.bitwise_or(lax.le(lhs, rhs), is_nan(rhs))


@inline("lt_to")
def inline_lt_to(x: Value, y: Value) -> Replacement:
    is_not_less = inline_le_to(y, x)
    return None if is_not_less is None else lax.bitwise_not(is_not_less)


def _match_canonicalized_key(key: Value) -> Value | None:
    """Return x if `key` is `where(x != x, nan, where(x == 0, 0, x))`, and else None."""
    if key.op in ("reshape", "broadcast_in_dim"):
        x = _match_canonicalized_key(key.inputs[0])
        return None if x is None else key.node.bind(x)[0]
    if key.op != "broadcast_select" or key.inputs[1].op != "broadcast_select" or not is_float(key):
        return None
    (nan, _, if_nan), (zero, x, if_zero) = key.inputs, key.inputs[1].inputs
    tests_nan = if_nan.op == "ne" and all(operand is x for operand in if_nan.inputs)
    tests_zero = if_zero.op == "eq" and if_zero.inputs[0] is x and get_splat_value(if_zero.inputs[1]) == 0
    is_canonical = tests_nan and tests_zero and _is_splat_of(nan, np.nan) and _is_splat_of(zero, 0)
    return x if is_canonical and x.shape == key.shape else None


def _is_splat_of(x: Array, number: float) -> bool:
    """Return whether every element is known to be `number`, bit for bit."""
    value = get_splat_value(x)
    return value is not None and value.tobytes() == np.asarray(number, x.dtype).tobytes()
