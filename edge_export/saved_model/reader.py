"""Reading the signatures and op counts of a SavedModel, which noxla need not have written."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef, TensorInfo
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from edge_export.embedded_test_vector import InputSpec
from edge_export.model_info import ModelInfo, Signature
from edge_export.report import Report, Tensor, format_shape
from edge_export.versions import SAVED_MODEL_METADATA_FILE, read_versions

MAIN_FILE = "saved_model.pb"
_NON_COMPUTE_OPS = "Const Placeholder Identity NoOp ReadVariableOp PreventGradient StatefulPartitionedCall".split()


def read_model_info(path: Path) -> ModelInfo:
    metadata_file = path / SAVED_MODEL_METADATA_FILE
    versions = read_versions(metadata_file.read_bytes() if metadata_file.is_file() else None, path)
    definitions = sorted(_read_meta_graph(path).signature_def.items())
    signatures = [_read_signature(name, definition) for name, definition in definitions if not name.startswith("__")]
    return ModelInfo({file.name: file for file in (path / MAIN_FILE, *path.glob("variables/*"))}, signatures, versions)


def read_report(path: Path) -> Report:
    model, functions = read_model_info(path), _read_meta_graph(path).graph_def.library.function
    ops = (node.op for body in functions if "__traced_" not in body.signature.name for node in body.node_def)
    return model.create_report(path, "SavedModel", Counter(op for op in ops if op not in _NON_COMPUTE_OPS))


def _read_meta_graph(directory: Path) -> MetaGraphDef:
    try:
        return SavedModel.FromString((directory / MAIN_FILE).read_bytes()).meta_graphs[0]
    except DecodeError, IndexError:
        raise ValueError(f"{directory / MAIN_FILE} is truncated or corrupt.") from None


def _read_signature(name: str, definition: SignatureDef) -> Signature:
    """A dynamic dimension, which the file declares as -1, is 1 in the input specs."""
    inputs, outputs = _read_tensors(definition.inputs), _read_tensors(definition.outputs)
    shapes = ([abs(dim.size) for dim in definition.inputs[x.name].tensor_shape.dim] for x in inputs)
    specs = [InputSpec(name=x.name, dtype=x.dtype, shape=shape) for x, shape in zip(inputs, shapes)]
    return Signature(name, inputs, outputs, specs)


def _read_tensors(tensors: Mapping[str, TensorInfo]) -> list[Tensor]:
    return [
        Tensor(name, tf.as_dtype(x.dtype).name, format_shape(dim.size for dim in x.tensor_shape.dim))
        for name, x in sorted(tensors.items())
    ]
