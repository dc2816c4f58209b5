"""The most common elementary functions, lowered to the runtime's kernel with the fewest ops that correct it.

XNNPACK's kernels fail at the ends of the float32 range. TF.js's are scalar loops, apart from Sigmoid and Sqrt.
"""

import math

import numpy as np
from jax import lax

from noxla_rules.context import get_target
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.registry import lowering
from noxla_rules.utils.float_math import MIN_VECTORIZED_SIZE, clip, evaluate_odd_fit, is_approximated, where
from noxla_rules.utils.float_ranges import FLOAT32_MAX, is_float_in_range, is_never_infinite
from noxla_rules.value import Array, Value, get_splat_value, is_float, is_static, scalar_like

# Beyond this magnitude of x, logistic(x) rounds to 0 or 1 in float32.
_LOGIT_LIMIT = 128.0
_MIN_NORMAL = float(np.finfo(np.float32).tiny)


def _should_avoid_scalar_kernel(op: str, x: Array) -> bool:
    return op in get_target().costs.slow_ops and math.prod(filter(is_static, x.shape)) >= MIN_VECTORIZED_SIZE


@lowering("neg", when=is_float)
def lower_neg(x: Value) -> Array:
    # XNNPACK's kernel subtracts from zero, and so never gives -0.
    return lax.mul(x, scalar_like(x, -1)) if get_target().quirks.neg_loses_negative_zero else emit_op("Neg", x)


def _apply_bound(op: str, y: Array, bound: Array) -> Array:
    """Return Minimum or Maximum of `y` and `bound`, which in LiteRT 1.4 on x86 is `bound` if either is NaN.

    That kernel returns its second operand for NaN, but its first if the arrays have one element.
    """
    bounded = emit_op(op, y, bound)
    return emit_op(op, bound, bounded) if math.prod(filter(is_static, y.shape)) == 1 else bounded


def _restore_infinite_root(root: Array, x: Array) -> Array:
    """Return `root`, with infinity where `x` is, for which LiteRT 1.4 gives NaN. The bound is NaN for a negative x."""
    offset = 1 if is_float_in_range(x, 0, math.inf) else emit_op("Sqrt", emit_op("Minimum", x, scalar_like(x, 1)))
    return _apply_bound("Minimum", root, x + offset)


@lowering("sqrt", when=is_float)
def lower_sqrt(x: Value, *, accuracy: object) -> Array:
    root = emit_op("Sqrt", x)
    if not is_approximated(x):
        return root
    if not is_float_in_range(x, -math.inf, FLOAT32_MAX / 4):
        # The kernel is 50% too large from 2 ** 126 on. For a smaller x, the offset makes the first root the minimum.
        root = emit_op("Minimum", root, emit_op("Sqrt", x * 0.25) * 2 + 1)
    return root if is_never_infinite(x) else _restore_infinite_root(root, x)


@lowering("rsqrt", when=is_float)
def lower_rsqrt(x: Value, *, accuracy: object) -> Array:
    # The kernel gives NaN at 0, and in LiteRT 1.4 at infinity too.
    if is_approximated(x) and not (is_float_in_range(x, _MIN_NORMAL, FLOAT32_MAX / 4) and is_never_infinite(x)):
        return lax.div(scalar_like(x, 1), lax.sqrt(x))
    return emit_op("Rsqrt", x)


def _apply_exp_kernel(x: Array) -> Array:
    """Emit Exp. It gives 0 for NaN in LiteRT 1.4, so `x` is applied as a lower bound that restores the NaN."""
    return _apply_bound("Maximum", emit_op("Exp", x), x) if is_approximated(x) else emit_op("Exp", x)


@lowering("exp", when=is_float)
def lower_exp(x: Value, *, accuracy: object) -> Array:
    if _should_avoid_scalar_kernel("Exp", x):
        # exp(x) = logistic(x) / logistic(-x). Halving x keeps the divisor from underflowing.
        return lax.square(emit_op("Sigmoid", x * 0.5) / emit_op("Sigmoid", x * -0.5))
    if is_approximated(x) and not is_float_in_range(x, -math.inf, 88):
        return lax.square(_apply_exp_kernel(x * 0.5))  # the kernel overflows at 88.4, and float32 at 88.7
    return _apply_exp_kernel(x)


@lowering("logistic", when=is_float)
def lower_logistic(x: Value, *, accuracy: object) -> Array:
    if not is_approximated(x) or is_float_in_range(x, -(2.0**68), 2.0**68):
        return emit_op("Sigmoid", x)
    # The kernel is correct for infinities, but gives NaN for finite values from 1e27 on, such as those of a mask.
    if get_target().is_preferred("ReluN1To1"):  # unlike Minimum and Maximum, it propagates NaN in every LiteRT version
        return emit_op("Sigmoid", emit_op("ReluN1To1", x * (1 / _LOGIT_LIMIT)) * _LOGIT_LIMIT)
    return emit_op("Sigmoid", where(lax.abs(x) > 2.0**68, x * 2.0**60, x))


def _match_guarded_logit(gate: Array) -> Array | None:
    """Return x if `gate` is the ReluN1To1 lowering of logistic(x)."""
    for op, factor in (("Sigmoid", None), ("Mul", _LOGIT_LIMIT), ("ReluN1To1", None), ("Mul", 1 / _LOGIT_LIMIT)):
        if not isinstance(gate, Value) or gate.op != op or (factor and get_splat_value(gate.inputs[1]) != factor):
            return None
        gate = gate.inputs[0]
    return gate


def simplify_silu_gate(x: Array, gate: Array) -> Array:
    """Return `gate`, or a faster equivalent for the product x * gate if `gate` is logistic(x).

    The factor x propagates NaN, so the clamp need not. XNNPACK runs Maximum and Minimum as one op.
    """
    return emit_op("Sigmoid", clip(x, -_LOGIT_LIMIT, _LOGIT_LIMIT)) if _match_guarded_logit(gate) is x else gate


@lowering("tanh", when=is_float)
def lower_tanh(x: Value, *, accuracy: object) -> Array:
    if not _should_avoid_scalar_kernel("Tanh", x):
        return emit_op("Tanh", x)
    # 2 logistic(2x) - 1 cancels near zero, so a polynomial is used there. A select would be a scalar kernel again.
    clamped = clip(x, -1 / 16, 1 / 16)
    series = evaluate_odd_fit(math.tanh, clamped, 1 / 256, 1)
    is_outside = lax.floor(lax.square(clamped) * 256)
    return series + is_outside * (emit_op("Sigmoid", x * 2) * 2 - 1 - series)
