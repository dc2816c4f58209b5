"""Interval arithmetic, which every range analysis shares. An interval is an inclusive (low, high) pair."""

import operator
from collections.abc import Callable
from typing import Any, cast

from noxla_rules.ops.traits import OPS, Trait

type Interval[T: float] = tuple[T, T]
type IntegerRange = Interval[int]


def compute_hull[T: float](*intervals: Interval[T]) -> Interval[T]:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def apply_monotonic[T: float](function: Callable[[T, T], T], a: Interval[T], b: Interval[T]) -> Interval[T]:
    """Return the range of a `function` that is monotonic in each operand, so that its extremes are at the corners."""
    corners = [function(x, y) for x in a for y in b]
    return min(corners), max(corners)


def multiply[T: float](a: Interval[T], b: Interval[T]) -> Interval[T]:
    """Return the range of a product. An infinite end times 0 is 0."""
    return apply_monotonic(lambda x, y: operator.mul(x, y) if x and y else cast(T, 0), a, b)


def compute_abs[T: float](a: Interval[T]) -> Interval[T]:
    return cast(Interval[T], (max(a[0], -a[1], 0), max(-a[0], a[1])))


def get_max_magnitude[T: float](a: Interval[T]) -> T:
    return compute_abs(a)[1]


# The range of a result from those of the operands, for primitives and TensorFlow ops. It ignores overflow and NaN.
TRANSFER_FUNCTIONS: dict[str, Callable[..., Interval[Any]]] = {
    **{op: lambda a, *_: a for op, definition in OPS.items() if Trait.SELECTS_ELEMENTS in definition.traits},
    **dict.fromkeys(("add", "AddV2"), lambda a, b: (a[0] + b[0], a[1] + b[1])),
    **dict.fromkeys(("sub", "Sub"), lambda a, b: (a[0] - b[1], a[1] - b[0])),
    **dict.fromkeys(("neg", "Neg"), lambda a: (-a[1], -a[0])),
    **dict.fromkeys(("mul", "Mul"), multiply),
    **dict.fromkeys(("abs", "Abs"), compute_abs),
    **dict.fromkeys(("max", "Maximum"), lambda a, b: apply_monotonic(max, a, b)),
    **dict.fromkeys(("min", "Minimum"), lambda a, b: apply_monotonic(min, a, b)),
    **dict.fromkeys(("concatenate", "pad"), compute_hull),
    **dict.fromkeys(("broadcast_select", "dynamic_update_slice"), lambda a, b, *_: compute_hull(a, b)),
    "SelectV2": lambda _, a, b: compute_hull(a, b),
    "clamp": lambda low, a, high: apply_monotonic(min, apply_monotonic(max, low, a), high),
}
