"""Uniform samples from 23 random bits, on a target that may compute in float16.

There the integer would overflow, and a sample that rounds to 0 or 1 would make `normal` or `gumbel` infinite. So the
upper 10 bits give the midpoint of an interval, and the lower 13 an offset that only float32 adds.
"""

import numpy as np
from jax import lax

from noxla_rules.ops import core
from noxla_rules.registry import inline, lowering
from noxla_rules.value import Array, Replacement, Value, get_splat_value

_LOWER_BITS = 13

# midpoint + offset * 2 ** -23 in float32, and midpoint in float16.
_add_offset = core.define_op("add_uniform_offset", core.get_broadcast_shape)


def scale_to_unit_interval(fraction: Array) -> Array:
    """Return `fraction` * 2 ** -23, exactly in float32 and strictly between 0 and 1 in float16."""
    fraction = lax.convert_element_type(fraction, np.int32)
    upper = lax.shift_right_arithmetic(fraction, np.int32(_LOWER_BITS))
    lower = lax.sub(fraction, lax.mul(upper, np.int32(1 << _LOWER_BITS)))
    midpoint = (lax.convert_element_type(upper, np.float32) + 0.5) * 2.0**-10
    return _add_offset(midpoint, lax.convert_element_type(lower, np.float32) - 2.0 ** (_LOWER_BITS - 1))


@lowering("add_uniform_offset")
def lower_add_offset(midpoint: Value, offset: Value) -> Array:
    return midpoint + offset * 2.0**-26 * 8  # 2 ** -26 is 0 in float16


@inline("sub")
def cancel_unit_exponent(x: Value, y: Value) -> Replacement:
    """(sample + 1) - 1 -> sample. The sum is exact in float32, and would round the midpoint in float16."""
    is_shifted_sample = x.op == "add" and x.inputs[0].op == "add_uniform_offset" and get_splat_value(x.inputs[1]) == 1
    return x.inputs[0] if is_shifted_sample and y.ndim == 0 and get_splat_value(y) == 1 else None
