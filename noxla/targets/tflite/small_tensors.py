"""Selects the fastest kernels for small bool and integer tensors, which dominate unrolled loops.

In LiteRT a select takes half the time of a logical op, and a gather less than half that of a slice.
"""

import numpy as np

from noxla.ir.builder import has_multiple_uses
from noxla_rules.context import get_primitive, get_result_type
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.registry import RuleTable
from noxla_rules.value import Array, Replacement, Value, is_float, is_static

rewrite = RuleTable()

_MIN_ELEMENTS, _MAX_ELEMENTS, _MAX_ROWS = 16, 1 << 10, 8


@rewrite("LogicalAnd", "LogicalOr")
def convert_logical_op_to_select(x: Value, y: Value, *, results: object) -> Replacement:
    """LogicalAnd(x, y) -> SelectV2(x, y, False), and LogicalOr(x, y) -> SelectV2(x, True, y)."""
    shape = get_result_type().shape
    if not (is_static(shape) and np.prod(shape) >= _MIN_ELEMENTS):
        return None
    is_and = get_primitive().name == "LogicalAnd"
    if np.prod(shape) > _MAX_ELEMENTS:  # a constant of this shape would be too large
        return emit_op("SelectV2", x, *((y, x) if is_and else (x, y))) if x.shape == y.shape else None
    for predicate, other in sorted(((x, y), (y, x)), key=lambda pair: pair[0].op != "LogicalNot"):
        if other.shape == shape and (predicate.shape == shape or predicate.size == 1):
            cases: list[Array] = [other, np.zeros(shape, bool)] if is_and else [np.ones(shape, bool), other]
            if predicate.op == "LogicalNot" and not has_multiple_uses(predicate):
                predicate, cases = predicate.inputs[0], cases[::-1]
            return emit_op("SelectV2", predicate, *cases)
    return None


@rewrite("Slice")
def convert_slice_to_gather(x: Value, starts: Value, sizes: Value, *, results: object) -> Replacement:
    """Slice(x) -> GatherV2(x, constant indices), for a few rows along one axis."""
    shape = get_result_type().shape
    if is_float(x) or starts.op != "constant" or not is_static([x.shape, shape]):
        return None
    axes = [axis for axis in range(x.ndim) if shape[axis] != x.shape[axis]]
    if len(axes) != 1 or np.prod(shape[: axes[0] + 1]) > _MAX_ROWS:
        return None
    indices = starts.get_constant()[axes[0]] + np.arange(shape[axes[0]], dtype=np.int32)
    return emit_op("GatherV2", x, indices, np.int32(axes[0]), shape=shape)
