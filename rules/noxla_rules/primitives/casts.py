"""Conversions between the types that targets have, and bitcasts between integer types."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import DTypeLike

from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils.float_math import where
from noxla_rules.utils.integer_math import get_bit_width
from noxla_rules.value import Array, Replacement, Value, get_dtype_range, is_float, is_integer, scalar_like


def emit_cast(x: Array, dtype: DTypeLike) -> Value:
    """Emit a Cast without guards. A float must be in the range of an integer `dtype`, as runtimes differ outside it."""
    return emit_op("Cast", x, dtype=dtype, DstT=np.dtype(dtype))


@lowering("convert_element_type")
def lower_convert_element_type(x: Value, *, new_dtype: np.dtype, weak_type: bool, sharding: None) -> Array:
    if new_dtype == np.bool_:  # TF.js's cast keeps only the low byte
        return lax.ne(x, scalar_like(x, 0))
    if is_float(x) and jnp.issubdtype(new_dtype, jnp.integer):
        return _emit_saturating_cast(x, new_dtype)
    return emit_cast(x, new_dtype)


def _emit_saturating_cast(x: Array, dtype: np.dtype) -> Array:
    low, high = get_dtype_range(dtype)
    overflow_threshold = scalar_like(x, high + 1)
    in_range = where(lax.lt(x, overflow_threshold), x, 0)  # NaN fails the comparison too
    truncated = emit_cast(emit_op("Maximum", in_range, scalar_like(x, low)), dtype)
    return where(lax.ge(x, overflow_threshold), np.array(high, dtype), truncated)


@decomposition("bitcast_convert_type", when=is_integer, priority=1)
def decompose_integer_bitcast(x: Value, *, new_dtype: np.dtype) -> Replacement:
    """Split or combine limbs. The narrower type has one more axis, with the least significant limb first."""
    if not jnp.issubdtype(new_dtype, jnp.integer):
        return None
    old_bits, new_bits = get_bit_width(x.dtype), get_bit_width(new_dtype)
    if old_bits == new_bits:
        return lax.convert_element_type(x, new_dtype)
    if old_bits > new_bits:
        offsets = np.arange(0, old_bits, new_bits).astype(x.dtype).reshape(*[1] * x.ndim, -1)
        return lax.convert_element_type(lax.shift_right_arithmetic(lax.expand_dims(x, [-1]), offsets), new_dtype)
    limbs = lax.convert_element_type(lax.convert_element_type(x, jnp.dtype(f"uint{old_bits}")), new_dtype)
    offsets = np.arange(0, new_bits, old_bits).astype(new_dtype).reshape(*[1] * (x.ndim - 1), -1)
    return lax.reduce_sum(lax.shift_left(limbs, offsets), [x.ndim - 1])
