"""Float arithmetic that the runtimes have kernels for, with corrections for JAX's NaN and infinity semantics."""

import numpy as np
from jax import lax

from noxla_rules.context import get_primitive, get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.math.elementary import simplify_silu_gate
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils.float_math import MIN_VECTORIZED_SIZE, clip
from noxla_rules.utils.float_ranges import is_never_infinite
from noxla_rules.value import Array, Replacement, Value, estimate_element_count, is_bool, is_float, try_get_constant

_FLOAT_UNARY = {
    "abs": "Abs", "floor": "Floor", "ceil": "Ceil", "square": "Square", "erf": "Erf", "erfc": "Erfc", "tan": "Tan",
    "log1p": "Log1p", "expm1": "Expm1", "lgamma": "Lgamma",
}  # fmt: skip
_FLOAT_BINARY = {"div": "RealDiv", "atan2": "Atan2", "squared_difference": "SquaredDifference"}
_NUMERIC_BINARY = {"add": "AddV2", "sub": "Sub", "mul": "Mul"}
# The logit of GELU's gate, in odd powers of x. The first is exact; the second is a minimax fit, within 7e-8 of GELU.
_GELU_LOGITS = {
    "GeluTanh": (2 * (2 / np.pi) ** 0.5, 2 * (2 / np.pi) ** 0.5 * 0.044715),
    "GeluErf": (1.5957689, 0.07266782, -6.590945e-05, -1.10555906e-04, 7.94623e-06, -2.6729396e-07, 3.6187313e-09),
}


@lowering(*_FLOAT_UNARY, *_FLOAT_BINARY, when=is_float, priority=1)
def lower_float_op(*operands: Value, accuracy: object = None) -> Replacement:
    op = (_FLOAT_UNARY | _FLOAT_BINARY)[get_primitive().name]
    return emit_op(op, *operands) if get_target().is_preferred(op, operands[0].dtype) else None


@lowering(*_NUMERIC_BINARY, when=lambda x, y: not is_bool(x))
def lower_add_sub_mul(x: Value, y: Value, *, out_dtype: object = None) -> Array:
    if get_primitive().name == "mul":
        return emit_op("Mul", simplify_silu_gate(y, x), simplify_silu_gate(x, y))
    return emit_op(_NUMERIC_BINARY[get_primitive().name], x, y)


@decomposition("mul", priority=1)
def decompose_widening_mul(x: Value, y: Value, *, out_dtype: np.dtype | None = None) -> Replacement:
    if out_dtype is None:
        return None
    return lax.mul(lax.convert_element_type(x, out_dtype), lax.convert_element_type(y, out_dtype))


def _extract_nan(x: Array) -> Array:
    """Return NaN where `x` is NaN and 0 elsewhere, even at infinities. XNNPACK supports every op used."""
    zero = np.zeros((), x.dtype)
    if not get_target().quirks.clamps_drop_nan:
        return lax.mul(emit_op("Relu6", x), zero)
    if is_never_infinite(x):
        return lax.sub(x, x)
    if estimate_element_count(x.shape) < MIN_VECTORIZED_SIZE:
        return lax.mul(emit_op("Sigmoid", x), zero)
    return lax.div(zero, lax.square(x) + 1)


def propagate_nan(y: Array, x: Array) -> Array:
    """Return `y`, with NaN wherever `x` is NaN. The Maximum and Minimum kernels drop NaN, but JAX propagates it."""
    if (constant := try_get_constant(x)) is not None and not np.isnan(constant).any():
        return y
    if "SelectV2" in get_target().costs.slow_ops:
        return lax.sub(y, _extract_nan(x))
    if x.shape != y.shape:  # The select runs on the smaller operand.
        return lax.sub(y, core.broadcast_select(x, np.zeros((), x.dtype), lax.ne(x, x)))
    return core.broadcast_select(x, y, lax.ne(x, x))


@lowering("max", "min", when=lambda x, y: not is_bool(x))
def lower_min_max(x: Value, y: Value) -> Array:
    is_max = get_primitive().name == "max"
    can_clip = is_float(x) and get_target().is_preferred("ClipByValue", x.dtype)
    for data, limit in ((x, y), (y, x)):
        is_bound = can_clip and limit.size == 1 and limit.is_constant and data.shape == get_result_type().shape
        if is_bound and np.isfinite(value := limit.get_constant().item()):
            return propagate_nan(clip(data, value, np.inf) if is_max else clip(data, -np.inf, value), data)
    result = emit_op("Maximum" if is_max else "Minimum", x, y)
    return propagate_nan(propagate_nan(result, x), y) if is_float(x) else result


@lowering("activation", priority=1)
def lower_activation(x: Value, *, kind: str) -> Replacement:
    if kind in ("Relu", "Relu6") and get_target().quirks.clamps_drop_nan:
        return lax.sub(emit_op(kind, x), _extract_nan(x))
    if kind in ("Relu", "Relu6", "Elu") or (kind == "HardSwish" and get_target().is_preferred(kind, x.dtype)):
        return emit_op(kind, x)
    if kind == "HardSwish":
        return x * (emit_op("Relu6", x + 3) * (1 / 6))
    if get_target().is_preferred("Gelu", x.dtype):
        return emit_op("Gelu", x, approximate=kind == "GeluTanh")
    if kind == "GeluErf" and get_target().is_preferred("Erfc", x.dtype):
        return None  # The rule that uses Erfc applies.
    # The logistic function has the fastest kernel.
    *coefficients, logit = _GELU_LOGITS[kind]
    for coefficient in reversed(coefficients):
        logit = lax.square(x) * logit + coefficient
    return x * lax.logistic(x * logit)


@lowering("leaky_relu")
def lower_leaky_relu(x: Value, *, slope: float) -> Array:
    if "LeakyRelu" in get_target().costs.slow_ops and estimate_element_count(x.shape) >= MIN_VECTORIZED_SIZE:
        return lax.sub(emit_op("Relu", x), emit_op("Relu", x * -slope))
    return emit_op("LeakyRelu", x, alpha=slope)


@lowering("softmax")
def lower_softmax(x: Value) -> Array:
    if x.ndim == 1 and get_target().quirks.softmax_needs_batch_axis:
        return lax.reshape(emit_op("Softmax", lax.reshape(x, (1, *x.shape))), x.shape)
    return emit_op("Softmax", x)
