"""Operations on batches of matrices [..., m, n]. Vectors and scalars keep both matrix axes, with size 1."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import get_target
from noxla_rules.ops import core
from noxla_rules.value import Array, Dim, is_complex, is_static

_MAX_UNROLLED_LENGTH = 4


def scan_or_unroll[Carry, Item, Output](
    step: Callable[[Carry, Item], tuple[Carry, Output]], state: Carry, xs: Item, *, reverse: bool = False
) -> tuple[Carry, Output]:
    """Run `lax.scan`, unrolled if `xs` is short, so that the masks of a small matrix fold to constants."""
    length = jax.tree.leaves(xs)[0].shape[0]
    if not (is_static(length) and 0 < length <= _MAX_UNROLLED_LENGTH):
        return lax.scan(step, state, xs, reverse=reverse)
    results: list[Output | None] = [None] * length
    for k in sorted(range(length), reverse=reverse):
        state, results[k] = step(state, jax.tree.map(lambda x, k=k: lax.index_in_dim(x, k, keepdims=False), xs))
    return state, jax.tree.map(lambda *rows: jnp.stack(rows), *results)


def make_indices(count: Dim) -> Array:
    return lax.iota(np.int32, count)


def split_rows(a: Array) -> Array:
    """Convert `a` [..., m, n] to [m, ..., 1, n], so that a scan iterates over its rows."""
    return jnp.moveaxis(a, -2, 0)[..., None, :]


def stack_rows(rows: Array) -> Array:
    """Convert `rows` [m, ..., 1, n] to [..., m, n], the inverse of `split_rows`."""
    return jnp.moveaxis(lax.squeeze(rows, [-2]), 0, -2)


def stack_scalars(scalars: Array) -> Array:
    """Convert `scalars` [m, ..., 1, 1] to [..., m]."""
    return lax.squeeze(stack_rows(scalars), [-1])


def make_row_indices(a: Array) -> Array:
    return lax.reshape(make_indices(a.shape[-2]), (*[1] * (a.ndim - 2), a.shape[-2], 1))


def make_column_indices(a: Array) -> Array:
    return lax.reshape(make_indices(a.shape[-1]), (*[1] * (a.ndim - 1), a.shape[-1]))


def get_row(a: Array, k: Array) -> Array:
    return core.take(a, lax.reshape(k, (1,)), axis=a.ndim - 2)


def get_column(a: Array, k: Array) -> Array:
    return core.take(a, lax.reshape(k, (1,)), axis=a.ndim - 1)


def set_row(a: Array, k: Array, row: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(a, row, k, a.ndim - 2, allow_negative_indices=False)


def get_diagonal(a: Array, offset: int = 0) -> Array:
    """Return the column of a[i, i + offset] for a square `a`, with 0 where that index is out of bounds."""
    return apply_mask(make_column_indices(a) == make_row_indices(a) + offset, a).sum(-1, keepdims=True)


def shift_rows(a: Array, offset: int) -> Array:
    """Return the matrix whose row i is row i + `offset` of `a`, or 0 where that index is out of bounds."""
    return lax.pad(a, np.zeros((), a.dtype), [*[(0, 0, 0)] * (a.ndim - 2), (-offset, offset, 0), (0, 0, 0)])


def apply_mask(mask: Array, x: Array) -> Array:
    """Return `x` where `mask` is true, and 0 elsewhere."""
    return jnp.where(mask, x, np.zeros((), x.dtype))


def mask_with_nan(is_valid: Array, x: Array) -> Array:
    """Return `x` where `is_valid` is true, and NaN elsewhere."""
    return jnp.where(is_valid, x, np.array(complex(np.nan, np.nan) if is_complex(x) else np.nan, x.dtype))


def replace_zeros(x: Array) -> Array:
    """Replace each 0 in `x` by 1, for use as a divisor."""
    return jnp.where(x == 0, np.ones((), x.dtype), x)


def reduce_all(mask: Array) -> Array:
    return mask.all((-2, -1), keepdims=True)


def make_identity(a: Array, row_count: Dim, column_count: Dim) -> Array:
    """Return identity matrices with the batch shape and dtype of `a`."""
    identity = (make_indices(row_count)[:, None] == make_indices(column_count)[None]).astype(a.dtype)
    return lax.broadcast(identity, a.shape[:-2])


def conj_transpose(a: Array) -> Array:
    return a.mT.conj()


def make_hermitian(a: Array) -> Array:
    """Return the Hermitian matrix that has the lower triangle of `a`."""
    strict_lower = apply_mask(make_row_indices(a) > make_column_indices(a), a)
    return (
        strict_lower + conj_transpose(strict_lower) + apply_mask(make_row_indices(a) == make_column_indices(a), a.real)
    )


def abs1(x: Array) -> Array:
    """Return |re| + |im|, as LAPACK's cabs1 does. Unlike `abs`, it needs no square root."""
    return abs(x.real) + abs(x.imag) if is_complex(x) else abs(x)


def abs_squared(x: Array) -> Array:
    return x.real * x.real + x.imag * x.imag if is_complex(x) else x * x


def divide_by_real(x: Array, divisor: Array) -> Array:
    """Return `x` / `divisor` without a complex division."""
    return lax.complex(x.real / divisor, x.imag / divisor) if is_complex(x) else x / divisor


def compute_row_norms(a: Array) -> Array:
    """Return the Euclidean norm of each row of `a`, scaled so that the squares do not overflow or underflow."""
    maximum = abs1(a).max(-1, keepdims=True)
    return maximum * lax.sqrt(abs_squared(divide_by_real(a, replace_zeros(maximum))).sum(-1, keepdims=True))


def flip_sign(x: Array, sign_source: Array) -> Array:
    """Return -`x` where `sign_source` is negative, and `x` elsewhere."""
    return jnp.where(sign_source < 0, -x, x)


def compute_safe_scale(a: Array) -> Array:
    """Return a power of two s that makes `a` / s as large as possible while sums of its squares stay finite."""
    max_exponent = np.finfo(a.dtype).maxexp
    step, scaled_exponent = (
        (2, 2) if get_target().quirks.may_compute_in_float16 else (max_exponent // 16, max_exponent * 3 // 8)
    )
    exponents = np.arange(step - max_exponent, max_exponent + 1, step)
    maximum = abs1(a).max((-2, -1), keepdims=True)
    scale_index = (maximum > np.exp2(exponents[:-1]).astype(maximum.dtype)).sum(-1, np.int32, keepdims=True)
    scales = np.exp2(np.maximum(exponents - scaled_exponent, 2 - max_exponent))
    return core.take(scales.astype(maximum.dtype), scale_index, axis=0)


def argmax_rows(scores: Array) -> Array:
    """Return the row index of the maximum of the column `scores`. The lowest index wins a tie."""
    return lax.argmax(scores, scores.ndim - 2, np.int32)[..., None]


def make_swap_permutation(a: Array, first: Array, second: Array) -> Array:
    """Return the row permutation of `a` that swaps the rows `first` and `second`."""
    rows = make_row_indices(a)
    return jnp.where(rows == first, second, jnp.where(rows == second, first, rows))


def argsort_rows(keys: Array) -> Array:
    """Return the row permutation that sorts the column `keys`."""
    return lax.sort_key_val(keys, lax.broadcasted_iota(np.int32, keys.shape, keys.ndim - 2), keys.ndim - 2)[1]


def gather_rows(a: Array, indices: Array) -> Array:
    """Return the rows of each matrix of `a` at its column of `indices` [..., k, 1]."""
    *batch, row_count, column_count = a.shape
    matrix_count = math.prod(batch)
    row_offsets = lax.reshape(make_indices(matrix_count) * core.dim_as_value(row_count), (*batch, 1))
    return core.take(
        lax.reshape(a, (matrix_count * row_count, column_count)), lax.squeeze(indices, [-1]) + row_offsets, axis=0
    )


def make_identity_permutation(a: Array) -> Array:
    """Return the column [0, 1, ..., m - 1] for each matrix of `a`."""
    return lax.broadcasted_iota(np.int32, (*a.shape[:-1], 1), a.ndim - 2)
