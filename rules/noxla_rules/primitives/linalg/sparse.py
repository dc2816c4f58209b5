"""Sparse direct solves. No target has a sparse factorization, so the matrix is made dense."""

import jax.numpy as jnp

from noxla_rules.context import compute_in_float32
from noxla_rules.registry import decomposition
from noxla_rules.value import Array, Value


@decomposition("spsolve")
@compute_in_float32
def decompose_spsolve(data: Value, indices: Value, indptr: Value, b: Value, *, tol: float, reorder: int) -> Array:
    """Solve by LU with partial pivoting. As in JAX on the CPU, `tol` and `reorder` have no effect."""
    (row_count,), (entry_count,) = b.shape, data.shape
    # An entry's row index is the number of rows that end at or before it. Entries past the last row are dropped.
    row_ends = jnp.zeros(entry_count, jnp.int32).at[indptr[1:]].add(1, mode="drop")
    rows = jnp.cumsum(row_ends, dtype=jnp.int32)
    matrix = jnp.zeros((row_count, row_count), data.dtype).at[rows, indices].add(data, mode="drop")
    solution = jnp.linalg.solve(matrix, b)
    # A zero pivot makes some elements infinite or NaN. JAX returns NaN in all of them for a singular matrix.
    return jnp.where(jnp.isfinite(solution).all(), solution, jnp.nan)
