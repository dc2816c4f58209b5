"""Matches softmax and the activation functions in any of their equivalent formulas."""

import math
from collections.abc import Iterator, Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import polynomial

from noxla.passes.simplify.algebra import permute_operands
from noxla_rules.context import get_result_type
from noxla_rules.ops import core
from noxla_rules.registry import RuleTable
from noxla_rules.value import Replacement, Value, get_scalar_constant, is_float

rewrite = RuleTable()

_GELU_SLOPE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _is_activation(x: Value, kind: str) -> bool:
    return x.op == "activation" and x.params["kind"] == kind


@rewrite("max", when=is_float)
def fuse_relu(x: Value, lower_bound: Value) -> Replacement:
    """max(x, 0) -> Relu(x), and max(min(x, 6), 0) -> Relu6(x)."""
    if get_scalar_constant(lower_bound) != 0 or lower_bound.ndim > x.ndim:
        return None
    if x.op == "min" and get_scalar_constant(x.inputs[1]) == 6 and x.inputs[0].shape == x.shape:
        return core.activation(x.inputs[0], kind="Relu6")
    return core.activation(x, kind="Relu")


@rewrite("min", when=is_float)
def fuse_relu6(x: Value, upper_bound: Value) -> Replacement:
    """min(Relu(x), 6) -> Relu6(x)."""
    is_relu6 = _is_activation(x, "Relu") and get_scalar_constant(upper_bound) == 6 and upper_bound.ndim <= x.ndim
    return core.activation(x.inputs[0], kind="Relu6") if is_relu6 else None


def _match_polynomial(y: Value, x: Value, depth: int = 8) -> np.ndarray | None:
    """Return the coefficients of `y` as a polynomial in `x`, lowest power first, or None."""
    if y is x:
        return np.array([0.0, 1.0])
    if (constant := get_scalar_constant(y)) is not None:
        return np.array([float(constant)])
    if depth == 0 or y.op not in ("add", "sub", "mul", "div", "neg", "square", "integer_pow", "pow"):
        return None
    parts = [part for operand in y.inputs if (part := _match_polynomial(operand, x, depth - 1)) is not None]
    if len(parts) < len(y.inputs) or not all(np.isfinite(part).all() for part in parts):
        return None
    if y.op in ("add", "sub", "mul"):
        return getattr(polynomial, f"poly{y.op}")(*parts)
    if y.op == "div":
        return parts[0] / parts[1][0] if len(parts[1]) == 1 and parts[1][0] else None
    if y.op == "neg":
        return -parts[0]
    power = 2 if y.op == "square" else y.params["y"] if y.op == "integer_pow" else get_scalar_constant(y.inputs[1])
    return polynomial.polypow(parts[0], int(power)) if power in (2, 3) else None


def _walk_scalar_arithmetic(y: Value, depth: int = 4) -> Iterator[Value]:
    """Yield `y`, and the values from which arithmetic with scalar constants computes it."""
    yield y
    variables = [x for x in y.inputs if get_scalar_constant(x) is None]
    if depth and y.op in ("add", "sub", "mul", "div", "neg") and len(variables) == 1:
        yield from _walk_scalar_arithmetic(variables[0], depth - 1)


def _is_close(actual: np.ndarray, expected: Sequence[float], dtype: np.dtype) -> bool:
    """Return True if `actual` equals `expected` up to the rounding of the formula's constants to `dtype`."""
    tolerance = 2 * float(jnp.finfo(dtype).eps)
    return len(actual) == len(expected) and np.allclose(actual, expected, rtol=tolerance, atol=0)


def _match_gate(gate: Value, outer: np.ndarray, x: Value) -> tuple[str, float, float] | None:
    """Return (kind, s, k) such that x * (outer[0] + outer[1] * gate) is k * activation(s * x), or None."""
    inner = _match_polynomial(gate.inputs[0], x)
    if inner is None or len(inner) < 2 or not inner[1]:
        return None
    if _is_activation(gate, "Relu6"):
        is_hard_swish = outer[0] == 0 and _is_close(inner, [3, 1], x.dtype)
        return ("HardSwish", 1.0, 6 * outer[1]) if is_hard_swish else None
    if not _is_close(outer, [0 if gate.op == "erfc" else outer[1], outer[1]], x.dtype):
        return None
    slope = {"tanh": _GELU_SLOPE, "erf": 0.5**0.5, "erfc": -(0.5**0.5)}[gate.op]
    scale = 1.0 if _is_close(inner[1:2], [slope], x.dtype) else inner[1] / slope
    cubic = [0, slope * _GELU_CUBIC * scale**3] if gate.op == "tanh" else []
    if not (2.0**-8 < abs(scale) < 2.0**8 and _is_close(inner, [0, slope * scale, *cubic], x.dtype)):
        return None
    return "GeluTanh" if gate.op == "tanh" else "GeluErf", scale, 2 * outer[1] / scale


@rewrite("mul", when=lambda x, y: is_float(x) and x.shape == y.shape and x.dtype != np.float64)
def fuse_gated_activation(lhs: Value, rhs: Value, *, out_dtype: object = None) -> Replacement:
    """x * gate(x) -> k * activation(s * x), for both forms of GELU and for hard swish, with any constant factors."""
    for factor, gated in permute_operands(lhs, rhs):
        *_, gate = _walk_scalar_arithmetic(gated)
        is_gate = gate.op in ("tanh", "erf", "erfc") or _is_activation(gate, "Relu6")
        if out_dtype or not is_gate or (outer := _match_polynomial(gated, gate)) is None or len(outer) != 2:
            continue
        for x in _walk_scalar_arithmetic(factor):
            linear = _match_polynomial(factor, x)
            if linear is None or len(linear) != 2 or linear[0] != 0 or x.shape != factor.shape:
                continue
            if match := _match_gate(gate, outer, x):
                kind, scale, gain = match
                gain = 1.0 if _is_close(gain * linear[1:], [1], x.dtype) else gain * linear[1]
                y = core.activation(lax.mul(x, np.asarray(scale, x.dtype)), kind=kind)
                return lax.mul(y, np.asarray(gain, x.dtype))
    return None


def _match_sign_test(predicate: Value, x: Value) -> bool | None:
    """Return True if `predicate` is x > 0 or x >= 0, False if it is x < 0 or x <= 0, and otherwise None."""
    if predicate.op in ("lt", "le"):
        for is_positive, (zero, tested) in zip((True, False), permute_operands(*predicate.inputs)):
            if tested is x and get_scalar_constant(zero) == 0:
                return is_positive
    return None


@rewrite("broadcast_select", when=is_float)
def fuse_piecewise_activation(if_true: Value, if_false: Value, predicate: Value) -> Replacement:
    """select(x, slope * x, x > 0) -> leaky_relu(x), and select(x, expm1(x), x > 0) -> Elu(x)."""
    for is_positive, (x, negative) in zip((True, False), permute_operands(if_true, if_false)):
        is_supported = x.shape == get_result_type().shape and x.dtype != np.float64
        if not is_supported or _match_sign_test(predicate, x) is not is_positive:
            continue
        is_scaled = negative.op == "mul" and negative.inputs[0] is x
        if is_scaled and 0 < (slope := float(get_scalar_constant(negative.inputs[1]) or 0)) < 1:
            return core.leaky_relu(x, slope=slope)
        if negative.op == "expm1" and is_positive:
            operand = negative.inputs[0]
            is_guarded = operand.op == "broadcast_select" and operand.inputs[1] is x and operand.inputs[2] is predicate
            if operand is x or is_guarded:
                return core.activation(x, kind="Elu")
    return None


def _match_keepdims_reduction(y: Value, op: str, x: Value) -> tuple[int, ...] | None:
    """Return the axes if `y` is the reduction `op` of `x`, shaped to broadcast against `x`, and otherwise None."""
    reduction = y
    while reduction.op == "reshape" or (reduction.op == "max" and get_scalar_constant(reduction.inputs[1]) == -np.inf):
        reduction = reduction.inputs[0]
    if reduction.op != op or reduction.inputs[0] is not x:
        return None
    axes = tuple(sorted(reduction.params["axes"]))
    keepdims_shape = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))
    return axes if (y.shape or (1,) * x.ndim) == keepdims_shape else None


@rewrite("div", when=is_float)
def fuse_softmax(exponentials: Value, total: Value) -> Replacement:
    """exp(x - max(x)) / sum(exp(x - max(x))) -> softmax(x)."""
    if exponentials.op != "exp" or exponentials.inputs[0].op != "sub":
        return None
    x, maximum = exponentials.inputs[0].inputs
    while total.op == "convert_element_type" and total.dtype.itemsize < 4:  # 16-bit floats are summed in float32
        total = total.inputs[0]
    terms = next((y.inputs[0] for y in (total, *total.inputs) if y.op == "reduce_sum"), exponentials)
    if terms is not exponentials and not (terms.op == "convert_element_type" and terms.inputs[0] is exponentials):
        return None
    axes = _match_keepdims_reduction(total, "reduce_sum", terms)
    if not axes or axes != _match_keepdims_reduction(maximum, "reduce_max", x):
        return None
    last_axes = tuple(range(x.ndim - len(axes), x.ndim))
    transposed = jnp.moveaxis(x, axes, last_axes)
    rows = lax.reshape(transposed, (*transposed.shape[: last_axes[0]], math.prod(transposed.shape[last_axes[0] :])))
    return jnp.moveaxis(lax.reshape(core.softmax(rows), transposed.shape), last_axes, axes)
