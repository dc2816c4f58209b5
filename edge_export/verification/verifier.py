"""The verification of one function of a model."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import jax
import numpy as np

from edge_export.embedded_test_vector import TestVector, record_test_vector
from edge_export.errors import VerificationError
from edge_export.format import Format, Runtime
from edge_export.io import progress
from edge_export.report import DEFAULT_NAME, Verification
from edge_export.signature.entry_point import EntryPoint, HostArray
from edge_export.signature.example_inputs import from_storage, to_numpy, to_storage
from edge_export.verification.bisect import find_first_divergence
from edge_export.verification.comparison import Comparator, ComparisonResult
from edge_export.verification.factorizations import FactorizationOverrides, find_non_unique_equations
from edge_export.verification.flat_jaxpr import FlatJaxpr
from edge_export.verification.perturbation import is_inexact
from edge_export.verification.probes import Prober
from edge_export.verification.reference import Reference
from edge_export.verification.test_inputs import TestInput, generate_test_inputs, resize_test_input
from noxla.frontend.jaxpr_importer import trace_function

type Results = Sequence[HostArray]
_MAX_REPORTED_MISMATCHES = 5


class Verifier:
    """`scratch_directory` receives the prefixes of the function that are exported to locate a mismatch."""

    def __init__(self, entry: EntryPoint, format: Format, scratch_directory: Path) -> None:
        self.entry, self._quantize = entry, format.quantize
        self._jaxpr = FlatJaxpr(entry.jaxpr)
        self._comparator = Comparator(self._jaxpr, format.quantize)
        self._prober = Prober(format, entry.name, scratch_directory, self._comparator)
        self._references: dict[object, Reference] = {}
        self._notes: dict[str, None] = {}
        self._runtime_names: list[str] = []
        self._errors: list[float] = []

    def record_test_vector(self) -> TestVector | None:
        """Return None if the function has no unique result, or may reject or not terminate on random input."""
        entry = self.entry

        def run_jax(stored: Sequence[np.ndarray]) -> list[np.ndarray]:
            args = [from_storage(x, port.dtype) for x, port in zip(stored, entry.inputs)]
            results = self._get_reference(args)(args)
            return [to_storage(y, value.dtype) for y, value in zip(results, entry.graph.outputs)]

        if not entry.may_not_terminate and not find_non_unique_equations(self._jaxpr):
            with suppress(jax.errors.JaxRuntimeError):  # An assertion in the function rejects the input.
                return record_test_vector(entry, run_jax)
        return None

    def verify(self, runtime: Runtime) -> None:
        """Raise VerificationError if the model fails in `runtime`, or differs from JAX."""
        self._runtime_names.append(runtime.name)
        self._errors += [self._verify_case(runtime, test_input, expected) for test_input, expected in self._cases]

    def summarize(self) -> Verification:
        """Return the outcome of the calls to `verify`."""
        sizes: list[dict[str, int]] = []
        for test_input, _ in self._cases:
            sizes += [] if test_input.sizes in sizes else [test_input.sizes]
        if not self._errors:
            self._add_warning(
                "The function may reject random input, or not terminate on it. Pass real example values to verify it."
            )
        runtimes = " and ".join(self._runtime_names)
        return Verification(runtimes, max(self._errors, default=None), sizes, list(self._notes))

    @cached_property
    def _cases(self) -> list[tuple[TestInput, Results]]:
        return list(self._generate_cases())

    def _get_reference(self, args: Sequence[HostArray]) -> Reference:
        key = tuple(x.shape for x in args)
        if key not in self._references:
            jaxpr = self._jaxpr
            if self.entry.example_sizes:
                pairs = zip(args, jaxpr.avals)
                specs = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=aval.weak_type) for x, aval in pairs]
                jaxpr = FlatJaxpr(trace_function(self.entry.function, specs)[0])
            self._references[key] = Reference(jaxpr, jaxpr.outputs)
        return self._references[key]

    def _compute_expected(self, test_input: TestInput) -> Results | None:
        """Return JAX's results, or None if the function rejects an input that is not the user's."""
        try:
            return self._get_reference(test_input.args)(test_input.args)
        except jax.errors.JaxRuntimeError:
            if test_input.is_from_user:
                raise
            return None

    def _generate_cases(self) -> Iterator[tuple[TestInput, Results]]:
        last = None
        for test_input, positive in zip(*(generate_test_inputs(self.entry, positive=flag) for flag in (False, True))):
            expected = self._compute_expected(test_input)
            if not test_input.is_from_user and (expected is None or _has_nan(expected)):
                test_input, expected = positive, self._compute_expected(positive)
            if expected is not None:
                last = test_input
                yield test_input, expected
        resized = resize_test_input(self.entry, last) if last else None
        if resized and (expected := self._compute_expected(resized)) is not None:
            yield resized, expected

    def _verify_case(self, runtime: Runtime, test_input: TestInput, expected: Results) -> float:
        """Return the largest relative error of any output."""
        try:
            actual = runtime.run(self.entry, test_input.args)
        except RuntimeError as error:
            raise self._create_error(runtime, test_input, [str(error)]) from None
        comparison = self._compare_results(test_input, actual, expected, self._get_reference(test_input.args))
        if comparison.mismatches and find_non_unique_equations(self._jaxpr):
            comparison = self._compare_with_model_factors(test_input, actual)
        names = [port.name for port in self.entry.outputs]
        if comparison.mismatches:
            messages = [f"The output {names[index]!r} {text}." for index, text in comparison.mismatches.items()]
            raise self._create_error(runtime, test_input, messages)
        if comparison.sensitive:
            outputs = ", ".join(names[index] for index in comparison.sensitive)
            self._notes[f"Rounding alone changes JAX's result by as much as the model's error, in {outputs}."] = None
        return comparison.error

    def _compare_results(
        self, test_input: TestInput, actual: Results, expected: Results, reference: Reference
    ) -> ComparisonResult:
        if not test_input.is_from_user:
            actual = list(map(_mask_undefined, actual, expected))
        return self._comparator.compare_results(actual, expected, partial(reference.run_perturbed, test_input.args))

    def _compare_with_model_factors(self, test_input: TestInput, actual: Results) -> ComparisonResult:
        value_ids = [y for equation in find_non_unique_equations(self._jaxpr) for y in equation.outputs]
        jaxpr = self._get_reference(test_input.args).jaxpr
        factors = self._prober.compute_values(self._jaxpr, value_ids, test_input.args)
        overrides = FactorizationOverrides(find_non_unique_equations(jaxpr), factors)
        self._notes["A factorization is not unique. The model's is valid, and differs from JAX's."] = None
        for x in overrides.unchecked:
            self._add_warning(f"The {x.name} at {x.location.line} contains a factorization, so it was not verified.")
        reference = Reference(jaxpr, jaxpr.outputs, overrides.evaluate)
        return self._compare_results(test_input, actual, reference(test_input.args), reference)

    def _add_warning(self, note: str) -> None:
        if note not in self._notes:
            warnings.warn(note, stacklevel=1)
        self._notes[note] = None

    def _create_error(self, runtime: Runtime, test_input: TestInput, messages: Sequence[str]) -> VerificationError:
        subject = "The model" if self.entry.name == DEFAULT_NAME else f"The function {self.entry.name!r}"
        lines = [f"{subject} does not match JAX in {runtime.name}, on {test_input.label}."]
        lines += messages[:_MAX_REPORTED_MISMATCHES]
        progress.update_progress("Finding where the model diverges from JAX")
        # Some prefixes of a function cannot be exported, and that error must not hide the mismatch.
        with suppress(Exception):
            if equation := find_first_divergence(self._jaxpr, test_input.args, self._prober.has_divergence):
                lines += [
                    f"The first operation that diverges is {equation.location.operation}",
                    f"at {equation.location}",
                ]
        if self._quantize:
            lines.append(f'If it passes without quantize="{self._quantize}", the model needs more precision than that.')
        return VerificationError("\n  ".join([*lines, "Nothing was written. verify=False skips verification."]))


def _has_nan(results: Results) -> bool:
    return any(is_inexact(y) and np.isnan(to_numpy(y)).any() for y in results)


def _mask_undefined(actual: HostArray, expected: HostArray) -> HostArray:
    """Replace `actual` by `expected` where that is not finite: the random input is outside the function's domain."""
    if not is_inexact(expected) or actual.shape != expected.shape:
        return actual
    return np.where(np.isfinite(to_numpy(expected)), actual, to_numpy(expected))
