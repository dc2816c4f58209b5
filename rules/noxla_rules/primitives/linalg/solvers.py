"""Solvers for dense linear systems."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from noxla_rules.context import compute_in_float32
from noxla_rules.ops import core
from noxla_rules.primitives.linalg import matrix_utils as mx
from noxla_rules.registry import decomposition, inline
from noxla_rules.value import Array, Value


@inline("custom_linear_solve")
def inline_custom_linear_solve(*operands: Value, const_lengths: Any, jaxprs: Any) -> list[Array]:
    """Inline `jaxprs.solve`. The other three jaxprs are used only by differentiation, which has already run."""
    start = const_lengths.matvec + const_lengths.vecmat
    constants, b = operands[start : start + const_lengths.solve], operands[sum(const_lengths) :]
    return jaxpr_as_fun(jaxprs.solve)(*constants, *b)


@decomposition("triangular_solve")
@compute_in_float32
def decompose_triangular_solve(
    a: Value, b: Value, *, left_side: bool, lower: bool, transpose_a: bool, conjugate_a: bool, unit_diagonal: bool
) -> Array:
    a = a.conj() if conjugate_a else a
    if transpose_a == left_side:  # x a = b is equivalent to a.T x.T = b.T
        a, lower = a.mT, not lower
    x = _solve_by_substitution(a, b if left_side else b.mT, lower, unit_diagonal)
    return x if left_side else x.mT


def _solve_by_substitution(a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Array:
    """Solve a x = b for a triangular `a`. Unsolved rows of x are 0, so a zero pivot affects only later rows."""

    def solve_row(x: Array, item: tuple[Array, Array, Array]) -> tuple[Array, None]:
        k, coefficients, rhs = item
        residual = rhs - coefficients @ x
        return mx.set_row(x, k, residual if unit_diagonal else residual / mx.get_column(mx.get_row(a, k), k)), None

    rows, columns = mx.make_row_indices(a), mx.make_column_indices(a)
    triangle = mx.apply_mask(rows > columns if lower else rows < columns, a)
    items = (mx.make_indices(a.shape[-1]), mx.split_rows(triangle), mx.split_rows(b))
    return mx.scan_or_unroll(solve_row, jnp.zeros_like(b), items, reverse=not lower)[0]


@decomposition("tridiagonal_solve")
@compute_in_float32
def decompose_tridiagonal_solve(dl: Array, d: Array, du: Array, b: Array, *, perturb_singular: bool) -> Array:
    """Solve by elimination with partial pivoting, as LAPACK's gtsv does.

    An equation is a row of three coefficients followed by its right-hand side. JAX's generic lowering does not pivot,
    and rejects `perturb_singular`.
    """
    du = mx.apply_mask(mx.make_indices(d.shape[-1]) < core.dim_as_value(d.shape[-1] - 1), du)
    upper = _eliminate_band(jnp.concatenate([dl[..., None], d[..., None], du[..., None], b], -1))
    pivots = upper[..., :1]
    if perturb_singular:
        finfo = np.finfo(d.dtype)
        min_pivot = jnp.maximum(finfo.eps * abs(upper[..., :3]).max((-2, -1), keepdims=True), finfo.tiny)
        pivots = jnp.where(abs(pivots) < min_pivot, min_pivot * mx.replace_zeros(jnp.sign(pivots)), pivots)

    def solve_row(next_rows: tuple[Array, Array], item: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        pivot, equation = item
        x = (equation[..., 3:] - equation[..., 1:2] * next_rows[0] - equation[..., 2:3] * next_rows[1]) / pivot
        return (x, next_rows[0]), x

    zeros = jnp.zeros_like(b[..., :1, :])
    _, rows = mx.scan_or_unroll(solve_row, (zeros, zeros), (mx.split_rows(pivots), mx.split_rows(upper)), reverse=True)
    return mx.mask_with_nan(mx.reduce_all(pivots != 0), mx.stack_rows(rows))


def _eliminate_band(equations: Array) -> Array:
    def drop_first_coefficient(equation: Array) -> Array:
        return jnp.concatenate([equation[..., 1:3], jnp.zeros_like(equation[..., :1]), equation[..., 3:]], -1)

    def eliminate_row(current: Array, below: Array) -> tuple[Array, Array]:
        should_swap = mx.abs1(below[..., :1]) > mx.abs1(current[..., :1])
        pivot, other = jnp.where(should_swap, below, current), jnp.where(should_swap, current, below)
        return drop_first_coefficient(other - other[..., :1] / mx.replace_zeros(pivot[..., :1]) * pivot), pivot

    # The shift appends an equation of zeros, so the last row needs no special case.
    next_equations = mx.shift_rows(equations, 1)
    first_equation = drop_first_coefficient(equations[..., :1, :])
    return mx.stack_rows(mx.scan_or_unroll(eliminate_row, first_equation, mx.split_rows(next_equations))[1])
