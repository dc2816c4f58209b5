"""A model as its files describe it, for the commands that are given only a path."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from edge_export.embedded_test_vector import InputSpec, TestVector
from edge_export.report import Function, Report, Tensor
from edge_export.versions import Versions


@dataclass(frozen=True)
class Signature:
    """One function of a model.

    Attributes:
        name: None in a .tflite file that has no signature.
        input_specs: the storage dtype and an example shape of each of `inputs`.
    """

    name: str | None
    inputs: list[Tensor]
    outputs: list[Tensor]
    input_specs: list[InputSpec]

    def to_function(self) -> Function:
        return Function(self.name or "(no signature)", self.inputs, self.outputs)


@dataclass(frozen=True)
class ModelInfo:
    files: dict[str, Path]
    signatures: list[Signature]
    versions: Versions
    quantize: str | None = None
    # For each browser backend, the reason that it is excluded, or None.
    backends: dict[str, str | None] = field(default_factory=dict)
    test_vector: TestVector | None = None

    @property
    def byte_count(self) -> int:
        return sum(file.stat().st_size for file in self.files.values())

    def create_report(self, path: Path, format_title: str, op_counts: dict[str, int]) -> Report:
        functions = [signature.to_function() for signature in self.signatures]
        report = Report(str(path), format_title, self.byte_count, self.quantize, functions, dict(op_counts))
        return replace(report, **vars(self.versions))
