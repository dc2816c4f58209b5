"""Weights that are stored as float16 or int8, and the operators that read them."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge_export.io.weights import WeightStore
from edge_export.quantization import find_weights, quantize_to_int8
from edge_export.tflite.model_builder import SubgraphBuilder
from edge_export.tflite.operators import Operator
from noxla.ir.graph import Graph
from noxla.targets.rewriting import clone_node, rewrite_nodes
from noxla_rules.value import Shape

_FLOAT32 = np.dtype(np.float32)
_CAST, _DEQUANTIZE, _MUL = Operator("CAST"), Operator("DEQUANTIZE"), Operator("MUL", options_type="Mul")
# The builtins whose weights have their output channels first. All others have them last.
_CHANNELS_FIRST_BUILTINS = ("FULLY_CONNECTED", "CONV_2D")


def mark_quantized_weights(graph: Graph, quantize: str) -> Graph:
    """Set `is_quantized` on each constant that the mode `quantize` applies to."""
    nodes = {x.node for x in find_weights(graph, quantize)}
    return rewrite_nodes(graph, lambda _: nodes, lambda node: clone_node(node, (), is_quantized=True)[0])


class WeightQuantizer:
    """Quantizes each distinct array once, to int8 or float16, however many operators and functions use it."""

    def __init__(self, is_int8: bool) -> None:
        self._is_int8 = is_int8
        self._originals = WeightStore()
        self._quantized: dict[object, tuple[np.ndarray, np.ndarray | None]] = {}
        self._tensors: dict[object, int] = {}

    def _quantize_array(self, array: np.ndarray, channel_axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the quantized values, and their scales if they are int8."""
        key = self._originals.add(array), channel_axes if self._is_int8 else None
        if key not in self._quantized:
            self._quantized[key] = (
                quantize_to_int8(array, channel_axes) if self._is_int8 else (array.astype(np.float16), None)
            )
        return self._quantized[key]

    def add_weights(self, subgraph: SubgraphBuilder, array: np.ndarray, user: Operator) -> int:
        """Return the tensor through which `user` reads the weights `array`."""
        axis = 0 if user.builtin in _CHANNELS_FIRST_BUILTINS else array.ndim - 1
        quantized, scales = self._quantize_array(array, (axis,))
        is_direct = self._has_integer_kernel(user)
        key = subgraph.index, id(quantized), is_direct
        if key not in self._tensors:
            tensor = subgraph.add_constant(quantized, None if scales is None else _encode_scales(scales, axis))
            self._tensors[key] = (
                tensor if is_direct else subgraph.emit_operator(_DEQUANTIZE, [tensor], array.shape, _FLOAT32)
            )
        return self._tensors[key]

    def _has_integer_kernel(self, op: Operator) -> bool:
        """Return whether `op` quantizes its input at run time, and multiplies in integers."""
        if self._is_int8 and op.builtin == "CONV_2D":
            x, kernel, _ = op.inputs
            return x is not None and kernel is not None and x.shape[3] == kernel.shape[3]
        return self._is_int8 and op.builtin == "FULLY_CONNECTED"

    def update_options(self, op: Operator) -> Operator:
        """Return `op` with the options that it needs for quantized weights."""
        if op.builtin == "FULLY_CONNECTED" and self._is_int8:
            return replace(op, options=op.options | {"asymmetricQuantizeInputs": True})
        return op

    def add_row_gather(
        self, subgraph: SubgraphBuilder, gather: Operator, table: np.ndarray, indices: int, shape: Shape
    ) -> int:
        """Gather rows of `table`, and then dequantize them. A table that is also a layer's weights is stored once."""
        quantized, scales = self._quantize_array(table, tuple(range(table.ndim - 1)))
        rows = subgraph.emit_operator(gather, [subgraph.add_constant(quantized), indices], shape, quantized.dtype)
        if scales is None:
            return subgraph.emit_operator(_DEQUANTIZE, [rows], shape, _FLOAT32)
        row_scales = subgraph.emit_operator(
            gather, [subgraph.add_constant(scales), indices], (*shape[:-1], 1), _FLOAT32
        )
        return subgraph.emit_operator(
            _MUL, [subgraph.emit_operator(_CAST, [rows], shape, _FLOAT32), row_scales], shape, _FLOAT32
        )


def is_row_gather(op: Operator) -> bool:
    """Return whether `op` gathers along an axis other than the last."""
    return op.builtin == "GATHER" and (table := op.inputs[0]) is not None and op.options["axis"] + 1 < table.ndim


def _encode_scales(scales: np.ndarray, axis: int) -> schema.QuantizationParametersT:
    zero_points = np.zeros(scales.size, np.int64)
    return schema.QuantizationParametersT(scale=scales.reshape(-1), zeroPoint=zero_points, quantizedDimension=axis)
