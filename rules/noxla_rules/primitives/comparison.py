"""Comparisons, logical ops and selects."""

import numpy as np
from jax import lax

from noxla_rules.context import get_primitive, get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.registry import decomposition, inline, lowering
from noxla_rules.utils.shapes import broadcast_to
from noxla_rules.value import Array, Replacement, Value, estimate_element_count, is_bool, is_static


@inline("select_n")
def inline_select_n(which: Value, *cases: Value) -> Array:
    if is_bool(which):
        return core.broadcast_select(cases[-1], cases[0], which)
    result = cases[0]
    for index, case in enumerate(cases[1:], 1):
        result = core.broadcast_select(case, result, lax.ge(which, np.asarray(index, which.dtype)))
    return result


@lowering("broadcast_select")
def lower_broadcast_select(if_true: Value, if_false: Value, predicate: Value) -> Array:
    if is_bool(if_true) and not get_target().is_preferred("SelectV2", np.bool_):
        return (predicate & if_true) | (~predicate & if_false)
    return emit_op("SelectV2", predicate, if_true, if_false)


@lowering("eq", "ne")
def lower_eq_ne(x: Value, y: Value) -> Array:
    return emit_op("Equal" if get_primitive().name == "eq" else "NotEqual", x, y, dtype=np.bool_)


@lowering("lt")
def lower_lt(x: Value, y: Value) -> Array:
    return lax.bitwise_and(lax.bitwise_not(x), y) if is_bool(x) else emit_op("Less", x, y, dtype=np.bool_)


@lowering("le")
def lower_le(x: Value, y: Value) -> Array:
    return lax.bitwise_or(lax.bitwise_not(x), y) if is_bool(x) else emit_op("LessEqual", x, y, dtype=np.bool_)


@lowering("and", "min", "mul", when=is_bool)
def lower_logical_and(x: Value, y: Value, *, out_dtype: object = None) -> Array:
    return emit_op("LogicalAnd", x, y)


@lowering("or", "max", "add", when=is_bool)
def lower_logical_or(x: Value, y: Value) -> Array:
    return emit_op("LogicalOr", x, y)


@lowering("xor", when=is_bool)
def lower_logical_xor(x: Value, y: Value) -> Array:
    return lax.ne(x, y)


@lowering("not", when=is_bool)
def lower_logical_not(x: Value) -> Array:
    if get_target().quirks.has_downstream_optimizer and x.op in ("Less", "LessEqual") and x.inputs[0].dtype.kind == "f":
        # TensorFlow and its converters rewrite not(a < b) to a >= b, which differs for NaN.
        return lax.eq(x, np.False_)
    return emit_op("LogicalNot", x)


@decomposition("clamp")
def decompose_clamp(low: Value, x: Value, high: Value) -> Array:
    return lax.min(lax.max(x, low), high)


@lowering("SelectV2")
def materialize_select_broadcasts(*operands: Value, results: object) -> Replacement:
    """SelectV2(p, x, y) -> SelectV2(broadcast(p), broadcast(x), broadcast(y)), where the kernel broadcasts slowly."""
    shape, costs = get_result_type().shape, get_target().costs
    if estimate_element_count(shape) < costs.min_materialized_select_size or all(x.shape == shape for x in operands):
        return None
    # A symbolic broadcast is no faster than the kernel's.
    if not (is_static(shape) or costs.has_slow_short_broadcasts):
        return None
    return emit_op("SelectV2", *(broadcast_to(x, shape) for x in operands))
