"""Eigenvectors, singular vectors and Schur forms are not unique, so they are checked by their defining properties."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import ALL_TARGETS, assert_matches_jax, export_and_load, sample_normal

CASES = [(np.float32, target) for target in ALL_TARGETS] + [(np.complex64, "tflite"), (np.float64, "tensorflow")]
for_each_case = pytest.mark.parametrize(("dtype", "target"), CASES)


def create_difficult_matrices(rows, columns, dtype):
    """Return random, rank-deficient, repeated, badly scaled, defective and cyclic matrices."""
    a = sample_normal(rows, columns).astype(dtype)
    if a.dtype.kind == "c":
        a += 1j * sample_normal(rows, columns, seed=1)
    eye, ones = np.eye(rows, columns), np.ones((rows, columns))
    scales, rank = np.logspace(0, -8, columns), min(2, rows, columns)
    special = [0 * eye, eye, ones, eye + ones, np.tril(ones), np.roll(eye, 1, 0), np.triu(ones, 1) - np.tril(ones, -1)]
    return np.stack([a, a[:, :rank] @ a[:rank], a * 1e-25, a * 1e25, a * scales, *special]).astype(dtype)


@pytest.fixture
def export(tmp_path):
    """Export a function of a batch of matrices. Its runner yields each matrix with its results, in double precision."""

    def export(fn, example, target, shapes="b, ..."):
        with jax.enable_x64(example.dtype == np.float64):
            run = export_and_load(fn, (example,), target, tmp_path, [shapes])

        def compute_results(a):
            with jax.enable_x64(a.dtype == np.float64):
                outputs = zip(run(a), jax.tree.leaves(jax.eval_shape(fn, a)))
            combined = [y[..., 0] + 1j * y[..., 1] if y.ndim > expected.ndim else y for y, expected in outputs]
            return zip(*(x.astype(np.promote_types(x.dtype, np.float64)) for x in (a, *combined)))

        return compute_results

    return export


def assert_backward_stable(actual, expected, dtype, scale=1.0):
    """Assert that `actual` is within the error bound of a backward-stable algorithm."""
    tolerance = 8 * max(np.shape(actual)) * np.finfo(dtype).eps * np.linalg.norm(np.atleast_2d(scale), 2)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def assert_orthonormal(q, dtype):
    assert_backward_stable(q.conj().T @ q, np.eye(q.shape[1]), dtype)


def check_eigh(results, dtype, triangle="L"):
    for a, values, vectors in results:
        below = np.tril(a if triangle == "L" else a.conj().T, -1)
        a = below + below.conj().T + np.diag(a.diagonal().real)
        assert_backward_stable(values, np.linalg.eigvalsh(a), dtype, a)
        assert_backward_stable(a @ vectors, vectors * values, dtype, a)
        assert_orthonormal(vectors, dtype)


def check_svd(results, dtype):
    for a, u, s, vh in results:
        assert_backward_stable(s, np.linalg.svd(a, compute_uv=False), dtype, a)
        assert_backward_stable(u[:, : len(s)] * s @ vh[: len(s)], a, dtype, a)
        assert_orthonormal(u, dtype)
        assert_orthonormal(vh.T, dtype)


def check_eig(results, dtype):
    for a, values, left, right in results:
        assert_backward_stable(a @ right, right * values, dtype, a)
        assert_backward_stable(a.conj().T @ left, left * values.conj(), dtype, a)
        assert_backward_stable(np.linalg.norm([left, right], axis=1), 1, dtype)
        assert_backward_stable(values.sum(keepdims=True) / len(a), a.trace() / len(a), dtype, a)
        if a.dtype.kind == "f":
            np.testing.assert_array_equal(np.sort_complex(values), np.sort_complex(values.conj()))
            assert not right[:, values.imag == 0].imag.any()


def check_schur(results, dtype):
    for a, t, z in results:
        assert_backward_stable(z @ t @ z.conj().T, a, dtype, a)
        assert_orthonormal(z, dtype)
        assert not np.tril(t, -1 if a.dtype.kind == "c" else -2).any()
        for i in np.flatnonzero(t.diagonal(-1)):
            assert t[i, i] == t[i + 1, i + 1]
            assert t[i, i + 1] * t[i + 1, i] < 0


def eigh(a, triangle="L"):
    return jnp.linalg.eigh(a, triangle, symmetrize_input=False)


@for_each_case
def test_eigh(export, dtype, target):
    a, triangle = create_difficult_matrices(7, 7, dtype), "U" if target == "tflite" else "L"
    check_eigh(export(lambda a: eigh(a, triangle), a, target)(a), dtype, triangle)


@for_each_case
def test_svd(export, dtype, target):
    a = create_difficult_matrices(7, 5, dtype)
    check_svd(export(jnp.linalg.svd, a, target)(a), dtype)


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (5, 8)])
def test_reduced_svd(export, shape):
    a = create_difficult_matrices(*shape, np.float32)
    check_svd(export(lambda a: jnp.linalg.svd(a, full_matrices=False), a, "tflite")(a), np.float32)


@for_each_case
def test_eig(export, dtype, target):
    a = create_difficult_matrices(6, 6, dtype)
    check_eig(export(lax.linalg.eig, a, target)(a), dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_schur(export, dtype):
    a = create_difficult_matrices(6, 6, dtype)
    check_schur(export(lax.linalg.schur, a, "tflite")(a), dtype)


SQUARE_DECOMPOSITIONS = [
    (eigh, check_eigh),
    (jnp.linalg.svd, check_svd),
    (lax.linalg.eig, check_eig),
    (lax.linalg.schur, check_schur),
]


@pytest.mark.parametrize(
    "target", ["tflite", *(pytest.param(t, marks=pytest.mark.exhaustive) for t in ALL_TARGETS[1:])]
)
@pytest.mark.parametrize(("fn", "verify"), SQUARE_DECOMPOSITIONS)
def test_symbolic_size(export, fn, verify, target):
    run = export(fn, create_difficult_matrices(5, 5, np.float32), target, "b, n, n")
    for size in (1, 2, 12):
        verify(run(create_difficult_matrices(size, size, np.float32)), np.float32)


def test_svd_of_a_matrix_that_may_be_tall_or_wide(export):
    run = export(jnp.linalg.svd, create_difficult_matrices(6, 3, np.float32), "tflite", "b, m, n")
    for shape in [(6, 3), (2, 5), (1, 4)]:
        check_svd(run(create_difficult_matrices(*shape, np.float32)), np.float32)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize(("fn", "verify"), SQUARE_DECOMPOSITIONS)
def test_large_matrices(export, fn, verify, dtype):
    a = create_difficult_matrices(60, 60, dtype)
    verify(export(fn, a, "tflite")(a), dtype)


def test_a_non_finite_matrix_yields_nan_only_in_its_batch_element(export):
    a = sample_normal(3, 5, 5)
    a[1, 3, 1], a[2, 2, 2] = np.nan, np.inf

    def fn(a):
        return jnp.linalg.eigvalsh(a), jnp.linalg.svdvals(a), jnp.linalg.eigvals(a)

    (_, *finite_results), *nonfinite_results = export(fn, a, "tflite")(a)
    assert np.isfinite(finite_results).all()
    assert all(np.isnan(values).all() for _, *values in nonfinite_results)


def test_small_values_of_badly_scaled_matrices_are_accurate():
    def fn(a, coefficients):
        roots = jnp.roots(coefficients, strip_zeros=False)
        return jnp.linalg.eigvalsh(a), jnp.linalg.svdvals(a), jnp.sort(roots.real)

    scales = np.float32([1e6, 1e3, 1, 1e-3, 1e-6])
    a = (np.eye(5, dtype=np.float32) + 0.1) * scales * scales[:, None]
    assert_matches_jax(fn, a, np.poly([1e-3, 0.1, 10, 1e3, 1e5]).astype(np.float32), atol=0, targets="tflite")
