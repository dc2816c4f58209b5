"""Factorizations whose results are unique, or follow LAPACK's conventions, and the solvers built on them."""

import itertools

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
from jax import lax
from jax._src.lax.linalg import geqp3, geqrf

from support import ALL_TARGETS, assert_matches_jax, sample_normal

# Complex numbers are lowered to real ones, so one target is enough.
DTYPE_TARGETS = [(np.float32, ALL_TARGETS), (np.complex64, "tflite")]
for_real_and_complex = pytest.mark.parametrize(("dtype", "targets"), DTYPE_TARGETS, ids=["real", "complex"])


def sample_matrices(*shape, dtype=np.float32, seed=0):
    real = sample_normal(*shape, seed=seed)
    return (real + 1j * sample_normal(*shape, seed=seed + 1) if np.dtype(dtype).kind == "c" else real).astype(dtype)


def sample_positive_definite(*shape, dtype=np.float32):
    a = sample_matrices(*shape, dtype=dtype)
    return a @ a.conj().mT + shape[-1] * np.eye(shape[-1], dtype=dtype)


def compute_factorizations(a):
    return lax.linalg.lu(a), jnp.linalg.qr(a), jnp.linalg.qr(a, "complete"), lax.linalg.qr(a, pivoting=True)


@for_real_and_complex
def test_cholesky_is_nan_for_each_matrix_that_is_not_positive_definite(dtype, targets):
    a = sample_positive_definite(4, 7, 7, dtype=dtype)
    a[1, 6, 6], a[2] = -1, 0
    a[3, 0, 5] = np.nan  # never read

    def fn(a):
        return [lax.linalg.cholesky(x, symmetrize_input=False) for x in (a, a[:, :2, :2])]

    assert_matches_jax(fn, a, shapes=["b, ..."], also=[(a[:1],)], targets=targets)


def test_cholesky_update_and_symmetric_product():
    def fn(r, w):
        return lax.linalg.cholesky_update(r, w), lax.linalg.symmetric_product(r[:, :3], r, alpha=2.0, beta=-0.5)

    r = np.linalg.cholesky(sample_positive_definite(6, 6)).T
    assert_matches_jax(fn, r, sample_normal(6), also=[(-r, np.float32([0, 0, 1, 0, 2, 0]))])


def test_cholesky_update_of_a_symbolic_size():
    large, small = ((np.linalg.cholesky(sample_positive_definite(n, n)).T, sample_normal(n)) for n in (6, 2))
    assert_matches_jax(lax.linalg.cholesky_update, *large, shapes=["n, n", "n"], also=[small], targets="tflite")


@for_real_and_complex
def test_triangular_solve_with_any_options_reads_one_triangle(dtype, targets):
    def fn(a, b):
        solutions = []
        for left, lower, transpose in itertools.product([False, True], repeat=3):
            triangle = jnp.where(np.tri(5, dtype=bool) if lower else np.tri(5, dtype=bool).T, a, np.nan)
            options = {"left_side": left, "lower": lower, "transpose_a": transpose}
            options |= {"conjugate_a": left != lower, "unit_diagonal": lower != transpose}
            solutions.append(lax.linalg.triangular_solve(triangle, b if left else b.mT, **options))
        return solutions

    assert_matches_jax(
        fn,
        sample_matrices(2, 5, 5, dtype=dtype) + 3 * np.eye(5, dtype=dtype),
        sample_matrices(2, 5, 3, dtype=dtype),
        targets=targets,
    )


def test_a_zero_pivot_affects_only_later_rows():
    a = np.tril(np.ones((5, 5), np.float32))
    a[3, 3] = 0
    assert_matches_jax(lambda a, b: jsl.solve_triangular(a, b, lower=True), a, sample_normal(5, 2))


@for_real_and_complex
@pytest.mark.parametrize("shape", [(7, 5), (2, 3)])
def test_lu_and_qr_follow_lapack(shape, dtype, targets):
    a = sample_matrices(4, *shape, dtype=dtype)
    a[1], a[2, :, 1], a[3] = 0, 0, np.triu(a[3])
    assert_matches_jax(compute_factorizations, a, shapes=["b, ..."], also=[(a[:1],)], targets=targets)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_qr_where_squares_overflow_or_underflow(scale):
    assert_matches_jax(jnp.linalg.qr, sample_normal(5, 5) * np.float32(scale), targets="tflite")


def test_empty_and_single_element_matrices():
    def fn(*matrices):
        return [(compute_factorizations(a), jnp.linalg.svd(a, compute_uv=False)) for a in matrices]

    assert_matches_jax(
        fn,
        sample_normal(1, 1),
        sample_normal(0, 3),
        sample_normal(2, 3, 0),
        sample_normal(0, 2, 2),
        targets=("tflite", "tensorflow"),
    )


@for_real_and_complex
def test_packed_reflectors(dtype, targets):
    def fn(a, c):
        packed, taus = geqrf(a)
        products = [
            lax.linalg.ormqr(packed, taus, c if left else c.mT, left=left, transpose=transpose)
            for left, transpose in itertools.product([False, True], repeat=2)
        ]
        leading = geqp3(a, np.int32([[0, 0, 1, 0, 1], [0] * 5]))
        return packed, taus, products, lax.linalg.householder_product(packed, taus[:, :3]), leading

    assert_matches_jax(
        fn, sample_matrices(2, 6, 5, dtype=dtype), sample_matrices(2, 6, 2, dtype=dtype, seed=2), targets=targets
    )


@for_real_and_complex
def test_hessenberg_and_tridiagonal(dtype, targets):
    def fn(a):
        return lax.linalg.hessenberg(a), [lax.linalg.tridiagonal(a, lower=lower) for lower in (False, True)]

    assert_matches_jax(fn, sample_matrices(2, 6, 6, dtype=dtype), targets=targets)


@for_real_and_complex
def test_tridiagonal_solve_exchanges_rows_and_is_nan_when_singular(dtype, targets):
    dl, d, du = sample_matrices(3, 3, 6, dtype=dtype)
    d[1, 0] = d[2, 0] = dl[2, 1] = 0
    assert_matches_jax(lax.linalg.tridiagonal_solve, dl, d, du, sample_matrices(3, 6, 2, dtype=dtype), targets=targets)


def test_perturbed_tridiagonal_solve_finds_the_null_vector():
    def compute_null_vector(dl, d, du, b):
        x = lax.linalg.tridiagonal_solve(dl, d, du, b, perturb_singular=True)
        return x / x[0]

    off_diagonal = np.float32([-1] * 5)
    assert_matches_jax(
        compute_null_vector,
        off_diagonal,
        np.float32([1, 2, 2, 2, 1]),
        off_diagonal,
        np.ones((5, 1), np.float32),
        targets="tflite",
    )


def test_pivots_to_permutation():
    assert_matches_jax(
        lambda pivots: lax.linalg.lu_pivots_to_permutation(pivots, 7), np.int32([[3, 1, 6, 6, 4], [0, 0, 9, -1, 2]])
    )


def test_solvers_of_numpy():
    def fn(a, b):
        la = jnp.linalg
        direct = la.solve(a, b), la.inv(a), la.det(a), la.slogdet(a), jax.grad(lambda a: la.solve(a, b).sum())(a)
        return direct, la.lstsq(a[:, :5], b), la.pinv(a[:5]), la.norm(a, 2), la.cond(a), la.matrix_rank(b @ b.T)

    assert_matches_jax(fn, sample_normal(6, 6) + 3 * np.eye(6, dtype=np.float32), sample_normal(6, 2))


def test_solvers_of_scipy():
    def fn(a, s):
        solved = jsl.cho_solve(jsl.cho_factor(s), a), jsl.lu_solve(jsl.lu_factor(a), s, trans=1)
        return solved, jsl.expm(a), jsl.sqrtm(s + a), jsl.polar(a), jsl.polar(a, method="svd")

    assert_matches_jax(fn, sample_normal(5, 5), sample_positive_definite(5, 5), targets=("tflite", "tfjs"))


def test_symbolic_matrix_sizes():
    def fn(a, s):
        return compute_factorizations(a), jnp.linalg.solve(s, a), jnp.linalg.cholesky(s)

    input_sets = [(sample_normal(m, n), sample_positive_definite(m, m)) for m, n in [(6, 3), (1, 1), (2, 5)]]
    assert_matches_jax(fn, *input_sets[0], shapes=["m, n", "m, m"], also=input_sets[1:])


def test_half_types_are_computed_in_float32():
    a = sample_positive_definite(5, 5).astype(jnp.bfloat16)
    assert_matches_jax(lambda a: lax.linalg.triangular_solve(a, a.T[::-1], lower=True), a, targets="tflite")


def test_float64():
    with jax.enable_x64(True):
        a = sample_positive_definite(6, 6, dtype=np.float64)
        assert_matches_jax(
            lambda a: (compute_factorizations(a), jnp.linalg.inv(a), jnp.linalg.cholesky(a)), a, targets="portable"
        )
