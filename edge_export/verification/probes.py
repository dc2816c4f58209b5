"""Reading a model's intermediate values, by exporting a prefix of its function with those values as outputs."""

import copy
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax

from edge_export.format import Format
from edge_export.io.tracebacks import clear_frames_on_error
from edge_export.signature.entry_point import HostArray, compile_entry_point
from edge_export.verification.comparison import Comparator
from edge_export.verification.flat_jaxpr import FlatJaxpr
from edge_export.verification.reference import Reference
from noxla_rules.value import is_static


@dataclass(frozen=True)
class Prober:
    format: Format
    function_name: str
    scratch_directory: Path
    comparator: Comparator

    def compute_values(self, jaxpr: FlatJaxpr, value_ids: Sequence[int], args: Sequence[HostArray]) -> list[HostArray]:
        """Return the values of `value_ids` as the format's runtime computes them."""
        format = copy.copy(self.format)  # The original keeps the source locations of the model that it wrote.
        entry = compile_entry_point(
            lambda *flat: jaxpr.evaluate(value_ids, flat), _create_specs(jaxpr), format.target, name=self.function_name
        )
        with tempfile.TemporaryDirectory(dir=self.scratch_directory) as directory, clear_frames_on_error():
            format.write([entry], Path(directory, "probe"))
            return format.load([entry], Path(directory, "probe")).run(entry, args)

    def has_divergence(self, jaxpr: FlatJaxpr, value_ids: Sequence[int], args: Sequence[HostArray]) -> bool:
        try:
            actual = self.compute_values(jaxpr, value_ids, args)
        except RuntimeError:
            return True
        if all(is_static(aval.shape) for aval in jaxpr.avals):
            reference = Reference(jaxpr, value_ids)
        else:  # JAX resolves dimension variables only in a function that `jax.export` has exported.
            exported = jax.export.export(jax.jit(lambda *flat: jaxpr.evaluate(value_ids, flat)))(*_create_specs(jaxpr))
            static_jaxpr = FlatJaxpr(jax.make_jaxpr(exported.call)(*args))
            reference = Reference(static_jaxpr, static_jaxpr.outputs)
        comparison = self.comparator.compare_results(actual, reference(args), partial(reference.run_perturbed, args))
        return bool(comparison.mismatches)


def _create_specs(jaxpr: FlatJaxpr) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type) for aval in jaxpr.avals]
