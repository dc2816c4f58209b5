"""QR factorization, with and without column pivoting."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import compute_in_float32
from noxla_rules.primitives.linalg import matrix_utils as mx
from noxla_rules.primitives.linalg.householder import apply_reflectors, eliminate_column
from noxla_rules.registry import decomposition
from noxla_rules.value import Array, Dim, Value


@decomposition("geqrf")
@compute_in_float32
def decompose_geqrf(a: Value) -> tuple[Array, Array]:
    return compute_packed_qr(a)


def compute_packed_qr(a: Array) -> tuple[Array, Array]:
    """Return the packed factors and the taus, as LAPACK's geqrf does."""

    def factor_column(transposed: Array, k: Array) -> tuple[Array, Array]:
        transposed, reflector = eliminate_column(transposed, k, k, packed=True)
        return transposed, reflector.tau

    transposed, taus = mx.scan_or_unroll(factor_column, a.mT, mx.make_indices(jax.core.min_dim(*a.shape[-2:])))
    return transposed.mT, mx.stack_scalars(taus)


def compute_pivoted_qr(a: Array, is_leading: Array | None = None) -> tuple[Array, Array, Array]:
    """Return the packed factors, the taus and the column permutation, as LAPACK's geqp3 does.

    The columns marked in `is_leading` come first. After those, the pivot is the column with the largest norm.
    """

    def factor_column(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        transposed, permutation = state
        norms = mx.compute_row_norms(mx.apply_mask(mx.make_column_indices(transposed) >= k, transposed))
        if is_leading is not None:
            norms = jnp.where(mx.gather_rows(is_leading, permutation), np.inf, norms)
        pivot_index = mx.argmax_rows(jnp.where(mx.make_row_indices(norms) >= k, norms, -1))
        column_order = mx.make_swap_permutation(transposed, k, pivot_index)
        transposed, reflector = eliminate_column(mx.gather_rows(transposed, column_order), k, k, packed=True)
        return (transposed, mx.gather_rows(permutation, column_order)), reflector.tau

    initial_state = (a.mT, mx.make_identity_permutation(a.mT))
    indices = mx.make_indices(jax.core.min_dim(*a.shape[-2:]))
    (transposed, permutation), taus = mx.scan_or_unroll(factor_column, initial_state, indices)
    return transposed.mT, mx.stack_scalars(taus), permutation


@decomposition("geqp3")
@compute_in_float32
def decompose_geqp3(a: Value, jpvt: Value, *, use_magma: object) -> list[Array]:
    if 0 in a.shape[-2:]:
        return [a, mx.make_identity_permutation(a.mT)[..., 0] + 1, lax.full((*a.shape[:-2], 0), 0, a.dtype)]
    packed, taus, permutation = compute_pivoted_qr(a, jpvt[..., None] != 0)
    return [packed, permutation[..., 0] + 1, taus]


def get_upper_triangle(packed: Array, row_count: Dim) -> Array:
    """Return the upper triangle of the first `row_count` rows of `packed`."""
    top = packed[..., :row_count, :]
    return mx.apply_mask(mx.make_row_indices(top) <= mx.make_column_indices(top), top)


@decomposition("qr")
@compute_in_float32
def decompose_qr(a: Value, *, pivoting: bool, full_matrices: bool, use_magma: object) -> list[Array]:
    row_count, column_count = a.shape[-2:]
    basis_size = row_count if full_matrices else jax.core.min_dim(row_count, column_count)
    basis = mx.make_identity(a, row_count, basis_size)
    if 0 in (row_count, column_count):
        r = get_upper_triangle(a, basis_size)
        return [basis, r, lax.full((*a.shape[:-2], column_count), 0, np.int32)] if pivoting else [basis, r]
    packed, taus, *permutation = compute_pivoted_qr(a) if pivoting else compute_packed_qr(a)
    q, r = apply_reflectors(packed, taus, basis), get_upper_triangle(packed, basis_size)
    return [q, r, *(column[..., 0] for column in permutation)]
