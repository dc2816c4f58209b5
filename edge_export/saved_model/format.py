"""Exporting to a SavedModel."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from edge_export.embedded_test_vector import TestVector
from edge_export.format import FORMATS, Format, Runtime
from edge_export.io.directory_publisher import DirectoryPublisher, check_not_file
from edge_export.saved_model.reader import MAIN_FILE
from edge_export.saved_model.runner import RUNTIME_NAME, Runner
from edge_export.saved_model.writer import write_model
from edge_export.signature.entry_point import EntryPoint, HostArray
from edge_export.signature.example_inputs import from_storage, to_numpy
from edge_export.versions import SAVED_MODEL_METADATA_FILE
from noxla.targets.tensorflow.target import PORTABLE

_VARIABLE_FILES = ("variables/variables.data-00000-of-00001", "variables/variables.index")
_FILES = (*_VARIABLE_FILES, SAVED_MODEL_METADATA_FILE, "fingerprint.pb", MAIN_FILE)


def _list_model_files(directory: Path) -> list[Path]:
    return [directory / name for name in _FILES if (directory / name).exists()]


def _check_conflicts(directory: Path) -> None:
    for name in ("variables", "assets.extra"):
        check_not_file(directory / name, f"a SavedModel's {name}")
    if (files := _list_model_files(directory)) and directory / MAIN_FILE not in files:
        raise FileExistsError(f"{files[0]} is not part of a SavedModel. Move it, or export to another directory.")


_PUBLISHER = DirectoryPublisher(
    "a SavedModel", MAIN_FILE, _list_model_files, _check_conflicts, has_content_addressed_weights=False
)


class SavedModel(Format):
    info = FORMATS["saved_model"]
    target = PORTABLE

    def check_destination(self, path: Path) -> None:
        _PUBLISHER.check_destination(path)

    def write(self, entries: Sequence[EntryPoint], path: Path, test_vector: TestVector | None = None) -> None:
        write_model(entries, path)

    def load(self, entries: Sequence[EntryPoint], path: Path) -> Runtime:
        return _TensorFlowRuntime(path)

    def publish(self, staged: Path, path: Path) -> None:
        _PUBLISHER.publish(staged, path)


class _TensorFlowRuntime:
    name = RUNTIME_NAME

    def __init__(self, directory: Path) -> None:
        self._runner = Runner(directory)

    def run(self, entry: EntryPoint, arrays: Sequence[HostArray]) -> list[HostArray]:
        inputs = {port.name: tf.constant(to_numpy(x)) for port, x in zip(entry.inputs, arrays)}
        outputs = self._runner.run(entry.name, inputs)
        results = [(np.asarray(outputs[port.name]), port.dtype) for port in entry.outputs]
        return [y if y.dtype == dtype else from_storage(y, dtype) for y, dtype in results]
