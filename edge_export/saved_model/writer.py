"""Writing a SavedModel, whose functions share their weights as variables."""

import errno
import json
import keyword
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from edge_export.io.weights import WeightStore
from edge_export.signature.entry_point import EntryPoint
from edge_export.signature.names import check_names
from edge_export.versions import SAVED_MODEL_METADATA_FILE, VERSION_METADATA
from noxla.ir.graph import Graph, get_memory_key
from noxla.tf import tensors
from noxla.tf.emitter import Emitter
from noxla.tf.shape_assertions import assert_shapes

type VariableFactory = Callable[[np.ndarray], tf.Variable]
_INPUT_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_./-]*")
# Smaller constants stay in the graph, whose protocol buffer is limited to 2 GB.
_MIN_VARIABLE_BYTES = 1 << 12


def write_model(entries: Sequence[EntryPoint], directory: Path) -> None:
    module, store = tf.Module(), WeightStore()
    module.weights = []

    def get_variable(array: np.ndarray) -> tf.Variable:
        if (index := store.add(array)) == len(module.weights):
            with tf.init_scope():
                module.weights.append(tf.Variable(array, trainable=False))
        return module.weights[index]

    signatures = {entry.name: _trace_signature(entry, get_variable) for entry in entries}
    try:
        tf.saved_model.save(module, str(directory), signatures)
    except tf.errors.OpError as error:
        raise OSError(errno.EIO, error.message) from None
    metadata_file = directory / SAVED_MODEL_METADATA_FILE
    metadata_file.parent.mkdir()
    metadata_file.write_text(json.dumps(VERSION_METADATA))


class _VariableEmitter(Emitter):
    """Emits large constants as reads of variables."""

    def __init__(self, graph: Graph, get_variable: VariableFactory) -> None:
        super().__init__(graph)
        self._get_variable = get_variable

    def emit_constant(self, array: np.ndarray) -> tf.Tensor:
        is_tied = np.isfortran(array) and self._weight_use_counts[get_memory_key(array)] > 1
        if array.nbytes < _MIN_VARIABLE_BYTES or is_tied or np.isinf(array).any():
            return super().emit_constant(array)
        return self._get_variable(array).value()


def _check_input_names(names: Sequence[str]) -> None:
    for name in names:
        if not _INPUT_NAME.fullmatch(name) or keyword.iskeyword(name):
            raise ValueError(
                f"A SavedModel cannot have an input named {name!r}. Pass input_names that start with a letter, "
                "are not Python keywords, and contain only ASCII letters, digits and the characters _ . / -"
            )
    # TensorFlow derives a Python parameter from each name.
    parameters = [re.sub(r"\W", "_", name).lower() for name in names]
    check_names(parameters, "input_names, in lower case and with _ for each . / and -,")


def _trace_signature(entry: EntryPoint, get_variable: VariableFactory) -> tf.types.experimental.ConcreteFunction:
    _check_input_names([port.name for port in entry.inputs])

    def run_graph(*input_tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        graph, checked = entry.graph, assert_shapes(entry.inputs, input_tensors)
        inputs = [tensors.to_storage(x, tf.as_dtype(value.dtype)) for x, value in zip(checked, graph.inputs)]
        outputs = _VariableEmitter(graph, get_variable).run(graph, *inputs)
        results = [tensors.from_storage(y, tensors.get_tensor_spec(port)) for y, port in zip(outputs, entry.outputs)]
        # The gradient that TensorFlow would derive from the TF ops can differ from JAX's.
        message = "This model has no gradient. Save a function made by noxla.convert to have one."
        return {
            port.name: tf.raw_ops.PreventGradient(input=y, message=message) if y.dtype.is_floating else y
            for port, y in zip(entry.outputs, results)
        }

    specs = [tf.TensorSpec.from_spec(tensors.get_tensor_spec(port), port.name) for port in entry.inputs]
    return tf.function(run_graph, autograph=False).get_concrete_function(*specs)
