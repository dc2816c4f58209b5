"""Verifying results that are not unique, such as an eigenvector's sign or the basis of a repeated eigenvalue.

The model's factors are checked by reconstruction, and JAX then evaluates the rest of the function on them.
"""

from collections.abc import Callable, Sequence

import numpy as np

from edge_export.signature.entry_point import HostArray
from edge_export.verification.flat_jaxpr import Equation, FlatJaxpr, Params

type Factors = Sequence[np.ndarray]
_TOLERANCE = 2e-3


def _conjugate_transpose(x: np.ndarray) -> np.ndarray:
    return x.conj().mT


def _is_close(actual: np.ndarray, expected: np.ndarray, scale: float | None = None) -> bool:
    scale = np.abs(expected).max(initial=0) if scale is None else scale
    return bool(np.abs(actual - expected).max(initial=0) <= _TOLERANCE * scale)


def _is_orthonormal(columns: np.ndarray) -> bool:
    return _is_close(_conjugate_transpose(columns) @ columns, np.eye(columns.shape[-1]))


def _is_valid_eigh(params: Params, a: np.ndarray, actual: Factors, expected: Factors) -> bool:
    matrices = [v * w[..., None, :] @ _conjugate_transpose(v) for v, w in (actual, expected)]
    return _is_close(actual[1], expected[1]) and _is_orthonormal(actual[0]) and _is_close(matrices[0], matrices[1])


def _is_valid_svd(params: Params, a: np.ndarray, actual: Factors, expected: Factors) -> bool:
    has_close_values = _is_close(actual[0], expected[0])
    if len(actual) == 1 or not has_close_values:
        return has_close_values
    s, u, vh = actual
    reconstruction = u[..., : s.shape[-1]] * s[..., None, :] @ vh[..., : s.shape[-1], :]
    return _is_orthonormal(u) and _is_orthonormal(_conjugate_transpose(vh)) and _is_close(reconstruction, a)


def _is_valid_qr(params: Params, a: np.ndarray, actual: Factors, expected: Factors) -> bool:
    q, r, *pivots = actual
    permuted = np.take_along_axis(a, pivots[0][..., None, :], -1) if pivots else a
    return _is_orthonormal(q) and _is_close(np.triu(r), r) and _is_close(q @ r, permuted)


def _is_valid_eig(params: Params, a: np.ndarray, actual: Factors, expected: Factors) -> bool:
    values, *bases = actual
    distances = np.abs(values[..., None] - expected[0][..., None, :])
    scale = np.linalg.norm(a, axis=(-2, -1)).max(initial=0)
    sides = [(_conjugate_transpose(a), values.conj())] * params["compute_left_eigenvectors"] + [(a, values)]
    return _is_close(np.maximum(distances.min(-1), distances.min(-2)), np.zeros(()), scale) and all(
        _is_close(matrix @ vectors, vectors * eigenvalues[..., None, :], scale)
        and _is_close(np.linalg.norm(vectors, axis=-2), np.ones(()))
        for (matrix, eigenvalues), vectors in zip(sides, bases)
    )


def _is_valid_schur(params: Params, a: np.ndarray, actual: Factors, expected: Factors) -> bool:
    form, *basis = actual
    if not _is_close(np.triu(form, 0 if a.dtype.kind == "c" else -1), form):
        return False
    if basis:
        return _is_orthonormal(basis[0]) and _is_close(basis[0] @ form @ _conjugate_transpose(basis[0]), a)
    return _is_valid_eig({"compute_left_eigenvectors": False}, a, [np.linalg.eigvals(form)], [np.linalg.eigvals(a)])


_VALIDATORS: dict[str, Callable[[Params, np.ndarray, Factors, Factors], bool]] = {
    "eigh": _is_valid_eigh,
    "svd": _is_valid_svd,
    "qr": _is_valid_qr,
    "eig": _is_valid_eig,
    "schur": _is_valid_schur,
}


def find_non_unique_equations(jaxpr: FlatJaxpr) -> list[Equation]:
    """Return the factorizations, and the loops and conds that contain one."""
    return [equation for equation in jaxpr.equations if any(x.primitive.name in _VALIDATORS for x in equation.walk())]


class FactorizationOverrides:
    """Evaluates equations in JAX, but substitutes the model's `results` for those of `equations` if they are valid."""

    def __init__(self, equations: Sequence[Equation], results: Sequence[HostArray]) -> None:
        remaining = iter(results)
        self._overrides = {equation: [next(remaining) for _ in equation.outputs] for equation in equations}
        # A factorization inside control flow cannot be probed, so these results are substituted without validation.
        self.unchecked = [equation for equation in equations if equation.name not in _VALIDATORS]

    def evaluate(self, equation: Equation, *operands: HostArray) -> Sequence[HostArray]:
        if equation in self.unchecked:
            return self._overrides[equation]
        results = equation.evaluate(*operands)
        if equation not in self._overrides:
            return results
        factors, expected = self._overrides[equation], list(map(np.asarray, results))
        is_valid = _VALIDATORS[equation.name](equation.params, np.asarray(operands[0]), factors, expected)
        return factors if is_valid else results
