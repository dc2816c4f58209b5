"""Exact similarity transforms that improve the accuracy of eigenvalues, as in LAPACK's gebal."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.ops import core
from noxla_rules.primitives.linalg import matrix_utils as mx
from noxla_rules.value import Array

_MAX_SWEEP_COUNT = 50
_MAX_STEP_EXPONENT = 30  # one update multiplies a scale by at most 2 ** 30


def _permute_symmetrically(a: Array, permutation: Array) -> Array:
    return mx.gather_rows(mx.gather_rows(a, permutation).mT, permutation).mT


def isolate_eigenvalues(a: Array) -> tuple[Array, Array, Array]:
    """Permute `a` to block triangular form, with the eigenvalues that its zeros determine outside the middle block.

    Return the permuted matrix, the inverse permutation, and a column mask of the middle block's rows.
    """
    rows, columns, size = mx.make_row_indices(a), mx.make_column_indices(a), core.dim_as_value(a.shape[-1])
    adjacency = ((a != 0) & (rows != columns)).astype(np.float32)

    def isolate_next(state: tuple[Array, ...]) -> tuple[Array, ...]:
        _, permutation, low, high = state
        is_active = (rows >= low) & (rows <= high)
        submatrix = _permute_symmetrically(adjacency, permutation) * is_active * is_active.mT
        is_zero_row = is_active & (submatrix.sum(-1, keepdims=True) == 0)
        last_row = jnp.where(is_zero_row, rows, -1).max(-2, keepdims=True)
        is_zero_column = is_active & (submatrix.mT.sum(-1, keepdims=True) == 0)
        first_column = jnp.where(is_zero_column, rows, size).min(-2, keepdims=True)
        has_isolated_row = last_row >= 0
        has_isolated_column = ~has_isolated_row & (first_column < size)
        source, destination = (
            mx.apply_mask(has_isolated_row, x) + mx.apply_mask(has_isolated_column, y)
            for x, y in ((last_row, first_column), (high, low))
        )
        has_changed = (has_isolated_row | has_isolated_column).any()
        permutation = mx.gather_rows(permutation, mx.make_swap_permutation(a, source, destination))
        return has_changed, permutation, low + has_isolated_column, high - has_isolated_row

    zero = lax.full((*a.shape[:-2], 1, 1), 0, np.int32)
    initial_state = (True, mx.make_identity_permutation(a), zero, zero + size - 1)
    _, permutation, low, high = lax.while_loop(lambda state: state[0], isolate_next, initial_state)
    return _permute_symmetrically(a, permutation), mx.argsort_rows(permutation), (rows >= low) & (rows <= high)


def compute_balancing_scales(a: Array, is_active: Array) -> Array:
    """Return a column d of powers of two that balances the active row and column norms of a[i, j] d[j] / d[i]."""
    magnitudes = mx.apply_mask(is_active & is_active.mT, abs(a))
    powers = np.exp2(np.arange(-_MAX_STEP_EXPONENT, _MAX_STEP_EXPONENT + 1)).astype(magnitudes.dtype)
    max_scale = 2.0 ** (np.finfo(magnitudes.dtype).maxexp // 2 - 2)

    def update_scale(scales: Array, item: tuple[Array, Array, Array]) -> tuple[Array, None]:
        k, row, column = item
        scale = mx.get_row(scales, k).mT
        row_norm = mx.compute_row_norms(row * (scales.mT / scale))
        column_norm = mx.compute_row_norms(column * (scale / scales.mT))
        is_nonzero = (row_norm > 0) & (column_norm > 0)
        exponent = jnp.round(mx.apply_mask(is_nonzero, lax.log(row_norm) - lax.log(column_norm)) * (0.5 / math.log(2)))
        power_index = jnp.clip(exponent.astype(np.int32), -_MAX_STEP_EXPONENT, _MAX_STEP_EXPONENT) + _MAX_STEP_EXPONENT
        factor = core.take(powers, power_index, axis=0)
        reduces_norm = column_norm * factor + row_norm / factor < 0.95 * (column_norm + row_norm)
        new_scale = jnp.clip(scale * factor, 1 / max_scale, max_scale)
        return jnp.where(reduces_norm & (mx.make_row_indices(scales) == k), new_scale, scales), None

    def run_sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        sweep_count, _, scales = state
        items = (mx.make_indices(a.shape[-1]), mx.split_rows(magnitudes), mx.split_rows(magnitudes.mT))
        new_scales = lax.scan(update_scale, scales, items)[0]
        return sweep_count + 1, (new_scales != scales).any(), new_scales

    initial_state = (np.int32(0), True, lax.full((*a.shape[:-1], 1), 1, magnitudes.dtype))
    return lax.while_loop(lambda state: (state[0] < _MAX_SWEEP_COUNT) & state[1], run_sweep, initial_state)[2]
