"""Eigenvalues and eigenvectors of general matrices, from the Schur form."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import compute_in_float32
from noxla_rules.primitives.linalg import balancing, schur
from noxla_rules.primitives.linalg import matrix_utils as mx
from noxla_rules.primitives.math.working_precision import get_epsilon, select_by_precision
from noxla_rules.registry import decomposition
from noxla_rules.value import Array, is_complex


@decomposition("eig")
@compute_in_float32
def decompose_eig(
    a: Array,
    *,
    compute_left_eigenvectors: bool,
    compute_right_eigenvectors: bool,
    enable_eigvec_derivs: bool,
    implementation: object,
) -> list[Array]:
    a, permutation, is_active = balancing.isolate_eigenvalues(a)
    balancing_scales = balancing.compute_balancing_scales(a, is_active)
    a = mx.divide_by_real(a, balancing_scales / balancing_scales.mT)
    scale = mx.compute_safe_scale(a)
    compute_basis = compute_left_eigenvectors or compute_right_eigenvectors
    form, converged = schur.compute_schur_form(mx.divide_by_real(a, scale), compute_basis)
    values, (matrix, basis) = (mx.get_diagonal(form.matrix), form) if is_complex(a) else _convert_to_complex_schur(form)
    vectors = []
    if compute_left_eigenvectors:  # the conjugate transpose is upper triangular with both axes reversed
        flipped_matrix = jnp.flip(mx.conj_transpose(matrix), (-2, -1))
        flipped_vectors = _compute_triangular_eigenvectors(flipped_matrix, jnp.flip(values.conj(), -2))
        vectors.append(mx.divide_by_real(basis @ jnp.flip(flipped_vectors, (-2, -1)), balancing_scales))
    if compute_right_eigenvectors:
        vectors.append(basis @ _compute_triangular_eigenvectors(matrix, values) * balancing_scales)
    rows = [mx.gather_rows(columns, permutation).mT for columns in vectors]
    rows = [_normalize_eigenvectors(x) if is_complex(a) else _normalize_conjugate_pairs(x, values) for x in rows]
    return [mx.mask_with_nan(converged, values * scale)[..., 0], *(mx.mask_with_nan(converged, x.mT) for x in rows)]


def _convert_to_complex_schur(form: schur.SchurForm) -> tuple[Array, schur.SchurForm]:
    """Return the eigenvalues of a real Schur `form`, in exactly conjugate pairs, and the complex Schur form."""
    diagonal, b, c, _ = schur.get_diagonal_blocks(form.matrix)
    imag = lax.sqrt(abs(b)) * lax.sqrt(abs(c))
    values = lax.complex(diagonal, imag - mx.shift_rows(imag, -1))
    form = jax.tree.map(lambda x: x.astype(values.dtype), form)
    return values, schur.rotate_blocks(form, c != 0, lax.complex(jnp.zeros_like(imag), imag), c.astype(values.dtype))


def _compute_triangular_eigenvectors(matrix: Array, values: Array) -> Array:
    """Return the eigenvectors of the upper triangular `matrix` as columns, by one back substitution."""
    finfo, rows, columns = np.finfo(values.dtype), mx.make_row_indices(matrix), mx.make_column_indices(matrix)
    # Equal eigenvalues are perturbed by `min_gap`, as in LAPACK's trevc.
    magnitudes = mx.abs1(values.mT)
    min_gap = get_epsilon(magnitudes) * magnitudes + select_by_precision(magnitudes, finfo.tiny**0.5, 2.0**-14)

    def solve_row(x: Array, item: tuple[Array, Array, Array]) -> tuple[Array, None]:
        k, coefficients, value = item
        gap = jnp.where(mx.abs1(values.mT - value) < min_gap, -min_gap, values.mT - value)
        rhs = coefficients @ x
        # Scaling each column first bounds its elements by about 1, which prevents overflow.
        column_scale = mx.abs1(gap) / jnp.maximum(mx.abs1(rhs), mx.abs1(gap))
        return mx.set_row(x * column_scale, k, rhs * column_scale / gap + (columns == k)), None

    indices, strict_upper = mx.make_indices(matrix.shape[-1]), mx.apply_mask(rows < columns, matrix)
    items = (indices, mx.split_rows(strict_upper), mx.split_rows(values))
    return lax.scan(solve_row, jnp.zeros_like(matrix), items, reverse=True)[0]


def _get_largest_element(rows: Array) -> Array:
    index = lax.argmax(mx.abs_squared(rows), rows.ndim - 1, np.int32)[..., None]
    return mx.apply_mask(mx.make_column_indices(rows) == index, rows).sum(-1, keepdims=True)


def _normalize_eigenvectors(rows: Array) -> Array:
    """Scale each of `rows` so that its norm is 1 and its largest element is real and positive."""
    rows = mx.divide_by_real(rows, mx.compute_row_norms(rows))
    largest = _get_largest_element(rows)
    return rows * mx.divide_by_real(largest.conj(), abs(largest))


def _normalize_conjugate_pairs(rows: Array, values: Array) -> Array:
    """Normalize a real matrix's eigenvectors: real for a real eigenvalue, and conjugate for a conjugate pair."""
    real, normalized = mx.divide_by_real(rows.real, mx.compute_row_norms(rows.real)), _normalize_eigenvectors(rows)
    return jnp.where(
        values.imag > 0, normalized, jnp.where(values.imag < 0, mx.shift_rows(normalized.conj(), -1), real)
    )
