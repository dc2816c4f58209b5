"""LU factorization with partial pivoting."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import compute_in_float32
from noxla_rules.ops import core
from noxla_rules.primitives.linalg import matrix_utils as mx
from noxla_rules.registry import decomposition
from noxla_rules.value import Array, Dim, Value


@decomposition("lu")
@compute_in_float32
def decompose_lu(a: Array) -> list[Array]:
    def eliminate_column(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        a, permutation = state
        rows, columns = mx.make_row_indices(a), mx.make_column_indices(a)
        column = mx.get_column(a, k)
        pivot_index = mx.argmax_rows(jnp.where(rows >= k, mx.abs1(column), -1))
        row_order = mx.make_swap_permutation(a, k, pivot_index)
        a, column, permutation = (mx.gather_rows(x, row_order) for x in (a, column, permutation))
        multipliers = mx.apply_mask(rows > k, column) / mx.replace_zeros(mx.get_row(column, k))
        a = a - multipliers * mx.apply_mask(columns > k, mx.get_row(a, k))
        return (jnp.where((rows > k) & (columns == k), multipliers, a), permutation), pivot_index

    pivot_count = jax.core.min_dim(*a.shape[-2:])
    if pivot_count == 0:
        return [a, lax.full((*a.shape[:-2], 0), 0, np.int32), mx.make_identity_permutation(a)[..., 0]]
    initial_state = (a, mx.make_identity_permutation(a))
    (a, permutation), pivots = mx.scan_or_unroll(eliminate_column, initial_state, mx.make_indices(pivot_count))
    return [a, mx.stack_scalars(pivots), permutation[..., 0]]


@decomposition("lu_pivots_to_permutation")
def decompose_lu_pivots_to_permutation(pivots: Value, *, permutation_size: Dim) -> Array:
    def apply_swap(permutation: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
        row_order = mx.make_swap_permutation(permutation, *item)
        row_order = lax.clamp(np.int32(0), row_order, core.dim_as_value(permutation_size - 1))
        return mx.gather_rows(permutation, row_order), None

    identity = lax.broadcasted_iota(np.int32, (*pivots.shape[:-1], permutation_size, 1), pivots.ndim - 1)
    pivots = jnp.where(pivots < 0, pivots + core.dim_as_value(permutation_size), pivots)
    items = (mx.make_indices(pivots.shape[-1]), mx.split_rows(pivots[..., None]))
    return mx.scan_or_unroll(apply_swap, identity, items)[0][..., 0]
