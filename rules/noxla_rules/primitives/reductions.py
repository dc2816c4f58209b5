"""Reductions over whole axes."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import get_primitive, get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.arithmetic import propagate_nan
from noxla_rules.primitives.summation import compute_mean, compute_sum, reduce_keeping_axes
from noxla_rules.registry import decomposition, lowering
from noxla_rules.value import Array, Replacement, Value, is_bool, is_float

_KERNELS = {"reduce_sum": "Sum", "reduce_prod": "Prod", "reduce_max": "Max", "reduce_min": "Min"}


def _emit_reduction(op: str, x: Array, axes: Sequence[int]) -> Array:
    """The kernel keeps `axes` and a reshape removes them, because the next op often restores them."""
    return lax.reshape(reduce_keeping_axes(op, x, axes), get_result_type().shape)


@lowering("reduce_or", "reduce_and", *_KERNELS, when=is_bool)
def lower_boolean_reduction(x: Value, *, axes: Sequence[int], out_sharding: object = None) -> Array:
    is_any = get_primitive().name in ("reduce_or", "reduce_max", "reduce_sum")
    return _emit_reduction("Any" if is_any else "All", x, axes)


@lowering(*_KERNELS)
def lower_reduction(x: Value, *, axes: Sequence[int], out_sharding: object = None) -> Array:
    op = _KERNELS[get_primitive().name]
    if op == "Sum" and is_float(x):
        return lax.reshape(compute_sum(x, axes), get_result_type().shape)
    result = _emit_reduction(op, x, axes)
    if op in ("Max", "Min") and is_float(x) and get_target().quirks.max_reduction_drops_nan:
        # Absolute values cannot cancel, so their sum is NaN only if one of them is.
        return propagate_nan(result, _emit_reduction("Sum", lax.abs(x), axes))
    return result


@lowering("mean")
def lower_mean(x: Value, *, axes: Sequence[int]) -> Array:
    return compute_mean(x, axes)


@decomposition("argmax", "argmin")
def legalize_argmax_dtypes(x: Value, *, axes: Sequence[int], index_dtype: np.dtype) -> Replacement:
    if index_dtype == np.int32 and not is_bool(x):
        return None
    x = lax.convert_element_type(x, np.int32) if is_bool(x) else x
    return lax.convert_element_type(get_primitive().bind(x, axes=axes, index_dtype=np.dtype(np.int32)), index_dtype)


@lowering("argmax", "argmin")
def lower_argmax_argmin(x: Value, *, axes: Sequence[int], index_dtype: object) -> Array:
    shape = get_result_type().shape
    if get_primitive().name == "argmin":
        x = lax.neg(x) if is_float(x) else lax.sub(np.asarray(-1, x.dtype), x)
    rows = lax.reshape(jnp.moveaxis(x, axes[0], -1), (math.prod(shape), x.shape[axes[0]]))

    def emit_argmax(rows: Array) -> Array:
        int32 = np.dtype(np.int32)
        return emit_op("ArgMax", rows, np.int32(1), shape=rows.shape[:1], dtype=int32, output_type=int32)

    indices = emit_argmax(rows)
    if is_float(x):  # JAX returns the index of the first NaN, but the kernels skip NaN.
        is_nan = lax.ne(rows, rows)
        nan_indices = emit_argmax(lax.convert_element_type(is_nan, np.float32))
        indices = core.broadcast_select(nan_indices, indices, jnp.any(is_nan, 1))
    return lax.reshape(indices, shape)
