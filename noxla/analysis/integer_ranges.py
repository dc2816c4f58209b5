"""Range analysis for integers, which proves clamps, wraparounds and 64-bit arithmetic redundant."""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from jax.errors import InconclusiveDimensionOperation

from noxla_rules.utils.intervals import TRANSFER_FUNCTIONS, IntegerRange, apply_monotonic, compute_hull
from noxla_rules.value import Dim, Node, Value, get_dtype_range, get_range, is_in_range, is_static

# No tensor has more elements than this.
_MAX_DIM = 2**31 - 1


def get_array_range(array: np.ndarray) -> IntegerRange | None:
    return (int(array.min()), int(array.max())) if array.dtype.kind in "iub" and array.size else None


def infer_range(node: Node) -> None:
    """Record the range of a new node's last result, if it is an integer and the range is known."""
    result = node.outputs[-1] if node.outputs else None
    if result is None or getattr(result.dtype, "kind", "") not in ("i", "u"):
        return
    if node.op in _RULES:
        bounds = _RULES[node.op](*node.inputs, **node.params)
    elif node.op in TRANSFER_FUNCTIONS and node.op.islower():
        bounds = TRANSFER_FUNCTIONS[node.op](*map(get_range, node.inputs))
    else:
        return
    low, high = get_dtype_range(result.dtype)
    if bounds and low <= bounds[0] <= bounds[1] <= high:  # otherwise it may wrap around
        result.bounds = bounds


def inherit_range(new: Value, old: Value) -> None:
    """Intersect the range of `new` with that of the value that it replaces."""
    if old.bounds and new is not old:
        low, high = new.bounds or old.bounds
        new.bounds = (max(low, old.bounds[0]), min(high, old.bounds[1]))


def _get_index_range(dim: Dim) -> IntegerRange:
    return 0, (dim if is_static(dim) else _MAX_DIM) - 1


def _infer_div(x: Value, y: Value) -> IntegerRange | None:
    if get_range(y)[0] <= 0:
        return None
    return apply_monotonic(lambda a, b: abs(a) // b * (1 if a >= 0 else -1), get_range(x), get_range(y))


def _infer_rem(x: Value, y: Value) -> IntegerRange | None:
    (low, high), maximum = get_range(x), get_range(y)[1] - 1
    return (max(min(low, 0), -maximum), min(max(high, 0), maximum)) if get_range(y)[0] > 0 else None


def _infer_and(x: Value, y: Value) -> IntegerRange | None:
    highs = [high for low, high in (get_range(x), get_range(y)) if low >= 0]
    return (0, min(highs)) if highs else None


def _infer_or(x: Value, y: Value) -> IntegerRange | None:
    low, high = compute_hull(get_range(x), get_range(y))
    return (0, (1 << high.bit_length()) - 1) if low >= 0 else None


def _infer_shift_left(x: Value, amount: Value) -> IntegerRange | None:
    return apply_monotonic(operator.lshift, get_range(x), get_range(amount)) if is_in_range(amount, 0, 63) else None


def _infer_shift_right_logical(x: Value, amount: Value) -> IntegerRange | None:
    bit_count = 8 * x.dtype.itemsize
    unsigned = get_range(x) if get_range(x)[0] >= 0 else (0, (1 << bit_count) - 1)
    if get_range(amount)[0] < 0:
        return None
    return apply_monotonic(lambda a, b: a >> min(b, bit_count), unsigned, get_range(amount))


def _infer_shift_right_arithmetic(x: Value, amount: Value) -> IntegerRange | None:
    if x.dtype.kind != "i" or get_range(amount)[0] < 0:
        return None
    return apply_monotonic(lambda a, b: a >> min(b, 64), get_range(x), get_range(amount))


def _infer_reduce_sum(x: Value, *, axes: Sequence[int], **_: object) -> IntegerRange | None:
    count = math.prod(x.shape[axis] for axis in axes)
    return (get_range(x)[0] * count, get_range(x)[1] * count) if is_static(count) else None


def _infer_cumsum(x: Value, *, axis: int, reverse: bool) -> IntegerRange | None:
    total = _infer_reduce_sum(x, axes=[axis])
    return total and compute_hull(total, get_range(x))


def _infer_dim(*, dim: Dim) -> IntegerRange | None:
    for low in (1, 0):
        try:
            if dim >= low:
                return low, _MAX_DIM
        except InconclusiveDimensionOperation:
            continue
    return None


_RULES: dict[str, Callable[..., IntegerRange | None]] = {
    "sign": lambda x: (-1, 1),
    "div": _infer_div,
    "rem": _infer_rem,
    "and": _infer_and,
    "or": _infer_or,
    "xor": _infer_or,
    "shift_left": _infer_shift_left,
    "shift_right_logical": _infer_shift_right_logical,
    "shift_right_arithmetic": _infer_shift_right_arithmetic,
    "convert_element_type": lambda x, **_: get_range(x) if x.dtype.kind in "biu" else None,
    "reduce_sum": _infer_reduce_sum,
    "cumsum": _infer_cumsum,
    "iota": lambda *, shape, dimension, **_: _get_index_range(shape[dimension]),
    **dict.fromkeys(("argmax", "argmin"), lambda x, *, axes, **_: _get_index_range(x.shape[axes[0]])),
    "argsort": lambda rows: _get_index_range(rows.shape[1]),
    "top_k": lambda x, *, axis=-1, **_: _get_index_range(x.shape[axis]),
    "size": _infer_dim,
}
