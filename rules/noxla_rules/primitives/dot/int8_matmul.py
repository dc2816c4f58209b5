"""Exact int32 matrix products from LiteRT's int8 kernel. Products of floats are inexact when it computes in float16."""

import functools
import itertools

import numpy as np
from jax import lax

from noxla_rules.context import get_result_type
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.casts import emit_cast
from noxla_rules.registry import lowering
from noxla_rules.utils.shapes import pad_in_dim
from noxla_rules.value import Array, Value, get_range, is_static, try_get_constant

_LIMB_BITS = 8
_LIMB_OFFSET = 1 << (_LIMB_BITS - 1)

# x[B, M, K] times the transpose of y[B, N, K], for int32 operands in int8's range.
_int8_matmul = core.define_op("int8_matmul", lambda x, y: (*x.shape[:2], y.shape[1]))


def _split_into_limbs(x: Array, max_count: int) -> list[Array]:
    """Return up to `max_count` digits of `x` in base 256, lowest first, each in [-128, 127]."""
    limbs: list[Array] = []
    low, high = get_range(x)
    while len(limbs) < max_count:
        if low >= -_LIMB_OFFSET and high < _LIMB_OFFSET:
            return [*limbs, x]
        rest = lax.shift_right_arithmetic(lax.add(x, np.int32(_LIMB_OFFSET)), np.int32(_LIMB_BITS))
        limbs.append(lax.sub(x, lax.mul(rest, np.int32(1 << _LIMB_BITS))))
        x, low, high = rest, (low + _LIMB_OFFSET) >> _LIMB_BITS, (high + _LIMB_OFFSET) >> _LIMB_BITS
    return limbs


def multiply_int32_matrices(rows: Array, columns: Array, byte_count: int) -> Array:
    """Return rows[B, M, K] times the transpose of columns[B, N, K], correct in the lowest `byte_count` bytes."""
    if not is_static(rows.shape[2]):  # K may be 0 at run time.
        rows, columns = (pad_in_dim(x, 2, 0, 1) for x in (rows, columns))
    pairs = itertools.product(*(enumerate(_split_into_limbs(x, byte_count)) for x in (rows, columns)))
    terms = [
        lax.mul(_int8_matmul(x, y), np.int32(1 << _LIMB_BITS * (x_index + y_index)))
        for (x_index, x), (y_index, y) in pairs
        if x_index + y_index < byte_count
    ]
    return functools.reduce(lax.add, terms)


@lowering("int8_matmul")
def lower_int8_matmul(x: Value, y: Value) -> Array:
    operands = [
        emit_cast(z, np.int8) if (array := try_get_constant(z)) is None else array.astype(np.int8) for z in (x, y)
    ]
    return emit_op("BatchMatMulV2", *operands, shape=get_result_type().shape, dtype=np.int32, adj_x=False, adj_y=True)
