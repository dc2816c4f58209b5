"""Writes graphs as a .tflite file, with one signature per function.

After the export passes each node becomes one operator. Only quantized weights add operators, which expand them.
"""

from collections.abc import Mapping, Sequence
from typing import BinaryIO

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge_export.export_passes import run_export_passes
from edge_export.signature.entry_point import EntryPoint, Port
from edge_export.tflite.flatbuffer import write_container
from edge_export.tflite.model_builder import ModelBuilder, SubgraphBuilder
from edge_export.tflite.operators import select_operator
from edge_export.tflite.quantization import WeightQuantizer, is_row_gather, mark_quantized_weights
from noxla.ir.graph import Graph
from noxla.ir.rewriter import Pass
from noxla.targets.tflite.export_passes import is_quantized
from noxla.targets.tflite.target import NARROW_PORT_DTYPES, TFLITE, get_export_passes
from noxla_rules.location import Location
from noxla_rules.value import CONSTANT, Node, Value

_SCHEMA_VERSION = 3
_OMITTED_OPERAND = -1


class _SubgraphWriter(SubgraphBuilder):
    def __init__(self, model: ModelBuilder, entry: EntryPoint, name: str, quantizer: WeightQuantizer) -> None:
        super().__init__(model, entry, name)
        self._quantizer = quantizer
        self._tensors: dict[Value, int] = {}

    def write_graph(self, graph: Graph) -> None:
        self.table.inputs = [self.add_tensor(x.shape, x.dtype) for x in graph.inputs]
        self._tensors.update(zip(graph.inputs, self.table.inputs))
        for node in graph.nodes:
            if node.primitive is not CONSTANT:
                self.location = node.location
                self._tensors.update(zip(node.outputs, self._write_node(node)))
        self.table.outputs = [self._tensors[y] for y in graph.outputs]

    def _write_node(self, node: Node) -> list[int]:
        op = select_operator(node, self._write_body)
        if is_row_gather(op) and is_quantized(node.inputs[0]):
            table, indices = node.inputs[0].get_constant(), self._get_tensor(node.inputs[1])
            return [self._quantizer.add_row_gather(self, op, table, indices, node.outputs[0].shape)]
        inputs = []
        for x in op.inputs:
            if x is not None and is_quantized(x):
                inputs.append(self._quantizer.add_weights(self, x.get_constant(), op))
                op = self._quantizer.update_options(op)
            else:
                inputs.append(_OMITTED_OPERAND if x is None else self._get_tensor(x))
        outputs = [self.add_tensor(y.shape, y.dtype) for y in node.outputs]
        self.add_operator(op, inputs, outputs)
        return outputs

    def _get_tensor(self, x: Value) -> int:
        """Return the tensor index of `x`. A constant is added at its first use."""
        if x not in self._tensors:
            self._tensors[x] = self.add_constant(x.get_constant())
        return self._tensors[x]

    def _write_body(self, graph: Graph) -> int:
        body = _SubgraphWriter(self.model, self.entry, f"body{len(self.model.subgraphs)}", self._quantizer)
        body.write_graph(graph)
        return body.index

    def write_signature(self, graph: Graph) -> schema.SignatureDefT:
        """Write the entry point's own graph, and return its signature."""
        self.write_graph(graph)
        inputs = self._name_tensors(self.entry.inputs, self.table.inputs)
        outputs = self._name_tensors(self.entry.outputs, self.table.outputs)
        return schema.SignatureDefT(inputs, outputs, self.entry.name, self.index)

    def _name_tensors(self, ports: Sequence[Port], tensors: Sequence[int]) -> list[schema.TensorMapT]:
        for port, tensor in zip(ports, tensors):
            table = self.table.tensors[tensor]
            table.name = self.model.reserve_name(port.name, self.model.tensor_locations[table.name])
        return [schema.TensorMapT(port.name, tensor) for port, tensor in zip(ports, tensors)]


def get_declared_dtypes(ports: Sequence[Port], values: Sequence[Value]) -> list[np.dtype]:
    """Return the dtype that the file declares for each port: its own if that is narrow, or else its storage dtype."""
    return [port.dtype if port.dtype in NARROW_PORT_DTYPES else x.dtype for port, x in zip(ports, values)]


def _prepare_graph(entry: EntryPoint, quantize: str | None) -> Graph:
    graph = entry.graph
    passes = get_export_passes(
        get_declared_dtypes(entry.inputs, graph.inputs), get_declared_dtypes(entry.outputs, graph.outputs)
    )
    if quantize:
        passes.insert(0, Pass("mark_quantized_weights", lambda graph: mark_quantized_weights(graph, quantize)))
    return run_export_passes(graph, passes, TFLITE)


def write_model(
    entries: Sequence[EntryPoint],
    file: BinaryIO,
    quantize: str | None = None,
    metadata: Mapping[str, bytes] | None = None,
) -> dict[str, Location | None]:
    """Write a model, and return the source location for each tensor name. `quantize` is None, "float16" or "int8"."""
    model, quantizer = ModelBuilder(), WeightQuantizer(is_int8=quantize == "int8")
    signatures = [
        _SubgraphWriter(model, entry, entry.name, quantizer).write_signature(_prepare_graph(entry, quantize))
        for entry in entries
    ]
    table = schema.ModelT(
        _SCHEMA_VERSION, model.get_operator_codes(), model.subgraphs, "noxla", signatureDefs=signatures
    )
    write_container(table, model.buffers.arrays, dict(metadata or {}), file)
    return model.tensor_locations
