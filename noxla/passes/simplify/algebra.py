"""Algebraic simplifications. Each preserves infinities and NaN."""

from collections.abc import Iterator, Sequence

import numpy as np
from jax import lax

from noxla.ir.builder import has_multiple_uses
from noxla_rules.context import get_node, get_primitive, get_result_type
from noxla_rules.ops import core
from noxla_rules.primitives.random.threefry import fold_constant_threefry
from noxla_rules.registry import RuleTable
from noxla_rules.utils.shapes import broadcast_to
from noxla_rules.value import (
    Array,
    Replacement,
    Value,
    get_range,
    get_scalar_constant,
    is_bool,
    is_float,
    is_float32_or_64,
    is_integer,
    may_be_zero,
)

rewrite = RuleTable()
# A key that is indexed from a constant key array becomes a constant only after type legalization.
rewrite("threefry")(fold_constant_threefry)


def permute_operands(x: Value, y: Value) -> Iterator[tuple[Value, Value]]:
    yield x, y
    yield y, x


def _broadcast_to_result(x: Array) -> Array | None:
    return broadcast_to(x, get_result_type().shape) if x.dtype == get_result_type().dtype else None


@rewrite("add", "mul", "and", "or", "xor", "max", "min")
def move_constant_to_rhs(x: Value, y: Value, **params: object) -> Replacement:
    """op(constant, x) -> op(x, constant), for a commutative op."""
    return get_node().bind(y, x) if x.is_constant and not y.is_constant else None


@rewrite("add", "sub", "or", "xor", "shift_left", "shift_right_logical", "shift_right_arithmetic")
def remove_zero_identity(x: Value, y: Value) -> Replacement:
    """op(x, 0) -> x."""
    return _broadcast_to_result(x) if get_scalar_constant(y) == 0 else None


@rewrite("mul", "div")
def remove_one_identity(x: Value, y: Value, *, out_dtype: object = None) -> Replacement:
    """x * 1 -> x, and x / 1 -> x."""
    return _broadcast_to_result(x) if get_scalar_constant(y) == 1 else None


@rewrite("and", "or", when=is_bool)
def fold_logical_constant(x: Value, y: Value) -> Replacement:
    """x & True -> x, x & False -> False, and likewise for `or`."""
    value = get_scalar_constant(y)
    return None if value is None else _broadcast_to_result(x if value == (get_primitive().name == "and") else y)


@rewrite("not", "neg")
def remove_double_negation(x: Value) -> Replacement:
    """not(not(x)) -> x, and neg(neg(x)) -> x."""
    return x.inputs[0] if x.op == get_primitive().name else None


@rewrite("sub", when=is_float32_or_64)
def convert_sub_to_add(x: Value, y: Value) -> Replacement:
    """x - constant -> x + (-constant)."""
    return lax.add(x, lax.neg(y)) if y.op == "constant" else None


@rewrite("div", when=is_float32_or_64)
def convert_div_to_mul(x: Value, y: Value) -> Replacement:
    """x / constant -> x * (1 / constant), as in XLA."""
    if y.op != "constant" or not is_safe_scale(y.get_constant()):
        return None
    return lax.mul(x, 1 / y.get_constant())


def is_safe_scale(array: np.ndarray) -> bool:
    """Return True if multiplying by the elements of `array` is far from overflow and underflow."""
    magnitudes = np.abs(array)
    return bool(((magnitudes > 2.0**-30) & (magnitudes < 2.0**30)).all())


@rewrite("mul", when=is_float32_or_64)
def simplify_mul(x: Value, y: Value, *, out_dtype: object = None) -> Replacement:
    """x * x -> square(x), and (x * a) * b -> x * (a * b) for constants `a` and `b`."""
    if out_dtype is not None:
        return None
    if x is y:
        return lax.square(x)
    if y.op == "constant" and x.op == "mul" and x.inputs[1].op == "constant" and not has_multiple_uses(x):
        first, second = x.inputs[1].get_constant(), y.get_constant()
        is_compact = np.broadcast(first, second).size <= max(first.size, second.size)
        if is_compact and is_safe_scale(first) and is_safe_scale(second):
            return _broadcast_to_result(lax.mul(x.inputs[0], first * second))
    return None


@rewrite("square", when=is_float32_or_64)
def simplify_square(x: Value) -> Replacement:
    """square(abs(x)) -> square(x), square(-x) -> square(x), and square(x - y) -> squared_difference(x, y)."""
    if x.op in ("abs", "neg") and is_float32_or_64(x.inputs[0]):
        return lax.square(x.inputs[0])
    return core.squared_difference(*x.inputs) if x.op == "sub" and not has_multiple_uses(x) else None


@rewrite("integer_pow", "pow")
def convert_pow_to_square(x: Value, *exponent: Value, y: int | None = None) -> Replacement:
    """x ** 2 -> square(x)."""
    if (get_scalar_constant(exponent[0]) if exponent else y) != 2 or not is_float32_or_64(x):
        return None
    return _broadcast_to_result(lax.square(x))


@rewrite("square")
def expand_squared_complex_abs(x: Value) -> Replacement:
    """square(abs(z)) -> square(real(z)) + square(imag(z)), which needs no square root."""
    if x.op != "abs" or x.inputs[0].dtype.kind != "c":
        return None
    return lax.add(lax.square(lax.real(x.inputs[0])), lax.square(lax.imag(x.inputs[0])))


@rewrite("max", "min")
def remove_redundant_min_max(x: Value, y: Value) -> Replacement:
    """max(x, -inf) -> x, max(x, y) -> x if the integer ranges prove x >= y, and likewise for `min`."""
    is_max = get_primitive().name == "max"
    if is_float(x):
        return _broadcast_to_result(x) if get_scalar_constant(y) == (-np.inf if is_max else np.inf) else None
    if is_integer(x):
        for low, high in permute_operands(x, y):
            if get_range(low)[1] <= get_range(high)[0]:
                return _broadcast_to_result(high if is_max else low)
    return None


@rewrite("lt", "le", "eq", "ne", when=is_integer)
def fold_comparison_by_range(x: Value, y: Value) -> Replacement:
    """compare(x, y) -> True or False, if the ranges of `x` and `y` decide it."""
    (x_low, x_high), (y_low, y_high), name = get_range(x), get_range(y), get_primitive().name
    if x_high < y_low or (name == "le" and x_high == y_low):
        return _broadcast_to_result(np.asarray(name != "eq"))
    if x_low > y_high or (name == "lt" and x_low == y_high):
        return _broadcast_to_result(np.asarray(name == "ne"))
    return None


@rewrite("ne")
def remove_bool_round_trip(x: Value, y: Value) -> Replacement:
    """convert(mask) != 0 -> mask."""
    is_mask = x.op == "convert_element_type" and is_bool(x.inputs[0])
    return _broadcast_to_result(x.inputs[0]) if is_mask and get_scalar_constant(y) == 0 else None


def _is_nan_where(y: Value, x: Value, depth: int = 8) -> bool:
    """Return True if `y` is provably NaN wherever `x` is."""
    propagating_ops = "add sub mul div neg abs exp log log1p max min tanh logistic".split()
    return y is x or (depth > 0 and y.op in propagating_ops and any(_is_nan_where(z, x, depth - 1) for z in y.inputs))


@rewrite("broadcast_select")
def simplify_select(if_true: Value, if_false: Value, predicate: Value) -> Replacement:
    """select(a, b, True) -> a, select(a, a, p) -> a, and select(a, b, not(p)) -> select(b, a, p).

    select(a, b, x != x) -> b, if both are NaN wherever `x` is, as in softplus.
    """
    if (value := get_scalar_constant(predicate)) is not None or if_true is if_false:
        return _broadcast_to_result(if_true if value else if_false)
    if predicate.op == "not":
        return core.broadcast_select(if_false, if_true, predicate.inputs[0])
    if predicate.op == "ne" and predicate.inputs[0] is predicate.inputs[1] and is_float(if_true):
        tested = predicate.inputs[0]
        if _is_nan_where(if_true, tested) and _is_nan_where(if_false, tested):
            return _broadcast_to_result(if_false)
    return None


@rewrite("reduce_max", "reduce_min", when=is_float32_or_64)
def move_reduction_before_monotonic_op(x: Value, *, axes: Sequence[int], **params: object) -> Replacement:
    """reduce_max(f(x)) -> f(reduce_max(x)) for an increasing function `f`, and likewise for `reduce_min`."""
    may_be_empty = any(may_be_zero(x.shape[axis]) for axis in axes)
    if x.op not in ("logistic", "tanh", "exp") or has_multiple_uses(x) or may_be_empty:
        return None
    return x.node.bind(*get_node().bind(x.inputs[0]))
