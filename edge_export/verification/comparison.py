"""Comparing a model's results with JAX's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from edge_export.signature.entry_point import HostArray
from edge_export.signature.example_inputs import to_numpy
from edge_export.verification.flat_jaxpr import FlatJaxpr

# An element passes if |actual - expected| <= _RELATIVE_TOLERANCE * (|expected| + median|expected|).
_RELATIVE_TOLERANCE = 1e-3
# This covers subnormals, which a runtime may flush to zero.
_ABSOLUTE_TOLERANCE = 1e-37
_PERTURBATION = 2.0**-18
# The model's error may be this multiple of the change that a perturbation causes in JAX's result.
_PERTURBATION_MARGIN = 8
# The maximum relative error of a whole output of a quantized model.
_MAX_QUANTIZATION_ERROR = {"float16": 0.05, "int8": 0.3, "int4": 0.6, "full_int8": 0.6}
# Any quantization can flip a near tie, so an integer output fails only if most of many elements differ.
_MAX_MISMATCH_FRACTION, _MIN_INTEGER_COUNT = 0.5, 32


@dataclass(frozen=True)
class ComparisonResult:
    error: float
    # A description of each output that fails, by output index.
    mismatches: dict[int, str]
    # The indices of the outputs that pass only because a perturbation changes JAX's result as much.
    sensitive: list[int]


class Comparator:
    """Applies the tolerances for a function's narrowest float dtype and the model's quantization."""

    def __init__(self, jaxpr: FlatJaxpr, quantize: str | None) -> None:
        equations = (nested for equation in jaxpr.equations for nested in equation.walk())
        dtypes = {str(getattr(y.aval, "dtype", "")) for equation in equations for y in equation.outvars}
        # The model computes in float32 what JAX rounds to 16 bits.
        epsilon = max((float(jnp.finfo(name).eps) for name in dtypes & {"float16", "bfloat16"}), default=0.0)
        self._tolerance, self._perturbation = max(_RELATIVE_TOLERANCE, 4 * epsilon), max(_PERTURBATION, epsilon)
        self._quantize = quantize

    def compare_results(
        self,
        actual: Sequence[HostArray],
        expected: Sequence[HostArray],
        run_perturbed: Callable[[float], Iterable[Sequence[HostArray]]],
    ) -> ComparisonResult:
        """`run_perturbed` is called only after a mismatch, which a tie, cancellation or chaos may then explain."""
        pairs = [(_upcast_array(a), _upcast_array(e)) for a, e in zip(actual, expected, strict=True)]
        margins = {i: np.zeros(pair[1].shape) for i, pair in enumerate(pairs) if self._describe_mismatch(*pair, 0.0)}
        for perturbed in run_perturbed(self._perturbation) if margins else ():
            for index, margin in margins.items():
                reference = pairs[index][1]
                change = _compute_distance(_upcast_array(perturbed[index]), reference)
                # An integer that changes is a tie, and may have any value. A float that becomes NaN is only at the
                # boundary of its domain, and gets no margin.
                is_integer = reference.dtype.kind == "i"
                change = np.where(change > 0, np.inf, 0) if is_integer else np.nan_to_num(change, posinf=0)
                np.maximum(margin, _PERTURBATION_MARGIN * change, out=margin)
        mismatches = {i: text for i, margin in margins.items() if (text := self._describe_mismatch(*pairs[i], margin))}
        errors = [_compute_relative_error(*pair) for index, pair in enumerate(pairs) if index not in mismatches]
        return ComparisonResult(max(errors, default=0.0), mismatches, [i for i in margins if i not in mismatches])

    def _describe_mismatch(self, actual: np.ndarray, expected: np.ndarray, margin: np.ndarray | float) -> str | None:
        """Return None if `actual` is within the tolerance plus `margin` of `expected`."""
        if actual.shape != expected.shape:
            return f"has shape {actual.shape}, and JAX's has {expected.shape}"
        distance, is_exact = _compute_distance(actual, expected), expected.dtype.kind == "i"
        magnitudes = np.abs(np.where(np.isfinite(expected), expected, 0))
        median = np.median(magnitudes[magnitudes > 0]) if magnitudes.any() and not is_exact else 0
        fails = distance > margin + (0 if is_exact else self._tolerance * (magnitudes + median) + _ABSOLUTE_TOLERANCE)
        if not fails.any():
            return None
        if self._quantize and is_exact and (fails.size < _MIN_INTEGER_COUNT or fails.mean() <= _MAX_MISMATCH_FRACTION):
            return None
        max_error = _MAX_QUANTIZATION_ERROR[self._quantize] if self._quantize and not is_exact else None
        if max_error and np.linalg.norm(distance[fails]) <= max_error * np.linalg.norm(magnitudes):
            return None
        worst = np.unravel_index(np.argmax(np.where(fails, distance, 0)), expected.shape)
        index = f"at {list(map(int, worst))} " if worst else ""
        error = _compute_relative_error(actual, expected)
        amount = "" if is_exact else f", by up to {distance[worst]:.3g}, or {error:.2%} overall"
        values = [y[worst] if is_exact else f"{y[worst]:.7g}" for y in (actual, expected)]
        return (
            f"differs in {fails.sum()} of {fails.size} elements{amount}: "
            f"{index}the model gives {values[0]} and JAX gives {values[1]}"
        )


def _upcast_array(x: HostArray) -> np.ndarray:
    """Convert `x` to int64, float64 or complex128."""
    array = to_numpy(x)
    if array.dtype.kind == "V" and not array.dtype.itemsize:  # float0
        return np.zeros(array.shape)
    if jnp.issubdtype(array.dtype, jnp.inexact):
        return array.astype(complex if array.dtype.kind == "c" else float)
    return array.astype(np.int64)


def _compute_distance(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The distance is zero between two NaNs or equal infinities, and infinite between either and a number."""
    with np.errstate(invalid="ignore", over="ignore"):
        distance = np.nan_to_num(np.abs(actual - expected).astype(float), nan=np.inf, posinf=np.inf)
    return np.where((actual == expected) | (np.isnan(actual) & np.isnan(expected)), 0, distance)


def _compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Return the error in the Euclidean norm for floats, and the fraction of mismatches for integers."""
    if expected.dtype.kind == "i":
        return float(np.mean(actual != expected)) if expected.size else 0.0
    finite = np.isfinite(expected) & np.isfinite(actual)
    return float(np.linalg.norm(actual[finite] - expected[finite]) / (np.linalg.norm(expected[finite]) or 1.0))
