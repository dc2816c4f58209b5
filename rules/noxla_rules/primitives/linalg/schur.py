"""The Schur form, by the implicitly shifted QR iteration (Golub and Van Loan, chapter 7.5).

An iteration applies one reflector that introduces the shifts, and then restores Hessenberg form. That reduction does
not change converged columns, so all matrices of a batch share one loop.
"""

from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import compute_in_float32
from noxla_rules.errors import LoweringError
from noxla_rules.ops import core
from noxla_rules.primitives.linalg import matrix_utils as mx
from noxla_rules.primitives.linalg.balancing import isolate_eigenvalues
from noxla_rules.primitives.linalg.householder import eliminate_column, make_reflector
from noxla_rules.primitives.math.working_precision import get_epsilon, select_by_precision
from noxla_rules.registry import decomposition
from noxla_rules.value import Array, Operand, is_complex

_MAX_ITERATIONS_PER_ROW = 30
_EXCEPTIONAL_SHIFT_INTERVAL = 10  # iterations without deflation


class SchurForm(NamedTuple):
    """The original matrix is basis @ matrix @ basis*."""

    matrix: Array
    basis: Array | None


@decomposition("schur")
@compute_in_float32
def decompose_schur(
    a: Array, *, compute_schur_vectors: bool, sort_eig_vals: bool, select_callable: object
) -> list[Array]:
    if sort_eig_vals:
        raise LoweringError("JAX does not define the sorted Schur form.", "Pass sort_eig_vals=False.")
    a, permutation, _ = isolate_eigenvalues(a)
    scale = mx.compute_safe_scale(a)
    (matrix, basis), converged = compute_schur_form(mx.divide_by_real(a, scale), compute_schur_vectors)
    results = [matrix * scale] if basis is None else [matrix * scale, mx.gather_rows(basis, permutation)]
    return [mx.mask_with_nan(converged, x) for x in results]


def compute_schur_form(a: Array, compute_basis: bool) -> tuple[SchurForm, Array]:
    """Return the Schur form of `a`, which was divided by `compute_safe_scale`, and whether each matrix converged."""
    size = core.dim_as_value(a.shape[-1])
    is_finite = mx.reduce_all(jnp.isfinite(a))

    def run_iteration(state: tuple[Array, Array, Array, SchurForm]) -> tuple[Array, Array, Array, SchurForm]:
        iteration_count, stall_count, last, form = state
        first = _find_block_start(form.matrix, last)
        reflector, _ = make_reflector(_compute_shifted_column(form.matrix, first, last, stall_count).mT, first)
        transposed = _transpose_form(form)
        matrix = reflector.apply_right(reflector.invert().apply_left(transposed.matrix))
        with_bulge = SchurForm(matrix, None if transposed.basis is None else reflector.apply_right(transposed.basis))
        start, stop = jnp.where(last > 0, first, size).min(), last.max()
        form = _deflate_subdiagonal(_transpose_form(_reduce_to_hessenberg(with_bulge, start, stop)))
        new_last = _find_block_end(form.matrix)
        return iteration_count + 1, mx.apply_mask(new_last == last, stall_count + 1), new_last, form

    def should_continue(state: tuple[Array, Array, Array, SchurForm]) -> Array:
        return (state[0] < _MAX_ITERATIONS_PER_ROW * jnp.maximum(size, 10)) & (state[2] > 0).any()

    form = SchurForm(mx.apply_mask(is_finite, a).mT, mx.make_identity(a, *a.shape[-2:]) if compute_basis else None)
    form = _deflate_subdiagonal(
        _transpose_form(_reduce_to_hessenberg(form, np.int32(0), core.dim_as_value(a.shape[-1] - 1)))
    )
    last = _find_block_end(form.matrix)
    _, _, last, form = lax.while_loop(should_continue, run_iteration, (np.int32(0), jnp.zeros_like(last), last, form))
    if not is_complex(a):
        form = _triangularize_real_blocks(_standardize_complex_blocks(form))
    return form, is_finite & (last == 0)


def _transpose_form(form: SchurForm) -> SchurForm:
    return SchurForm(form.matrix.mT, None if form.basis is None else form.basis.mT)


def _reduce_to_hessenberg(transposed: SchurForm, start: Operand, stop: Operand) -> SchurForm:
    """Reduce the columns in [start, stop) to Hessenberg form."""

    def reduce_column(k: Array, form: SchurForm) -> SchurForm:
        matrix, reflector = eliminate_column(form.matrix, k, k + 1, packed=False)
        matrix = reflector.apply_right(matrix)
        return SchurForm(matrix, None if form.basis is None else reflector.apply_right(form.basis))

    return lax.fori_loop(start, stop, reduce_column, transposed)


def _deflate_subdiagonal(form: SchurForm) -> SchurForm:
    """Set the negligible subdiagonal elements of `form.matrix` to 0."""
    h, finfo = form.matrix, np.finfo(form.matrix.dtype)
    diagonal, subdiagonal = mx.abs1(mx.get_diagonal(h)), mx.abs1(mx.get_diagonal(h, -1))
    local_scale = diagonal + mx.shift_rows(diagonal, -1)
    subdiagonal_scale = mx.shift_rows(subdiagonal, -1) + mx.shift_rows(subdiagonal, 1)
    # If the diagonal is itself negligible, as in a skew-symmetric matrix, the subdiagonal gives the scale.
    epsilon = get_epsilon(diagonal)
    local_scale = jnp.where(local_scale <= epsilon * subdiagonal_scale, subdiagonal_scale, local_scale)
    tolerance = epsilon * local_scale + select_by_precision(diagonal, finfo.tiny / finfo.eps, 2.0**-14)
    is_negligible = subdiagonal <= tolerance
    is_kept = ~is_negligible | (mx.make_row_indices(h) <= mx.make_column_indices(h))
    return SchurForm(mx.apply_mask(is_kept, h), form.basis)


def _find_block_end(h: Array) -> Array:
    """Return the last row index of the last unreduced block of `h`, or 0. A real 2 x 2 block counts as reduced."""
    subdiagonal = mx.abs1(mx.get_diagonal(h, -1))
    is_unreduced = subdiagonal > 0 if is_complex(h) else (subdiagonal > 0) & (mx.shift_rows(subdiagonal, -1) > 0)
    return mx.apply_mask(is_unreduced, mx.make_row_indices(h)).max(-2, keepdims=True)


def _find_block_start(h: Array, last: Array) -> Array:
    rows = mx.make_row_indices(h)
    return mx.apply_mask((mx.get_diagonal(h, -1) == 0) & (rows <= last), rows).max(-2, keepdims=True)


def _compute_shifted_column(h: Array, first: Array, last: Array, stall_count: Array) -> Array:
    """Return column `first` of h - s if `h` is complex, or of (h - s)(h - s*) if it is real, for the shift s."""
    rows = mx.make_row_indices(h)
    previous = jnp.maximum(last - 1, 0)
    block_indices = jnp.concatenate([previous, last], -2)
    block = mx.gather_rows(mx.gather_rows(h, block_indices).mT, block_indices)
    a, c, b, d = (block[..., i : i + 1, j : j + 1] for i in (0, 1) for j in (0, 1))
    half_gap, root, is_conjugate_pair = _solve_2x2_eigenvalues(a, b, c, d)
    shift = jnp.where(is_conjugate_pair, d + half_gap, d - b * c / mx.replace_zeros(half_gap + root))
    imag_squared = mx.apply_mask(is_conjugate_pair, root * root)
    # LAPACK's exceptional shifts break the cycles of the standard shifts.
    is_exceptional = lax.rem(stall_count, np.int32(_EXCEPTIONAL_SHIFT_INTERVAL)) == _EXCEPTIONAL_SHIFT_INTERVAL - 1
    exceptional_shift = mx.abs1(c) + mx.abs1(mx.gather_rows(mx.get_diagonal(h, -1), previous))
    shift = jnp.where(is_exceptional, d + 0.75 * exceptional_shift, shift)
    imag_squared = jnp.where(is_exceptional, 0.4375 * exceptional_shift * exceptional_shift, imag_squared)
    unit = (rows == first).astype(h.dtype)
    column = mx.apply_mask(rows >= first, mx.gather_rows(h.mT, first).mT) - shift * unit
    if not is_complex(h):
        column = (h - shift * mx.make_identity(h, *h.shape[-2:])) @ column + imag_squared * unit
    return mx.apply_mask((last > 0) & (rows >= first), column)


def _solve_2x2_eigenvalues(a: Array, b: Array, c: Array, d: Array) -> tuple[Array, Array, Array]:
    """Return (p, r, is_conjugate_pair) for the matrix [[a, b], [c, d]].

    Its eigenvalues are d + p +- ir if is_conjugate_pair, and d + p +- r otherwise. The sign of r avoids cancellation in
    p + r.
    """
    half_gap = (a - d) * 0.5
    discriminant = half_gap * half_gap + b * c
    if is_complex(a):
        root = lax.sqrt(discriminant)
        return half_gap, mx.flip_sign(root, (half_gap.conj() * root).real), np.asarray(False)
    return half_gap, mx.flip_sign(lax.sqrt(abs(discriminant)), half_gap), discriminant < 0


def get_diagonal_blocks(h: Array) -> tuple[Array, Array, Array, Array]:
    """Return the elements, in row-major order, of the 2 x 2 diagonal block that starts at each row of `h`."""
    diagonal = mx.get_diagonal(h)
    return diagonal, mx.get_diagonal(h, 1), mx.shift_rows(mx.get_diagonal(h, -1), 1), mx.shift_rows(diagonal, 1)


def rotate_blocks(form: SchurForm, is_selected: Array, x: Array, y: Array) -> SchurForm:
    """Rotate the basis of each 2 x 2 block marked in `is_selected`, so that its first vector is parallel to (x, y)."""
    norm = mx.compute_row_norms(jnp.concatenate([x, y], -1))
    cosine, sine = (mx.apply_mask(is_selected, mx.divide_by_real(part, norm)) for part in (x, y))
    is_unchanged = ~is_selected & ~mx.shift_rows(is_selected, -1)
    offsets = mx.make_column_indices(form.matrix) - mx.make_row_indices(form.matrix)
    bands = {0: cosine + mx.shift_rows(cosine.conj(), -1) + is_unchanged, 1: -sine.conj(), -1: mx.shift_rows(sine, -1)}
    rotation = cast(Array, sum(mx.apply_mask(offsets == offset, band) for offset, band in bands.items()))
    matrix = mx.conj_transpose(rotation) @ form.matrix @ rotation
    return SchurForm(matrix, None if form.basis is None else form.basis @ rotation)


def _standardize_complex_blocks(form: SchurForm) -> SchurForm:
    """Equalize the diagonal of each block with complex eigenvalues, the standard form of LAPACK's lanv2."""
    a, b, c, d = get_diagonal_blocks(form.matrix)
    is_selected = _solve_2x2_eigenvalues(a, b, c, d)[2] & (a != d)
    radius = mx.compute_row_norms(jnp.concatenate([b + c, a - d], -1))
    matrix, basis = rotate_blocks(form, is_selected, radius + abs(b + c), mx.flip_sign(d - a, b + c))
    mean = mx.apply_mask(is_selected, (a + d) * 0.5)
    is_block_row = is_selected | mx.shift_rows(is_selected, -1)
    is_block_diagonal = is_block_row & (mx.make_row_indices(matrix) == mx.make_column_indices(matrix))
    return SchurForm(jnp.where(is_block_diagonal, mean + mx.shift_rows(mean, -1), matrix), basis)


def _triangularize_real_blocks(form: SchurForm) -> SchurForm:
    """Make each 2 x 2 block with real eigenvalues upper triangular."""
    a, b, c, d = get_diagonal_blocks(form.matrix)
    half_gap, root, is_conjugate_pair = _solve_2x2_eigenvalues(a, b, c, d)
    is_selected = (c != 0) & ~is_conjugate_pair
    matrix, basis = rotate_blocks(form, is_selected, half_gap + root, c)
    is_kept = ~is_selected.mT | (mx.make_row_indices(matrix) <= mx.make_column_indices(matrix))
    return SchurForm(mx.apply_mask(is_kept, matrix), basis)
