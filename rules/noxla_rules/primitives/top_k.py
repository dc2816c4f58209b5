"""The k largest elements, in JAX's total order: -NaN < -inf < -0 < 0 < inf < NaN, with ties in index order."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_multi_result_op, emit_op
from noxla_rules.primitives.casts import emit_cast
from noxla_rules.primitives.indexing.take import take_in_rows
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils.float_math import clip, is_nan
from noxla_rules.utils.shapes import get_other_axes, multiply_dims, replace_axis
from noxla_rules.value import Array, Dim, Value, is_bool, is_float, is_static, scalar_like


def flatten_to_rows(x: Array, axis: int) -> Array:
    """Return a matrix whose rows are the 1-D slices of `x` along `axis`."""
    batch_axes = get_other_axes(x.ndim, [axis])
    return lax.reshape(lax.transpose(x, [*batch_axes, axis]), (multiply_dims(x.shape, batch_axes), x.shape[axis]))


def unflatten_rows(rows: Array, x: Array, axis: int) -> Array:
    """Invert `flatten_to_rows(x, axis)`. The row length may have changed."""
    result = lax.reshape(rows, (*replace_axis(x.shape, axis), rows.shape[1]))
    return lax.transpose(result, [*range(axis), x.ndim - 1, *range(axis, x.ndim - 1)])


@decomposition("top_k", when=is_bool)
def decompose_boolean_top_k(x: Value, *, k: Dim, axis: int, is_stable: bool = True) -> list[Array]:
    values, indices = lax.top_k(lax.convert_element_type(x, np.int32), k, axis=axis)
    return [lax.ne(values, np.int32(0)), indices]


@decomposition("approx_top_k")
def decompose_approx_top_k(
    x: Value,
    *,
    k: Dim,
    reduction_dimension: int,
    is_max_k: bool,
    recall_target: float,
    reduction_input_size_override: int,
    aggregate_to_topk: bool,
) -> list[Array]:
    """Return the exact top-k, as JAX's CPU backend does. Without aggregation, the result has more than k elements."""
    axis = reduction_dimension % x.ndim
    values, indices = lax.top_k(x if is_max_k else lax.neg(x), get_result_type().shape[axis], axis=axis)
    return [values if is_max_k else lax.neg(values), indices]


@lowering("top_k", when=lambda x: not is_bool(x))
def lower_top_k(x: Value, *, k: Dim, axis: int, is_stable: bool = True) -> list[Array]:
    rows = flatten_to_rows(x, axis)
    if is_float(x):
        indices = _find_float_top_k_indices(rows, k)
        values = take_in_rows(rows, indices)
    else:
        values, indices = emit_top_k(rows, k)
    return [unflatten_rows(values, x, axis), unflatten_rows(indices, x, axis)]


def emit_top_k(rows: Array, k: Dim) -> list[Value]:
    """Emit TopKV2, which breaks ties by index. It orders NaN incorrectly, and treats -0 as 0."""
    shape = (rows.shape[0], k)
    if get_target().quirks.symbolic_top_k_is_dynamic and not is_static(rows.shape):
        # The writer declares TopKV2's operand without a shape signature, which a model input or output needs.
        rows = emit_cast(rows, rows.dtype)
    results = [(shape, rows.dtype), (shape, np.dtype(np.int32))]
    return emit_multi_result_op("TopKV2", rows, core.dim_as_value(k), results=results, sorted=True)


def can_bitcast_to_int32(x: Array) -> bool:
    """Return whether the target can reinterpret the floats `x` as int32."""
    return bool(x.dtype == np.float32) and get_target().is_preferred("Bitcast", x.dtype)


def _to_ordered_int32(x: Array) -> Array:
    """Return integers in the same order as the floats `x`. Negative floats map to -1 and below."""
    bits = lax.bitcast_convert_type(x, np.int32)
    return core.broadcast_select(lax.sub(np.int32(2**31 - 1), bits), bits, lax.lt(bits, np.int32(0)))


def _find_float_top_k_indices(rows: Array, k: Dim) -> Array:
    """Without a bitcast, pass only finite keys: TF.js reorders equal infinities unless it sorts a whole row.

    Distinct values then collide at both ends of the range and at zero. A second top-k ranks those values,
    and assigns them in that order to the output positions that the first top-k gave to colliding keys.
    """
    if can_bitcast_to_int32(rows):
        return emit_top_k(_to_ordered_int32(rows), k)[1]
    limit = float(jnp.finfo(rows.dtype).max)

    def may_collide(finite: Array) -> Array:
        return lax.eq(finite, clip(lax.add(finite, finite), -limit, limit))

    nan_mask = is_nan(rows)
    nan_signs = lax.convert_element_type(nan_mask, rows.dtype)
    if get_target().quirks.relu_tests_sign_bit:  # Relu then keeps only a positive NaN.
        nan_signs = 2 * lax.convert_element_type(is_nan(emit_op("Relu", rows)), rows.dtype) - nan_signs
    x = core.broadcast_select(lax.mul(nan_signs, scalar_like(rows, limit)), rows, nan_mask)
    finite = clip(x, -limit, limit)
    values, indices = emit_top_k(finite, k)

    # `sign_term` has the sign of a zero or an infinity. Unlike 1 / x, 8 / x is never subnormal, which is slow.
    sign_term = clip(lax.add(lax.sub(x, finite), lax.div(scalar_like(x, 8), finite)), -1 / 16, 1 / 16)
    offsets = lax.add(nan_signs * (1 / 8), lax.convert_element_type(may_collide(finite), x.dtype))
    tiebreak_keys = lax.add(lax.add(clip(x, -1 / 4, 1 / 4), sign_term), offsets)

    needs_tiebreak = may_collide(values)
    counts = lax.convert_element_type(needs_tiebreak, np.int32)
    tiebreak_ranks = emit_op("Cumsum", counts, np.int32(1), shape=counts.shape, exclusive=True, reverse=False)
    return core.broadcast_select(take_in_rows(emit_top_k(tiebreak_keys, k)[1], tiebreak_ranks), indices, needs_tiebreak)
