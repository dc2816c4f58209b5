"""The Cholesky factorization and its rank-1 update."""

import jax.numpy as jnp
from jax import lax

from noxla_rules.context import compute_in_float32
from noxla_rules.primitives.linalg import matrix_utils as mx
from noxla_rules.registry import decomposition
from noxla_rules.value import Array, Value


@decomposition("cholesky")
@compute_in_float32
def decompose_cholesky(a: Value) -> Array:
    def factor_row(residual: Array, k: Array) -> tuple[Array, tuple[Array, Array]]:
        row = mx.apply_mask(mx.make_column_indices(residual) >= k, mx.get_row(residual, k))
        pivot = mx.get_column(row, k).real
        factor = mx.divide_by_real(row, lax.sqrt(pivot))
        return residual - mx.conj_transpose(factor) * factor, (factor, pivot)

    _, outputs = mx.scan_or_unroll(factor_row, mx.make_hermitian(a), mx.make_indices(a.shape[-1]))
    factors, pivots = outputs
    return mx.mask_with_nan((pivots > 0).all(0), mx.conj_transpose(mx.stack_rows(factors)))


@decomposition("cholesky_update")
@compute_in_float32
def decompose_cholesky_update(r: Value, w: Value) -> Array:
    """Apply one Givens rotation per row. JAX's lowering unrolls the rows, so it needs a static size."""

    def apply_givens_rotation(residual: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
        k, row = item
        x, y = mx.get_column(row, k), mx.get_column(residual, k)
        norm = mx.replace_zeros(mx.compute_row_norms(jnp.concatenate([x, y], -1)))
        cosine, sine = jnp.where(y == 0, 1, x / norm), y / norm
        return cosine * residual - sine * row, cosine * row + sine * residual

    residual, items = w[..., None, :], (mx.make_indices(r.shape[-1]), mx.split_rows(r))
    return mx.stack_rows(mx.scan_or_unroll(apply_givens_rotation, residual, items)[1])
