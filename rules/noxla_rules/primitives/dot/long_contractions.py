"""Matrix products whose contraction is too long for one kernel call, as sums of products of blocks."""

import functools
import math
from collections.abc import Callable

import numpy as np
from jax import lax

from noxla_rules.context import get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.primitives.summation import reduce_keeping_axes
from noxla_rules.utils.blocking import MAX_SEQUENTIAL_TERMS, choose_block_shape, is_short, pad_axis, select_by_length
from noxla_rules.value import Array, Dim, Value, is_static

# Constant weights with more blocks than this become one batched matmul, instead of a `linear` op for each block.
_MAX_LINEAR_COUNT = 16
# Attention over more keys than this is split too, if their number is static.
_MAX_ATTENTION_LENGTH = 1 << 15
# With at most this many rows or columns, a product takes about as long as copying its larger operand.
_MAX_NARROW_SIZE = 16


def split_linear(x: Array, weights: Array, bias: Array, activation: str | None) -> Array | None:
    """linear(x, w) -> linear(x[..., :k], w[:k]) + linear(x[..., k:], w[k:]) + ..., or None if `w` is short."""
    depth, width = weights.shape
    if x.dtype == np.float64 or is_short(depth):
        return None
    if is_static(depth) and depth <= _MAX_LINEAR_COUNT * MAX_SEQUENTIAL_TERMS:
        terms = [
            core.linear(
                lax.slice_in_dim(x, start, min(start + MAX_SEQUENTIAL_TERMS, depth), axis=-1),
                lax.slice_in_dim(weights, start, min(start + MAX_SEQUENTIAL_TERMS, depth)),
                np.zeros(width, x.dtype) if start else bias,
                activation=None,
            )
            for start in range(0, depth, MAX_SEQUENTIAL_TERMS)
        ]
        total = functools.reduce(lax.add, terms)
    else:
        rows = lax.reshape(x, (math.prod(x.shape[:-1]), depth))
        total = lax.add(core.matmul(rows, weights, transpose_a=False, transpose_b=False), lax.reshape(bias, (1, width)))
    return lax.reshape(core.activation(total, kind=activation) if activation else total, get_result_type().shape)


def _is_softmax(x: Array) -> bool:
    while isinstance(x, Value) and x.op in ("Reshape", "Transpose"):
        x = x.inputs[0]
    return isinstance(x, Value) and x.op == "Softmax"


def _is_attention(a: Array, b: Array, depth: Dim) -> bool:
    """Return True if an operand is a softmax, or is square, so that memory limits `depth`."""
    if is_static(depth) and depth > _MAX_ATTENTION_LENGTH:
        return False
    return any(_is_softmax(x) or x.shape[-2] == x.shape[-1] for x in (a, b))


def _split_contraction(x: Array, axis: int, block_shape: tuple[Dim, ...]) -> Array:
    """Return the matrices `x` as [batch, block count, rows, columns], with one block of `axis` in each matrix."""
    batch, other = math.prod(x.shape[:-2]), x.shape[-1 if axis == x.ndim - 2 else -2]
    x = pad_axis(x, axis, math.prod(block_shape))
    if axis == x.ndim - 2:
        return lax.reshape(x, (batch, *block_shape, other))
    return lax.transpose(lax.reshape(x, (batch, other, *block_shape)), (0, 2, 1, 3))


def split_matmul(multiply: Callable[[Array, Array], Array], a: Array, b: Array, a_axis: int, b_axis: int) -> Array:
    """multiply(a, b) -> sum(multiply(a[block], b[block]), block), where `a_axis` and `b_axis` are contracted."""
    shape, depth = get_result_type().shape, a.shape[a_axis]
    if a.dtype == np.float64 or is_short(depth) or _is_attention(a, b, depth):
        return multiply(a, b)

    def multiply_blocks(a: Array, b: Array) -> Array:
        if shape[-2:] == (1, 1):
            products = lax.mul(*(lax.reshape(x, (math.prod(shape), a.shape[a_axis])) for x in (a, b)))
            return lax.reshape(lax.reduce_sum(products, [1]), shape)
        block_shape = choose_block_shape(a.shape[a_axis], [MAX_SEQUENTIAL_TERMS])
        products = multiply(_split_contraction(a, a_axis, block_shape), _split_contraction(b, b_axis, block_shape))
        # A symbolic block count is short for contractions of up to 2 ** 24 terms.
        total = lax.reduce_sum(products, [1]) if is_static(depth) else reduce_keeping_axes("Sum", products, [1])
        return lax.reshape(total, shape)

    is_narrow = any(is_static(size) and size <= _MAX_NARROW_SIZE for size in shape[-2:])
    if is_static(depth) or get_target().costs.has_slow_dispatch or not is_narrow or shape[-2:] == (1, 1):
        return multiply_blocks(a, b)
    return select_by_length([depth], multiply(a, b), multiply_blocks, [(a, [a_axis]), (b, [b_axis])])
