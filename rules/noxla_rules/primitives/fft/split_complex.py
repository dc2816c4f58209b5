"""Complex matrices as pairs of real ones. Each column is a signal."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import lax

from noxla_rules.ops import core
from noxla_rules.value import Array


class SplitComplex(NamedTuple):
    real: Array
    imag: Array | None = None  # None if it is zero or unused

    def map(self, function: Callable[[Array], Array]) -> SplitComplex:
        return SplitComplex(*(function(part) for part in self if part is not None))

    def conjugate(self) -> SplitComplex:
        return self if self.imag is None else SplitComplex(self.real, lax.neg(self.imag))

    def swap_parts(self) -> SplitComplex:
        assert self.imag is not None, "swap_parts needs both real and imag"
        return SplitComplex(self.imag, self.real)

    def multiply(self, other: SplitComplex) -> SplitComplex:
        """Return the elementwise product. `other.imag` must not be None."""
        if self.imag is None:
            return other.map(lambda part: lax.mul(self.real, part))
        return SplitComplex(
            lax.sub(lax.mul(self.real, other.real), lax.mul(self.imag, other.imag)),
            lax.add(lax.mul(self.real, other.imag), lax.mul(self.imag, other.real)),
        )

    def multiply_constant(self, table: np.ndarray) -> SplitComplex:
        """Return the elementwise product with the complex constant `table`."""
        return self.multiply(SplitComplex(table.real.astype(self.real.dtype), table.imag.astype(self.real.dtype)))


def compute_roots_of_unity(exponents: np.ndarray, order: int) -> np.ndarray:
    """Return exp(2 pi i `exponents` / `order`), exact at multiples of pi / 2."""
    values = np.exp(2j * np.pi * (exponents % order) / order)
    return np.where(4 * exponents % order == 0, values.round(), values)


def _multiply_with_matmul(weights: np.ndarray, x: Array) -> Array:
    return core.matmul(weights, x, transpose_a=False, transpose_b=False)


def _multiply_with_dot(weights: np.ndarray, x: Array) -> Array:
    return lax.dot(weights, x)


def apply_matrix(
    matrix: np.ndarray, x: SplitComplex, *, real_result: bool = False, as_linear: bool = False
) -> SplitComplex:
    """Return `matrix` @ `x`, or only its real part if `real_result`.

    `as_linear` computes the transposed product, which cancels a transpose that produced `x`.
    """
    if x.imag is None:
        stacked, weights = x.real, SplitComplex(matrix.real, matrix.imag)
    else:
        stacked = lax.concatenate([x.real, x.imag], 0)
        weights = SplitComplex(np.hstack([matrix.real, -matrix.imag]), np.hstack([matrix.imag, matrix.real]))
    multiply = _multiply_with_dot if as_linear else _multiply_with_matmul
    return (SplitComplex(weights.real) if real_result else weights).map(
        lambda w: multiply(w.astype(stacked.dtype), stacked)
    )


def pad_rows(x: Array, row_count: int) -> Array:
    return (
        lax.pad(x, np.zeros((), x.dtype), [(0, row_count - x.shape[0], 0), (0, 0, 0)]) if row_count != x.shape[0] else x
    )
