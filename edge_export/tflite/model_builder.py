"""Builds the flatbuffer objects of a TFLite model, one tensor and one operator at a time."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge_export.io.weights import WeightStore
from edge_export.signature.entry_point import EntryPoint
from edge_export.signature.names import make_unique_name
from edge_export.tflite.op_versions import get_op_version
from edge_export.tflite.operators import Operator
from noxla_rules.errors import UnsupportedError
from noxla_rules.location import Location
from noxla_rules.value import Shape, is_static

_MAX_ELEMENT_COUNT = 2**31 - 1


class ModelBuilder:
    def __init__(self) -> None:
        self.buffers = WeightStore()
        self.subgraphs: list[schema.SubGraphT] = []
        # The source location for each tensor name.
        self.tensor_locations: dict[str, Location | None] = {}
        self._opcode_indices: dict[tuple[str, int], int] = {}

    def reserve_name(self, preferred_name: str, location: Location | None) -> str:
        """Return a unique tensor name. Tools such as the quantizer identify tensors by name."""
        name = make_unique_name(preferred_name, self.tensor_locations)
        self.tensor_locations[name] = location
        return name

    def get_opcode_index(self, builtin: str, version: int) -> int:
        return self._opcode_indices.setdefault((builtin, version), len(self._opcode_indices))

    def get_operator_codes(self) -> list[schema.OperatorCodeT]:
        codes = [(getattr(schema.BuiltinOperator, builtin), version) for builtin, version in self._opcode_indices]
        return [
            schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code, version=version)
            for code, version in codes
        ]


class SubgraphBuilder:
    def __init__(self, model: ModelBuilder, entry: EntryPoint, name: str) -> None:
        self.model, self.entry = model, entry
        self.index = len(model.subgraphs)
        self.table = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[], name=name)
        model.subgraphs.append(self.table)
        # The source location of the node that is being written.
        self.location: Location | None = None

    def add_tensor(self, shape: Shape, dtype: np.dtype, quantization: object = None) -> int:
        example_shape = list(shape) if is_static(shape) else self.entry.get_example_shape(shape)
        if math.prod(example_shape) > _MAX_ELEMENT_COUNT:
            raise UnsupportedError(
                f"TFLite counts a tensor's elements in 32 bits, up to {_MAX_ELEMENT_COUNT}, and this model has one of "
                f"shape {tuple(example_shape)}{f', at {self.location}' if self.location else ''}. "
                "Split it into smaller arrays."
            )
        self.table.tensors.append(
            schema.TensorT(
                shape=example_shape,
                shapeSignature=None if is_static(shape) else [dim if is_static(dim) else -1 for dim in shape],
                type=getattr(schema.TensorType, dtype.name.upper()),
                name=self.model.reserve_name(f"{self.index}:{len(self.table.tensors)}", self.location),
                quantization=quantization,
                hasRank=True,
            )
        )
        return len(self.table.tensors) - 1

    def add_constant(self, array: np.ndarray, quantization: object = None) -> int:
        tensor = self.add_tensor(array.shape, array.dtype, quantization)
        # An empty array needs a buffer too: with buffer 0 it is not a constant, and a RESHAPE to it is dynamic.
        self.table.tensors[tensor].buffer = 1 + self.model.buffers.add(array)
        return tensor

    def add_operator(self, op: Operator, inputs: list[int], outputs: list[int]) -> None:
        if op.builtin == "TOPK_V2":  # its results are dynamic tensors if the operand declares a symbolic size
            self.table.tensors[inputs[0]].shapeSignature = None
        operands = [self.table.tensors[index] if index >= 0 else None for index in inputs]
        version = get_op_version(op, operands, [self.table.tensors[index] for index in outputs])
        table = schema.OperatorT(self.model.get_opcode_index(op.builtin, version), inputs, outputs)
        if op.options_type:
            table.builtinOptionsType = getattr(schema.BuiltinOptions, f"{op.options_type}Options")
            table.builtinOptions = getattr(schema, f"{op.options_type}OptionsT")(**op.options)
        self.table.operators.append(table)

    def emit_operator(self, op: Operator, inputs: list[int], shape: Shape, dtype: np.dtype) -> int:
        """Add an operator with one new result, and return that tensor's index."""
        result = self.add_tensor(shape, dtype)
        self.add_operator(op, inputs, [result])
        return result
