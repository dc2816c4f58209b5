"""Exporting to a .tflite file."""

import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from edge_export import embedded_test_vector
from edge_export.embedded_test_vector import TestVector
from edge_export.format import FORMATS, FULL_INTEGER, Calibration, Format, Runtime
from edge_export.report import Report
from edge_export.signature.entry_point import EntryPoint, HostArray
from edge_export.tflite import quantizer, writer
from edge_export.tflite.compiled_runner import CompiledRunner
from edge_export.tflite.reader import read_report
from edge_export.tflite.runner import Runner
from edge_export.versions import TFLITE_METADATA_NAME, VERSION_METADATA
from noxla.targets.tflite.target import TFLITE
from noxla_rules.location import Location


class TFLite(Format):
    info = FORMATS["tflite"]
    target = TFLITE
    quantize_modes = ("float16", "int8", *quantizer.MODES)

    def __init__(self, quantize: str | None, calibration: Calibration) -> None:
        super().__init__(quantize, calibration)
        quantizer.check_installed(quantize)
        self.embeds_test_vector = quantize != FULL_INTEGER
        self._locations: dict[str, Location | None] = {}

    def check_destination(self, path: Path) -> None:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a directory. Name a file, such as {path / 'model.tflite'}.")
        if path.exists() and not path.is_file():
            raise FileExistsError(f"{path} is not a regular file, so a model cannot replace it.")

    def write(self, entries: Sequence[EntryPoint], path: Path, test_vector: TestVector | None = None) -> None:
        values = {TFLITE_METADATA_NAME: VERSION_METADATA, embedded_test_vector.METADATA_NAME: test_vector}
        metadata = {name: json.dumps(value).encode() for name, value in values.items() if value}
        uses_quantizer = self.quantize in quantizer.MODES
        with open(path, "wb") as file:
            self._locations = writer.write_model(entries, file, None if uses_quantizer else self.quantize, metadata)
        if self.quantize and uses_quantizer:
            quantizer.quantize_file(path, self.quantize, entries, self.calibration)

    def load(self, entries: Sequence[EntryPoint], path: Path) -> Runtime:
        return _LiteRTRuntime(Runner(path))

    def load_all_runtimes(self, entries: Sequence[EntryPoint], path: Path) -> Iterator[Runtime]:
        yield self.load(entries, path)
        yield _LiteRTRuntime(CompiledRunner(path), "CompiledModel")

    def publish(self, staged: Path, path: Path) -> None:
        if path.exists():
            shutil.copymode(path, staged)
        staged.replace(path)

    def read_report(self, path: Path) -> Report:
        return read_report(path, self._locations)


class _LiteRTRuntime:
    def __init__(self, runner: Runner, name: str | None = None) -> None:
        self._runner, self.name = runner, name or runner.name

    def run(self, entry: EntryPoint, arrays: Sequence[HostArray]) -> list[HostArray]:
        return entry.decode_outputs(self._runner.run(entry.name, entry.encode_inputs(arrays)))
