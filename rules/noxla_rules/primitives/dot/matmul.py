"""Matrix products of floats."""

import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from noxla_rules.context import get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.dot.long_contractions import split_linear, split_matmul
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils.shapes import get_dims, get_other_axes, multiply_dims
from noxla_rules.value import Array, Value, is_float


def is_float_product(x: Array, y: Array) -> bool:
    return all(map(is_float, (x, y, get_result_type())))


def reshape_to_matrices(x: Array, batch: Sequence[int], rows: Sequence[int], columns: Sequence[int]) -> Array:
    """Return `x` as [*batch, rows, columns], where the axes `rows` are merged, and so are the axes `columns`."""
    shape = (*get_dims(x.shape, batch), multiply_dims(x.shape, rows), multiply_dims(x.shape, columns))
    return lax.reshape(lax.transpose(x, [*batch, *rows, *columns]), shape)


def flatten_batch(x: Array) -> Array:
    return lax.reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))


@decomposition("dot_general", when=is_float_product)
def decompose_dot_general(
    x: Value,
    y: Value,
    *,
    dimension_numbers: lax.DotDimensionNumbers,
    precision: object,
    preferred_element_type: object,
    out_sharding: object,
) -> Array:
    (x_contracting, y_contracting), (x_batch, y_batch) = dimension_numbers
    result = get_result_type()
    dtype = np.float64 if np.float64 in (x.dtype, y.dtype, result.dtype) else np.float32
    x, y = lax.convert_element_type(x, dtype), lax.convert_element_type(y, dtype)
    x_free = get_other_axes(x.ndim, (*x_contracting, *x_batch))
    y_free = get_other_axes(y.ndim, (*y_contracting, *y_batch))
    is_outer_product = multiply_dims(x.shape, x_contracting) == 1
    has_weights = not is_outer_product and not x_batch
    if has_weights and y.is_constant:
        product = _multiply_by_weights(x, x_contracting, y, y_contracting)
    elif has_weights and x.is_constant:
        swapped = _multiply_by_weights(y, y_contracting, x, x_contracting)
        swapped = lax.reshape(swapped, get_dims(y.shape, y_free) + get_dims(x.shape, x_free))
        product = lax.transpose(swapped, np.roll(range(swapped.ndim), len(x_free)))
    elif not is_outer_product and x.ndim - 1 in x_free and y.ndim - 1 in y_contracting:
        # With the operands swapped, neither one's last axis is transposed.
        a = reshape_to_matrices(y, y_batch, y_free, y_contracting)
        b = reshape_to_matrices(x, x_batch, x_contracting, x_free)
        product = core.matmul(a, b, transpose_a=False, transpose_b=False).mT
    else:
        a = reshape_to_matrices(x, x_batch, x_free, x_contracting)
        b = reshape_to_matrices(y, y_batch, y_contracting, y_free)
        product = lax.mul(a, b) if is_outer_product else core.matmul(a, b, transpose_a=False, transpose_b=False)
    return lax.convert_element_type(lax.reshape(product, result.shape), result.dtype)


def _multiply_by_weights(x: Array, x_axes: Sequence[int], weights: Array, weight_axes: Sequence[int]) -> Array:
    # The contracting axes may be taken in any order, so they are sorted as in `x`, and only `weights` is permuted.
    x_axes, weight_axes = zip(*sorted(zip(x_axes, weight_axes)))
    free = get_other_axes(x.ndim, x_axes)
    rows = lax.reshape(lax.transpose(x, [*free, *x_axes]), (*get_dims(x.shape, free), multiply_dims(x.shape, x_axes)))
    matrix = reshape_to_matrices(weights, (), weight_axes, get_other_axes(weights.ndim, weight_axes))
    return core.linear(rows, matrix, np.zeros(matrix.shape[1], x.dtype), activation=None)


@lowering("linear")
def lower_linear(x: Value, weights: Value, bias: Value, *, activation: str | None) -> Array:
    if (total := split_linear(x, weights, bias, activation)) is not None:
        return total
    if not 2 <= x.ndim <= get_target().get_max_rank("FusedMatMul"):
        x = lax.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    y = emit_op("FusedMatMul", x, weights, bias, shape=(*x.shape[:-1], weights.shape[1]), activation=activation)
    return lax.reshape(y, get_result_type().shape)


@lowering("matmul")
def lower_matmul(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Array:
    def emit_matmul(a: Array, b: Array) -> Array:
        shape = (*a.shape[:-2], a.shape[-1 if transpose_a else -2], b.shape[-2 if transpose_b else -1])
        if a.ndim > get_target().get_max_rank("BatchMatMulV2"):
            a, b = flatten_batch(a), flatten_batch(b)
        y = emit_op("BatchMatMulV2", a, b, shape=(*a.shape[:-2], *shape[-2:]), adj_x=transpose_a, adj_y=transpose_b)
        return lax.reshape(y, shape)

    return split_matmul(emit_matmul, a, b, a.ndim - 1 - transpose_a, b.ndim - 2 + transpose_b)
