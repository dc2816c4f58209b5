"""Powers, roots and polynomials."""

import functools
import math

import numpy as np
from jax import lax

from noxla_rules.context import compute_in_float32, get_target
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.math.exponentials import emit_log
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils.float_math import broadcast_to_result, clip, is_approximated, where
from noxla_rules.utils.float_ranges import is_float_in_range
from noxla_rules.value import Array, Replacement, Value, get_splat_value, is_float, is_integer, scalar_like

# The rounding errors of products and of exp(y * log(x)) grow with the exponent. Larger ones use the Pow kernel.
_MAX_EXPANDED_EXPONENT = 16


@decomposition("integer_pow")
@compute_in_float32
def decompose_integer_pow(x: Value, *, y: int) -> Array:
    if y == 0:
        return broadcast_to_result(scalar_like(x, 1))
    result = x
    for bit in f"{abs(y):b}"[1:]:
        result = lax.mul(result, result) if is_integer(x) else lax.square(result)
        if bit == "1":
            result = lax.mul(result, x)
    return result if y > 0 else lax.div(scalar_like(x, 1), result)


@decomposition("pow", when=is_float)
def decompose_pow_with_integer_exponent(x: Value, y: Value) -> Replacement:
    exponent = get_splat_value(y)
    if exponent is not None and float(exponent).is_integer() and abs(float(exponent)) <= _MAX_EXPANDED_EXPONENT:
        return lax.integer_pow(broadcast_to_result(x), int(exponent))
    return lax.pow(x, lax.convert_element_type(y, x.dtype)) if is_integer(y) else None


def _guard_fractional_base(x: Array) -> Array:
    """Replace -inf by +inf, whose fractional powers it shares. Other negative bases have none, and stay negative."""
    if is_float_in_range(x, float(np.finfo(x.dtype).min), math.inf):
        return broadcast_to_result(x)
    return broadcast_to_result(emit_op("Maximum", x, x * -0.5 - np.finfo(x.dtype).max))


def _approximate_log(x: Array) -> Array:
    """Return log(x) within an absolute 2e-7, which suffices in an exponent. XNNPACK's Log overflows from 2.4e38."""
    if is_float_in_range(x, -math.inf, 2.0**127):
        return emit_op("Log", x)
    factor = clip(x, 1, 2)
    return emit_log(x / factor) + emit_op("Log", factor)


@lowering("pow", when=is_float)
def lower_pow(x: Value, y: Value) -> Array:
    """Avoid the Pow kernel for constant exponents, since it is about 50 times slower than a vectorized one."""
    exponent = get_splat_value(y)
    # TensorFlow would compute a plain square root, which differs at -inf and -0.
    if exponent is not None and abs(exponent) == 0.5:
        return lax.integer_pow(lax.abs(lax.sqrt(_guard_fractional_base(x))), int(2 * exponent))
    is_fraction = exponent is not None and float(exponent) % 1 > 0
    is_slow = "Pow" in get_target().costs.slow_ops
    if is_slow and is_fraction and exponent is not None and abs(exponent) < _MAX_EXPANDED_EXPONENT:
        return lax.exp(_approximate_log(_guard_fractional_base(x)) * exponent)
    # For a single integer exponent, TFLite multiplies, and saturates at the largest finite number.
    return emit_op("Pow", x, broadcast_to_result(y) if is_approximated(x) and y.size == 1 and not is_fraction else y)


@decomposition("cbrt")
@compute_in_float32
def decompose_cbrt(x: Value, *, accuracy: object = None) -> Array:
    magnitude = lax.abs(x)
    root = lax.exp(lax.log(magnitude) * (1 / 3))
    # One step of Newton's method makes the roots of perfect cubes exact.
    root = root - (root - magnitude / lax.square(root)) * (1 / 3)
    return where(lax.is_finite(root), root * lax.sign(x), x)


@decomposition("one_minus_square")
@compute_in_float32
def decompose_one_minus_square(x: Value) -> Array:
    return lax.mul(lax.add(scalar_like(x, 1), x), lax.sub(scalar_like(x, 1), x))


@decomposition("polynomial")
@compute_in_float32
def decompose_polynomial(x: Value, *coefficients: Value, unroll: int | None = None) -> Array:
    result = functools.reduce(lambda higher, lower: lax.add(lax.mul(higher, x), lower), reversed(coefficients))
    return broadcast_to_result(result)


@decomposition("fmuladd")
@compute_in_float32
def decompose_fmuladd(x: Value, y: Value, z: Value) -> Array:
    return lax.add(lax.mul(x, y), z)


def _split_significand(x: Array) -> tuple[Array, Array]:
    info = np.finfo(x.dtype)
    head = lax.reduce_precision(x, info.nexp, (info.nmant - 1) // 2)
    return head, x - head


@decomposition("fma")
@compute_in_float32
def decompose_fma(x: Value, y: Value, z: Value) -> Array:
    """Return x * y + z, corrected by the exact errors of the product (Dekker) and of the sum (Knuth)."""
    (x_head, x_tail), (y_head, y_tail) = _split_significand(x), _split_significand(y)
    product = lax.mul(x, y)
    product_error = product - x_head * y_head - x_head * y_tail - x_tail * y_head - x_tail * y_tail
    total = product + z
    rounded_z = total - product
    error = ((total - rounded_z) - product) - (z - rounded_z) + product_error
    return where(lax.is_finite(error), total - error, total)
