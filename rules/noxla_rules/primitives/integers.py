"""Integer arithmetic, with XLA's results where C's are undefined: nothing traps, and overflow wraps around."""

from jax import lax

from noxla_rules.context import get_primitive
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils.float_math import where
from noxla_rules.utils.integer_math import exact_div, floor_div, floor_mod, get_bit_width
from noxla_rules.value import Array, Value, get_dtype_range, get_range, is_integer, scalar_like, try_get_constant


@lowering("neg", when=is_integer)
def lower_neg(x: Value) -> Array:
    return lax.sub(scalar_like(x, 0), x)  # TF.js's Neg and Abs round to float32


@lowering("abs", when=is_integer)
def lower_abs(x: Value) -> Array:
    return x if get_range(x)[0] >= 0 else lax.max(x, lax.neg(x))


@lowering("sign", when=is_integer)
def lower_sign(x: Value) -> Array:
    if get_range(x)[0] > 0:
        return lax.full(x.shape, 1, x.dtype)
    return lax.min(x if get_range(x)[0] >= 0 else lax.max(x, scalar_like(x, -1)), scalar_like(x, 1))


@lowering("square", when=is_integer)
def lower_square(x: Value) -> Array:
    return lax.mul(x, x)


@lowering("div", "rem", when=is_integer)
def lower_div_rem(x: Value, y: Value) -> Array:
    """Divide with truncation toward zero. Division by 0 gives the quotient -1 and the remainder `x`."""
    is_div = get_primitive().name == "div"
    if get_range(x)[0] >= 0 and get_range(y)[0] > 0:
        return floor_div(x, y) if is_div else floor_mod(x, y)
    zero = scalar_like(x, 0)
    # The kernels throw on 0, and crash the process on the minimum integer divided by -1.
    special_results: dict[int, tuple[Array, Array]] = {0: (scalar_like(x, -1), x), -1: (lax.neg(x), zero)}
    special_masks = {value: lax.eq(y, scalar_like(y, value)) for value in special_results if _may_contain(y, value)}
    for is_special in special_masks.values():
        y = where(is_special, 1, y)
    floored = floor_mod(x, y)
    has_opposite_signs = lax.lt(x, zero) if get_range(y)[0] >= 0 else lax.ne(lax.lt(x, zero), lax.lt(y, zero))
    result = where(lax.bitwise_and(has_opposite_signs, lax.ne(floored, zero)), lax.sub(floored, y), floored)
    if is_div:
        result = exact_div(lax.sub(x, result), y)
    for value, is_special in special_masks.items():
        result = where(is_special, special_results[value][not is_div], result)
    return result


def _may_contain(x: Array, value: int) -> bool:
    constant = try_get_constant(x)
    return get_range(x)[0] <= value <= get_range(x)[1] if constant is None else bool((constant == value).any())


@decomposition("mulhi")
def decompose_mulhi(x: Value, y: Value) -> Array:
    """Return the upper half of the full product, by long multiplication (Hacker's Delight, section 8-2)."""
    bits = get_bit_width(x.dtype)
    shift_right = lax.shift_right_arithmetic if get_dtype_range(x.dtype)[0] < 0 else lax.shift_right_logical
    half_bits, mask = scalar_like(x, bits // 2), scalar_like(x, (1 << bits // 2) - 1)
    (x_high, x_low), (y_high, y_low) = ((shift_right(v, half_bits), lax.bitwise_and(v, mask)) for v in (x, y))
    first = lax.add(lax.mul(x_high, y_low), lax.shift_right_logical(lax.mul(x_low, y_low), half_bits))
    second = lax.add(lax.mul(x_low, y_high), lax.bitwise_and(first, mask))
    return lax.add(lax.mul(x_high, y_high), lax.add(shift_right(first, half_bits), shift_right(second, half_bits)))
