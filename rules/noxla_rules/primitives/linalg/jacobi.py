"""Hermitian eigenproblems and singular values, by Jacobi's method.

Round r of a sweep rotates all row pairs (i, j) with i + j = r (mod n) in parallel, so n rounds cover every pair. Sweeps
repeat until every pair is orthogonal to working precision.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import compute_in_float32, get_result_type
from noxla_rules.ops import core
from noxla_rules.primitives.linalg import matrix_utils as mx
from noxla_rules.primitives.linalg import qr
from noxla_rules.primitives.linalg.householder import apply_reflectors
from noxla_rules.primitives.math.working_precision import get_epsilon, select_by_precision
from noxla_rules.registry import decomposition
from noxla_rules.value import Array, Dim, Value, is_complex, is_static

_MAX_SWEEP_COUNT = 60


class Pairing(NamedTuple):
    """For each row: its partner's index, the pair's lower index, and the sign of its sine (0 if it is unpaired)."""

    partner: Array
    lower_index: Array
    sine_sign: Array

    def gather_partners(self, a: Array) -> Array:
        return core.take(a, self.partner, axis=a.ndim - 2)

    def make_rotation(self, diagonal: Array, off_diagonal: Array, tolerance: Array) -> Callable[[Array], Array]:
        """Return the row rotation that diagonalizes each pair's 2 x 2 Hermitian block.

        The block's elements are the two rows' `diagonal` and their `off_diagonal`.
        """
        partner_diagonal = self.gather_partners(diagonal)
        half_gap = (partner_diagonal - diagonal) * 0.5
        scale = abs(half_gap) + mx.abs1(off_diagonal)
        gap, scaled_off_diagonal = half_gap / scale, mx.divide_by_real(off_diagonal, scale)
        radius = lax.sqrt(gap * gap + mx.abs_squared(scaled_off_diagonal))
        sine = mx.divide_by_real(scaled_off_diagonal, mx.flip_sign(lax.sqrt(2 * radius * (radius + abs(gap))), gap))
        sine = mx.apply_mask(_needs_rotation(diagonal, partner_diagonal, off_diagonal, tolerance), sine)
        # Both rows use the angle of `lower_index`, since their own angles may round differently.
        sine = core.take(sine, self.lower_index, axis=sine.ndim - 2)
        sign = self.sine_sign
        sine = lax.complex(sine.real * sign, -sine.imag * abs(sign)) if is_complex(sine) else sine * sign
        # Rutishauser's form. A cosine that rounds to 1 would increase the row norms in every round.
        versine = mx.abs_squared(sine) / (1 + lax.sqrt(1 - mx.abs_squared(sine)))
        return lambda a: a + (sine * self.gather_partners(a) - versine * a)


def _make_pairings(size: Dim, dtype: np.dtype) -> Pairing:
    rows, rounds = mx.make_indices(size)[None], mx.make_indices(size)[:, None]
    partner = jnp.where(rounds >= rows, rounds - rows, rounds - rows + core.dim_as_value(size))
    return Pairing(partner, jnp.minimum(rows, partner), jnp.sign(rows - partner).astype(dtype)[..., None])


def _needs_rotation(diagonal: Array, partner_diagonal: Array, off_diagonal: Array, tolerance: Array) -> Array:
    """Test `off_diagonal` relative to the diagonal, which keeps small values accurate (Demmel and Veselic, 1992)."""
    finfo = np.finfo(diagonal.dtype)
    absolute_tolerance = select_by_precision(diagonal, finfo.tiny / finfo.eps**2, 2.0**-14)
    magnitude = mx.abs1(off_diagonal)
    geometric_mean = lax.sqrt(abs(diagonal)) * lax.sqrt(abs(partner_diagonal))
    return magnitude > tolerance * (geometric_mean * get_epsilon(diagonal) + absolute_tolerance)


def _run_sweeps[State: tuple[Array, Array | None]](
    state: State,
    run_round: Callable[[State, Pairing], tuple[State, None]],
    compute_gram: Callable[[Array], Array],
    tolerance: Array,
    postprocess: Callable[[Array], Array] = lambda a: a,
) -> tuple[State, Array]:
    """Sweep until `compute_gram(matrix)` is diagonal. Return the state, and whether each matrix converged.

    `state` is the matrix and the accumulated rotations, which are None if no vectors are requested.
    """
    pairings = _make_pairings(state[0].shape[-2], state[0].real.dtype)

    def is_unconverged(a: Array) -> Array:
        gram = compute_gram(a)
        diagonal = mx.get_diagonal(gram.real)
        # Use twice the rotations' tolerance, since `run_round` rounds these sums differently.
        needs_rotation = _needs_rotation(diagonal, diagonal.mT, gram, 2 * tolerance)
        is_upper = mx.make_row_indices(gram) < mx.make_column_indices(gram)
        return (needs_rotation & is_upper).any((-2, -1), keepdims=True)

    def run_sweep(carry: tuple[Array, Array, State]) -> tuple[Array, Array, tuple[Array, Array | None]]:
        sweep_count, _, state = carry
        a, rotations = lax.scan(run_round, state, pairings)[0]
        return sweep_count + 1, is_unconverged(postprocess(a)), (postprocess(a), rotations)

    initial_state = (np.int32(0), lax.full((*state[0].shape[:-2], 1, 1), True), state)
    _, unconverged, state = lax.while_loop(
        lambda carry: (carry[0] < _MAX_SWEEP_COUNT) & carry[1].any(), run_sweep, initial_state
    )
    return state, ~unconverged


@decomposition("eigh")
@compute_in_float32
def decompose_eigh(
    a: Array, *, lower: bool, sort_eigenvalues: bool, subset_by_index: tuple[int, int] | None, algorithm: object
) -> list[Array]:
    size, tolerance = a.shape[-1], np.asarray(2, a.real.dtype)
    a = mx.make_hermitian(a if lower else mx.conj_transpose(a))
    scale = mx.compute_safe_scale(a)

    def run_round(state: tuple[Array, Array], pairing: Pairing) -> tuple[tuple[Array, Array], None]:
        flat = lax.reshape(state[0], (*a.shape[:-2], size * size, 1))
        row_offsets = mx.make_indices(size) * core.dim_as_value(size)
        diagonal, off_diagonal = (
            core.take(flat, row_offsets + j, axis=a.ndim - 2) for j in (mx.make_indices(size), pairing.partner)
        )
        rotate_rows = pairing.make_rotation(diagonal.real, off_diagonal, tolerance)
        return (rotate_rows(mx.conj_transpose(rotate_rows(state[0]))), rotate_rows(state[1])), None

    # Rotations cannot remove the skew-Hermitian rounding error, so each sweep symmetrizes the matrix.
    initial_state = (mx.divide_by_real(a, scale), mx.make_identity(a, size, size))
    (diagonalized, rotations), converged = _run_sweeps(
        initial_state, run_round, lambda a: a, tolerance, lambda a: (a + mx.conj_transpose(a)) * 0.5
    )
    values = mx.get_diagonal(diagonalized.real)
    sort_order = mx.argsort_rows(values)[..., slice(*subset_by_index or [None]), :]
    converged &= mx.reduce_all(jnp.isfinite(a))
    vectors = mx.conj_transpose(mx.gather_rows(rotations, sort_order))
    values = mx.gather_rows(values, sort_order) * scale
    return [mx.mask_with_nan(converged, vectors), mx.mask_with_nan(converged, values)[..., 0]]


@decomposition("svd")
@compute_in_float32
def decompose_svd(
    a: Value, *, full_matrices: bool, compute_uv: bool, subset_by_index: tuple[int, int] | None, algorithm: object
) -> list[Array]:
    row_count, column_count = a.shape[-2:]
    if 0 in (row_count, column_count):
        bases = [mx.make_identity(a, *get_result_type(i).shape[-2:]) for i in (1, 2) if compute_uv]
        return [lax.full(get_result_type().shape, 0, a.real.dtype), *bases]
    is_wide = is_static((row_count, column_count)) and row_count < column_count
    values, *bases = _compute_svd(mx.conj_transpose(a) if is_wide else a, full_matrices, compute_uv)
    subset = slice(*subset_by_index or [None])
    if not compute_uv:
        return [values[..., subset]]
    left, right = (basis if full_matrices else basis[..., subset] for basis in bases[:: -1 if is_wide else 1])
    return [values[..., subset], left, mx.conj_transpose(right)]


def _compute_svd(a: Array, full_matrices: bool, compute_uv: bool) -> list[Array]:
    """Return s, u and v. Pivoted QR preconditions `a`, which reduces the sweep count (Drmac and Veselic, 2008)."""
    row_count, column_count = a.shape[-2:]
    rank, scale = jax.core.min_dim(row_count, column_count), mx.compute_safe_scale(a)
    packed, taus, permutation = qr.compute_pivoted_qr(mx.divide_by_real(a, scale))
    initial_state = (qr.get_upper_triangle(packed, rank), mx.make_identity(a, rank, rank) if compute_uv else None)
    (orthogonal, rotations), converged = _orthogonalize_rows(initial_state)
    converged &= mx.reduce_all(jnp.isfinite(a))
    norms = mx.compute_row_norms(orthogonal)
    sort_order = mx.argsort_rows(-norms)
    values = mx.mask_with_nan(converged, mx.gather_rows(norms, sort_order) * scale)[..., 0]
    if rotations is None:
        return [values]
    left_size, right_size = (row_count, column_count) if full_matrices else (rank, rank)
    left = _embed_in_identity(mx.conj_transpose(mx.gather_rows(rotations, sort_order)), row_count, left_size)
    right = _complete_basis(mx.conj_transpose(mx.gather_rows(orthogonal, sort_order)), right_size)
    bases = apply_reflectors(packed, taus, left), mx.gather_rows(right, mx.argsort_rows(permutation))
    return [values, *(mx.mask_with_nan(converged, basis) for basis in bases)]


def _orthogonalize_rows[State: tuple[Array, Array | None]](state: State) -> tuple[State, Array]:
    tolerance = 1 + lax.sqrt(lax.convert_element_type(core.dim_as_value(state[0].shape[-1]), state[0].real.dtype))

    def run_round(state: State, pairing: Pairing) -> tuple[State, None]:
        a = state[0]
        off_diagonal = (a * pairing.gather_partners(a).conj()).sum(-1, keepdims=True)
        rotate_rows = pairing.make_rotation(mx.abs_squared(a).sum(-1, keepdims=True), off_diagonal, tolerance)
        return jax.tree.map(rotate_rows, state), None

    return _run_sweeps(state, run_round, lambda a: a @ mx.conj_transpose(a), tolerance)


def _embed_in_identity(block: Array, row_count: Dim, column_count: Dim) -> Array:
    """Return an identity matrix of shape [row_count, column_count] whose top left corner is the square `block`."""
    size = block.shape[-1]
    padding_config = [*[(0, 0, 0)] * (block.ndim - 2), (0, row_count - size, 0), (0, column_count - size, 0)]
    padded = lax.pad(block, np.zeros((), block.dtype), padding_config)
    is_block_column = mx.make_column_indices(padded) < core.dim_as_value(size)
    return jnp.where(is_block_column, padded, mx.make_identity(block, row_count, column_count))


def _complete_basis(orthogonal: Array, column_count: Dim) -> Array:
    """Normalize the columns of `orthogonal`, and extend them to `column_count`. Trailing column_count may be zero."""
    packed, taus = qr.compute_packed_qr(orthogonal)
    size = taus.shape[-1]
    signs = mx.flip_sign(mx.make_identity(packed, size, size), mx.get_diagonal(packed[..., :size, :].real))
    return apply_reflectors(packed, taus, _embed_in_identity(signs, packed.shape[-2], column_count))
