"""Householder reflectors H = I - tau v v*, with the signs and the packed storage of LAPACK's larfg.

Matrices are stored transposed, since gathering a row is cheaper than gathering a column.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from noxla_rules.context import compute_in_float32
from noxla_rules.primitives.linalg import matrix_utils as mx
from noxla_rules.registry import decomposition
from noxla_rules.value import Array, Value, is_complex


class Reflector(NamedTuple):
    vector: Array  # a row
    tau: Array

    def invert(self) -> Reflector:
        return Reflector(self.vector, self.tau.conj())

    def compute_coefficients(self, transposed: Array) -> Array:
        """Return the multiple of `vector` that `apply_left` subtracts from each row of `transposed`."""
        return self.tau * (transposed * self.vector.conj()).sum(-1, keepdims=True)

    def apply_left(self, transposed: Array) -> Array:
        """Return the transpose of H a, given the transpose of a."""
        return transposed - self.compute_coefficients(transposed) * self.vector

    def apply_right(self, transposed: Array) -> Array:
        """Return the transpose of a H, given the transpose of a."""
        return transposed - mx.conj_transpose(self.vector) * (self.tau * (self.vector @ transposed))


def make_reflector(x: Array, k: Array) -> tuple[Reflector, Array]:
    """Return the reflector whose inverse makes the row `x` real at index `k` and 0 after it, and the reflected row."""
    indices = mx.make_column_indices(x)
    head, tail = mx.apply_mask(indices == k, x).sum(-1, keepdims=True), mx.apply_mask(indices > k, x)
    needs_reflection = (tail != 0).any(-1, keepdims=True)
    needs_reflection = needs_reflection | (head.imag != 0) if is_complex(x) else needs_reflection
    norm = mx.compute_row_norms(mx.apply_mask(indices >= k, x))
    # Adding the reciprocal distinguishes -0 from +0.
    signed_norm = mx.flip_sign(norm, head.real + lax.reciprocal(head.real))
    divisor = mx.replace_zeros(head + signed_norm)
    vector = tail / divisor + (indices == k).astype(x.dtype)
    reflected = jnp.where(indices < k, x, mx.apply_mask(indices == k, jnp.where(needs_reflection, -signed_norm, head)))
    return Reflector(vector, mx.apply_mask(needs_reflection, mx.divide_by_real(divisor, signed_norm))), reflected


def eliminate_column(transposed: Array, k: Array, row_index: Array, *, packed: bool) -> tuple[Array, Reflector]:
    """Reflect the columns from `k` on, so that column `k` is 0 below `row_index`.

    If `packed` is true, the reflector's vector is stored instead of those zeros.
    """
    reflector, reflected = make_reflector(mx.get_row(transposed, k), row_index)
    is_trailing = mx.make_row_indices(transposed) > k
    coefficients = mx.apply_mask(is_trailing, reflector.invert().compute_coefficients(transposed))
    if packed:
        reflected = jnp.where(mx.make_column_indices(reflected) > row_index, reflector.vector, reflected)
    return mx.set_row(transposed - coefficients * reflector.vector, k, reflected), reflector


def apply_reflectors(packed: Array, taus: Array, c: Array, *, inverse: bool = False) -> Array:
    """Return Q c, or Q* c if `inverse`. Q is the product of the reflectors below the diagonal of `packed`."""
    if taus.shape[-1] == 0:
        return c
    vectors = packed[..., : taus.shape[-1]].mT
    rows, columns = mx.make_row_indices(vectors), mx.make_column_indices(vectors)
    vectors = jnp.where(columns > rows, vectors, (columns == rows).astype(c.dtype))
    reflectors = Reflector(mx.split_rows(vectors), mx.split_rows(taus[..., None]))
    reflectors = reflectors.invert() if inverse else reflectors

    def apply_reflector(transposed: Array, reflector: Reflector) -> tuple[Array, None]:
        return reflector.apply_left(transposed), None

    return mx.scan_or_unroll(apply_reflector, c.mT, reflectors, reverse=not inverse)[0].mT


@decomposition("householder_product")
@compute_in_float32
def decompose_householder_product(a: Value, taus: Value) -> Array:
    return apply_reflectors(a, taus, mx.make_identity(a, *a.shape[-2:]))


@decomposition("ormqr")
@compute_in_float32
def decompose_ormqr(a: Value, taus: Value, c: Value, *, left: bool, transpose: bool) -> Array:
    if left:
        return apply_reflectors(a, taus, c, inverse=transpose)
    return mx.conj_transpose(apply_reflectors(a, taus, mx.conj_transpose(c), inverse=not transpose))


@decomposition("hessenberg")
@compute_in_float32
def decompose_hessenberg(a: Value) -> tuple[Array, Array]:
    return _compute_hessenberg(a)


def _compute_hessenberg(a: Array) -> tuple[Array, Array]:
    def reduce_column(transposed: Array, k: Array) -> tuple[Array, Array]:
        transposed, reflector = eliminate_column(transposed, k, k + 1, packed=True)
        return reflector.apply_right(transposed), reflector.tau

    # The last iteration is a no-op. It keeps the scan length positive for a 1 x 1 matrix.
    transposed, taus = mx.scan_or_unroll(reduce_column, a.mT, mx.make_indices(a.shape[-1]))
    return transposed.mT, mx.stack_scalars(taus)[..., :-1]


@decomposition("tridiagonal")
@compute_in_float32
def decompose_tridiagonal(a: Value, *, lower: bool) -> list[Array]:
    if lower:
        return _tridiagonalize_lower(a)
    packed, *vectors = _tridiagonalize_lower(jnp.flip(a, (-2, -1)))
    return [jnp.flip(packed, (-2, -1)), *(jnp.flip(vector, -1) for vector in vectors)]


def _tridiagonalize_lower(a: Array) -> list[Array]:
    packed, taus = _compute_hessenberg(mx.make_hermitian(a))
    diagonal, subdiagonal = mx.get_diagonal(packed.real)[..., 0], mx.get_diagonal(packed.real, -1)[..., 1:, 0]
    return [jnp.where(mx.make_row_indices(a) >= mx.make_column_indices(a), packed, a), diagonal, subdiagonal, taus]
