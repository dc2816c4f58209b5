"""Matrix products for TF.js, whose wasm backend vectorizes only a single product of untransposed operands."""

import math

import numpy as np
from jax import lax

from noxla_rules.context import get_result_type
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.dot.matmul import flatten_batch
from noxla_rules.registry import RuleTable
from noxla_rules.utils.blocking import is_short
from noxla_rules.value import Array, Replacement, Value, estimate_element_count, is_static

lowering = RuleTable()

_MAX_UNROLLED_BATCH_SIZE = 256
# TF.js starts a convolution in a third of the time of a matmul, but keeps one more copy of its weights.
_MAX_CONV_WEIGHT_COUNT = 1 << 18


@lowering("linear")
def lower_linear_to_conv(x: Value, weights: Value, bias: Value, *, activation: str | None) -> Replacement:
    """linear(x, w) -> conv2d(x, w[None, None]), for small constant weights."""
    is_small = weights.is_constant and weights.size <= _MAX_CONV_WEIGHT_COUNT and is_short(weights.shape[0])
    if not is_small or not is_static(x.shape[1:]):
        return None
    if is_static(row_count := math.prod(x.shape[:-1])):
        image = lax.reshape(x, (1,) * (4 - x.ndim) + x.shape if x.ndim <= 4 else (1, 1, row_count, x.shape[-1]))
    else:  # Only the batch axis of an image may be empty.
        image = x if x.ndim == 4 else lax.reshape(x, (x.shape[0], 1, math.prod(x.shape[1:-1]), x.shape[-1]))
    window = {"strides": (1, 1), "padding": ((0, 0), (0, 0)), "dilation": (1, 1)}
    y = core.conv2d(image, weights.get_constant()[None, None], bias, activation=activation, **window)
    return lax.reshape(y, get_result_type().shape)


@lowering("BatchMatMulV2")
def unroll_batch_matmul(a: Value, b: Value, *, results: object, adj_x: bool, adj_y: bool) -> Replacement:
    """BatchMatMulV2(a, b) -> concatenate([a[0] @ b[0], a[1] @ b[1], ...]), with explicit transposes."""

    def emit_matmul(a: Array, b: Array) -> Array:
        return emit_op("BatchMatMulV2", a, b, shape=(*a.shape[:-1], b.shape[-1]), adj_x=False, adj_y=False)

    shape = get_result_type().shape
    batch_size = math.prod(shape[:-2])
    if batch_size == 1 or not is_static(batch_size):
        return emit_matmul(a.mT if adj_x else a, b.mT if adj_y else b) if adj_x or adj_y else None
    # Each product costs three ops and the packing of its right operand. The unit is a scalar multiply-add.
    row_count, packed_size = estimate_element_count(shape[-2:-1]), estimate_element_count(b.shape[-2:])
    if batch_size > _MAX_UNROLLED_BATCH_SIZE or row_count * packed_size <= (1 << 16) + 4 * packed_size:
        return None
    stacks = flatten_batch(a.mT if adj_x else a), flatten_batch(b.mT if adj_y else b)
    products = [emit_matmul(*(core.take(x, np.int32(index), axis=0) for x in stacks)) for index in range(batch_size)]
    return lax.reshape(lax.concatenate(products, 0), shape)
