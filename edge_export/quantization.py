"""Selecting the constants that may be quantized, and quantizing them."""

from collections.abc import Iterator

import numpy as np

from noxla.ir.graph import Graph, get_subgraphs
from noxla_rules.value import CONSTANT, Node, Value

# The operands of each TF op that can be weights.
_WEIGHT_OPERANDS = {
    **dict.fromkeys(("FusedMatMul", "FusedConv2D", "FusedDepthwiseConv2D"), (1,)),
    **dict.fromkeys(("GatherV2", "GatherNd", "Slice"), (0,)),
    "BatchMatMulV2": (0, 1),
}
_CONTRACTION_PRIMITIVES = ("dot_general", "conv_general_dilated", "ragged_dot_general")
_MIN_ELEMENT_COUNT = 1024
# The allowed range of a tensor's largest magnitude. Below its range, float16 loses precision.
_MAGNITUDE_RANGES = {"float16": (2.0**-12, 65504.0), "int8": (1e-30, 1e30)}
_CHUNK_ELEMENTS = 1 << 20


def find_weights(graph: Graph, quantize: str) -> set[Value]:
    """Return the constants, those in subgraphs included, that are used only as matmul, conv or lookup weights."""
    weights: set[Value] = set()
    exact = set(graph.outputs)
    for node in graph.walk():
        exact.update(y for body in get_subgraphs(node) for y in body.outputs)
        for index, x in enumerate(node.inputs):
            (weights if _is_weight(node, index) else exact).add(x)
    return {x for x in weights - exact if _has_magnitude_in_range(x.get_constant(), *_MAGNITUDE_RANGES[quantize])}


def _is_weight(node: Node, index: int) -> bool:
    x = node.inputs[index]
    if index not in _WEIGHT_OPERANDS.get(node.op, ()) or x.node.primitive is not CONSTANT:
        return False
    if x.dtype != np.float32 or x.ndim < 2 or x.size < _MIN_ELEMENT_COUNT:
        return False
    # Rules also use matmuls for exact arithmetic, on integer tables and FFT matrices.
    equation = node.location.equation if node.location else None
    if equation and equation.primitive.name in _CONTRACTION_PRIMITIVES:
        return equation.outvars[0].aval.dtype.kind not in "biu"
    if equation and equation.primitive.name == "fft":
        return False
    return not all((rows == np.floor(rows)).all() for rows in _iterate_row_blocks(x.get_constant()))


def _has_magnitude_in_range(array: np.ndarray, low: float, high: float) -> bool:
    magnitude = np.maximum(-array.min(), array.max())
    return bool(magnitude == 0 or low <= magnitude <= high)


def _iterate_row_blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    row_count = max(1, _CHUNK_ELEMENTS * len(array) // array.size)
    return (array[start : start + row_count] for start in range(0, len(array), row_count))


def quantize_to_int8(array: np.ndarray, channels: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return `(int8_values, scales)`, whose product approximates `array`. Scales vary only along `channels`."""
    reduced_axes = tuple(axis for axis in range(array.ndim) if axis not in channels)
    magnitudes = np.maximum(-array.min(reduced_axes, keepdims=True), array.max(reduced_axes, keepdims=True))
    # XNNPACK rejects a scale that is zero or subnormal.
    scales = np.maximum(magnitudes / np.float32(127), np.float32(1e-32))
    int8_values = np.empty(array.shape, np.int8)
    for block, scale, out in zip(*map(_iterate_row_blocks, (array, np.broadcast_to(scales, array.shape), int8_values))):
        out[...] = np.rint(block / scale)
    return int8_values, scales
