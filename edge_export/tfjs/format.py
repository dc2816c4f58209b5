"""Exporting to a TF.js directory."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_export.embedded_test_vector import TestVector
from edge_export.format import FORMATS, Format, Runtime
from edge_export.io.directory_publisher import DirectoryPublisher
from edge_export.signature.entry_point import EntryPoint, HostArray
from edge_export.tfjs import runner, writer
from edge_export.tfjs.quantization import simulate_quantization
from edge_export.tfjs.shards import MODEL, check_conflicts, list_model_files
from noxla.targets.tfjs.target import TFJS

_PUBLISHER = DirectoryPublisher(
    "a TF.js model", MODEL, list_model_files, check_conflicts, has_content_addressed_weights=True
)


class TfJs(Format):
    info = FORMATS["tfjs"]
    target = TFJS
    quantize_modes = ("float16", "int8")
    embeds_test_vector = True

    def check_destination(self, path: Path) -> None:
        _PUBLISHER.check_destination(path)

    def write(self, entries: Sequence[EntryPoint], path: Path, test_vector: TestVector | None = None) -> None:
        [entry] = entries
        path.mkdir()
        writer.write_model(entry, path, self.quantize, test_vector)

    def load(self, entries: Sequence[EntryPoint], path: Path) -> Runtime:
        return _NodeRuntime(path) if runner.is_available(path) else _TensorFlowFallback(entries[0], self.quantize)

    def publish(self, staged: Path, path: Path) -> None:
        _PUBLISHER.publish(staged, path)


class _NodeRuntime:
    name = runner.RUNTIME_NAME

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def run(self, entry: EntryPoint, arrays: Sequence[HostArray]) -> list[HostArray]:
        return entry.decode_outputs(runner.run_model(self._directory, entry.encode_inputs(arrays)))


class _TensorFlowFallback:
    name = "TensorFlow (the same ops; TF.js for Node is not installed)"

    def __init__(self, entry: EntryPoint, quantize: str | None) -> None:
        self.graph = simulate_quantization(entry.graph, quantize) if quantize else entry.graph

    def run(self, entry: EntryPoint, arrays: Sequence[HostArray]) -> list[HostArray]:
        import tensorflow as tf

        from noxla.tf import emitter

        inputs = map(tf.constant, entry.encode_inputs(arrays).values())
        try:
            outputs = emitter.emit_graph(self.graph, *inputs)
        except tf.errors.OpError as error:
            raise RuntimeError(f"TensorFlow failed: {error.message}") from None
        return entry.decode_outputs({port.name: np.asarray(y) for port, y in zip(entry.outputs, outputs)})
