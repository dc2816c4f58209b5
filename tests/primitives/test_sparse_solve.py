"""`jax.experimental.sparse.linalg.spsolve`."""

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse.linalg import spsolve

from support import assert_close, assert_matches_jax, export_and_load, sample_normal

RUNTIMES = ("tflite", "tfjs")


def create_system(size, seed=0):
    """Return the CSR arrays of a well-conditioned matrix that needs pivoting, and a right-hand side."""
    dense = np.roll(np.eye(size, dtype=np.float32) * 8, 1, 0) + np.triu(sample_normal(size, size, seed=seed), size - 2)
    matrix = scipy.sparse.csr_array(dense)
    return matrix.data, matrix.indices, matrix.indptr, sample_normal(size, seed=seed)


def test_a_constant_matrix():
    *matrix, b = create_system(6)
    assert_matches_jax(lambda b: spsolve(*matrix, b), b, targets=RUNTIMES)


@pytest.mark.filterwarnings("ignore:Matrix is exactly singular")
def test_a_matrix_argument_of_symbolic_size():
    empty_row = np.float32([1, 2]), np.int32([0, 2]), np.int32([0, 1, 1, 2]), sample_normal(3)
    others = [create_system(9, seed=1), empty_row]
    assert_matches_jax(spsolve, *create_system(5), shapes=["k", "k", "n + 1", "n"], also=others, targets=RUNTIMES)


def test_duplicate_entries_are_summed(tmp_path):
    """JAX's own spsolve fails on this input, because SciPy tries to sort the read-only indices."""
    data, indices, indptr, b = np.float32([1, 2, 4, 3]), np.int32([1, 0, 1, 1]), np.int32([0, 3, 4]), sample_normal(2)
    run = export_and_load(lambda data, b: spsolve(data, indices, indptr, b), (data, b), "tflite", tmp_path)
    assert_close(run(data, b)[0], np.linalg.solve(np.float32([[2, 5], [0, 3]]), b))


def test_the_gradient():
    data, indices, indptr, b = create_system(5)
    assert_matches_jax(
        jax.grad(lambda data, b: spsolve(data, indices, indptr, b).sum(), (0, 1)), data, b, targets="tflite"
    )
