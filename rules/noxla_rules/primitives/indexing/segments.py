"""The scatter kernels. Row i of a matrix belongs to the row `ids[i]` of the result, which is in range."""

import numpy as np
from jax import lax

from noxla_rules.context import get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op, pack_int32
from noxla_rules.registry import lowering
from noxla_rules.value import Array, Dim, Shape, Value, is_float


def _infer_segment_shape(x: Array, ids: Array, *, count: Dim, **_: object) -> Shape:
    return (count, *x.shape[1:])


segment_sum = core.define_op("segment_sum", _infer_segment_shape)

# `kernel` is the TensorFlow op for a product, a minimum or a maximum, and the target must have it for this dtype.
segment_reduce = core.define_op("segment_reduce", _infer_segment_shape)

# set_rows(x, rows, ids), on a target that `can_set_rows`. A row that is set twice gets any value: WebGL adds them.
set_rows = core.define_op("set_rows", lambda x, rows, ids: x.shape)


def can_set_rows() -> bool:
    return "TensorScatterUpdate" in get_target().ops


@lowering("set_rows")
def lower_set_rows(x: Value, rows: Value, ids: Value) -> Array:
    return emit_op("TensorScatterUpdate", x, lax.reshape(ids, (*ids.shape, 1)), rows, shape=x.shape)


@lowering("segment_sum")
def lower_segment_sum(x: Value, ids: Value, *, count: Dim) -> Array:
    shape = get_result_type().shape
    return emit_op("ScatterNd", lax.reshape(ids, (*ids.shape, 1)), x, pack_int32(shape), shape=shape)


@lowering("segment_reduce")
def lower_segment_reduce(x: Value, ids: Value, *, count: Dim, kernel: str) -> Array:
    result = emit_op(kernel, x, ids, core.dim_as_value(count), shape=get_result_type().shape)
    if not is_float(x) or kernel == "UnsortedSegmentProd":
        return result
    # The kernels drop NaN, and start from the extreme finite value. A count of non-identity elements corrects both.
    identity = np.asarray(-np.inf if kernel == "UnsortedSegmentMax" else np.inf, x.dtype)
    flags = lax.convert_element_type(lax.ne(x, identity), x.dtype)
    counts = segment_sum(core.broadcast_select(flags, x, lax.eq(x, x)), ids, count=count)
    result = core.broadcast_select(result, counts, lax.eq(counts, counts))
    return core.broadcast_select(identity, result, lax.eq(counts, np.zeros((), x.dtype)))
