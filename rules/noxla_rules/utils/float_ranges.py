"""Range analysis for lowered floats, so that the guards for extreme values are omitted where none can occur."""

import functools
import math
from collections.abc import Callable

import numpy as np

from noxla_rules.utils.intervals import (
    TRANSFER_FUNCTIONS,
    Interval,
    compute_abs,
    compute_hull,
    get_max_magnitude,
    multiply,
)
from noxla_rules.value import Array, Value, get_range, is_static

type FloatRange = Interval[float]

FLOAT32_MAX = float(np.finfo(np.float32).max)
_UNBOUNDED = (-math.inf, math.inf)
_MAX_DEPTH = 12
_LINEAR_OPS = ("FusedMatMul", "FusedConv2D", "FusedDepthwiseConv2D")


def _divide(a: FloatRange, b: FloatRange) -> FloatRange:
    return multiply(a, (1 / b[1], 1 / b[0] if b[0] else math.inf)) if b[0] >= 0 and b[1] > 0 else _UNBOUNDED


_RULES: dict[str, Callable[..., FloatRange]] = {
    **{op: function for op, function in TRANSFER_FUNCTIONS.items() if not op.islower()},
    **dict.fromkeys(("Cast", "Mean"), lambda a, *_: a),
    "RealDiv": _divide,
    # Where one operand is NaN, these two may return the other.
    "Maximum": lambda a, b: (b[0], max(a[1], b[1])) if b[0] == b[1] else compute_hull(a, b),
    "Minimum": lambda a, b: (min(a[0], b[0]), b[1]) if b[0] == b[1] else compute_hull(a, b),
    "ClipByValue": lambda a, low, high: (min(max(a[0], low[0]), high[0]), max(min(a[1], high[1]), low[1])),
    "Square": lambda a: multiply(compute_abs(a), compute_abs(a)),
    "SquaredDifference": lambda a, b: (0, math.inf),
    "Relu": lambda a: (max(a[0], 0), max(a[1], 0)),
    "Relu6": lambda a: (0, 6),
    "ReluN1To1": lambda a: (-1, 1),
    "Exp": lambda a: (0, math.exp(a[1]) if a[1] < 88 else math.inf),
    "Sigmoid": lambda a: (0.5 * (a[0] >= 0), 1 - 0.5 * (a[1] <= 0)),
    "Softmax": lambda a: (0, 1),
    "Tanh": lambda a: (-1, 1),
    "Sum": lambda a, _: multiply(a, (1, math.inf)),
}


def _infer_linear_op(y: Value, infer_operand: Callable[[Value], FloatRange]) -> FloatRange:
    x, weights, bias = y.inputs
    bound = math.inf
    # The weights are scanned only if the input is bounded, since that is slow.
    if (input_bound := get_max_magnitude(infer_operand(x))) < math.inf and is_static(weights.shape):
        term_count = math.prod(weights.shape[: 2 if y.op == "FusedDepthwiseConv2D" else -1])
        weight_bound, bias_bound = (get_max_magnitude(infer_operand(operand)) for operand in (weights, bias))
        bound = term_count * input_bound * weight_bound + bias_bound
    sums = (-bound, bound) if bound < FLOAT32_MAX else _UNBOUNDED
    return _RULES[y.params["activation"]](sums) if y.params["activation"] else sums


def _match_bounded_exp(y: Value) -> Value | None:
    """Return Exp(x) if the Maximum `y` is max(Exp(x), x) or max(x, max(Exp(x), x)), which are equal to it."""
    first, second = y.inputs
    if second.op == "Maximum" and second.inputs[1] is first:
        first, second = second.inputs
    return first if first.op == "Exp" and first.inputs[0] is second else None


def _infer_range(x: Array, ignores_overflow: bool) -> FloatRange:
    cache: dict[tuple[int, int], FloatRange] = {}

    def infer_cached(y: Array, depth: int) -> FloatRange:
        if (id(y), depth) not in cache:
            low, high = infer_value(y, depth)
            cache[id(y), depth] = (low, high) if low <= high else _UNBOUNDED
        return cache[id(y), depth]

    def infer_value(y: Array, depth: int) -> FloatRange:
        if y.dtype.kind in "bi":
            return get_range(y)
        if not isinstance(y, Value):
            return _UNBOUNDED
        if y.op == "constant" and y.size:
            return float(np.fmin.reduce(y.get_constant(), None)), float(np.fmax.reduce(y.get_constant(), None))
        if y.op == "Sub" and y.inputs[0] is y.inputs[1]:
            return 0, 0
        if y.op == "Maximum" and (exponential := _match_bounded_exp(y)) is not None:
            return infer_cached(exponential, depth)
        if depth and y.op in _LINEAR_OPS:
            return _infer_linear_op(y, functools.partial(infer_cached, depth=depth - 1))
        if not depth or y.op not in _RULES:
            return _UNBOUNDED
        low, high = _RULES[y.op](*(infer_cached(operand, depth - 1) for operand in y.inputs))
        if y.op == "Mean" and ignores_overflow and is_static(count := y.inputs[0].size // y.size):
            high = min(high, float(np.finfo(y.dtype).max) / count)  # or else the sum has overflowed, to infinity
        if not ignores_overflow and max(-low, high) > FLOAT32_MAX / (1 << 32):  # it, or a mean of it, may overflow
            return (low if low >= 0 else -math.inf), (high if high <= 0 else math.inf)
        return low, high

    return infer_cached(x, _MAX_DEPTH)


def is_float_in_range(x: Array, low: float, high: float) -> bool:
    """Return whether an operand of a lowering rule is in [low, high], except for NaN and up to rounding."""
    minimum, maximum = _infer_range(x, ignores_overflow=True)
    return low <= minimum and maximum <= high


def is_never_infinite(x: Array) -> bool:
    return all(map(math.isfinite, _infer_range(x, ignores_overflow=False)))
