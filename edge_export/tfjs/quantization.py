"""Stores large weights in fewer bits. TF.js expands them to float32 as it loads, so this saves only download size."""

from collections.abc import Callable

import numpy as np
from jax.core import ShapedArray

from edge_export.quantization import find_weights, quantize_to_int8
from noxla.compiler import use_default_jax_config
from noxla.ir.graph import Graph
from noxla.targets.rewriting import clone_node, rewrite_nodes
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.value import CONSTANT, Array, Node, Value

# How TF.js expands each stored dtype. A uint8 becomes a fraction of 1, and a power of two keeps zero exact.
_ZERO_POINT = 128
ENCODINGS = {
    "float16": {"dtype": "float16"},
    "uint8": {"dtype": "uint8", "min": -1.0, "scale": 1 / _ZERO_POINT},
}
# The axes of each op's weights that make up the last axis of its result.
_CHANNEL_AXES = {"FusedMatMul": (1,), "FusedConv2D": (3,), "FusedDepthwiseConv2D": (2, 3)}


def quantize_graph(graph: Graph, quantize: str) -> Graph:
    """Return the graph to write. Its weights are float32 constants that hold arrays of the dtypes in `ENCODINGS`."""
    return _quantize_weights(graph, quantize, _create_float_constant)


def simulate_quantization(graph: Graph, quantize: str) -> Graph:
    """Return the quantized graph with float32 arrays, as TF.js runs it."""

    def dequantize_array(array: np.ndarray) -> Value:
        floats = array.astype(np.float32)
        return _create_float_constant(floats / _ZERO_POINT - 1 if array.dtype == np.uint8 else floats)

    return _quantize_weights(graph, quantize, dequantize_array)


def _quantize_weights(graph: Graph, quantize: str, create_constant: Callable[[np.ndarray], Value]) -> Graph:
    weights = find_weights(graph, quantize)

    def find_nodes(graph: Graph) -> set[Node]:
        if quantize == "float16":
            return {x.node for x in weights}
        return {node for node in graph.nodes if not weights.isdisjoint(node.inputs)}

    def quantize_node(node: Node, *operands: Value) -> Array:
        if quantize == "float16":
            return create_constant(node.params["value"].astype(np.float16))
        index = max(index for index, x in enumerate(node.inputs) if x in weights)
        return _quantize_operand_to_int8(node, list(operands), index, create_constant)

    with use_default_jax_config():
        return rewrite_nodes(graph, find_nodes, quantize_node)


def _quantize_operand_to_int8(
    node: Node, operands: list[Value], index: int, create_constant: Callable[[np.ndarray], Value]
) -> Value:
    """op(x, weights) -> Mul(op(x, quantized), scales). TF.js has one scale per tensor, and these are per channel."""
    quantized, scales = quantize_to_int8(operands[index].get_constant(), _get_channel_axes(node, index))
    scales = scales * _ZERO_POINT
    operands[index] = create_constant(quantized.view(np.uint8) ^ np.uint8(_ZERO_POINT))
    factors: Array = scales if node.op == "BatchMatMulV2" else scales.reshape(-1)
    if node.op == "GatherNd" and scales.size > 1:
        indices = operands[1]
        factors = emit_op("GatherNd", scales, indices, shape=(*indices.shape[:-1], *scales.shape[indices.shape[-1] :]))
    shape = node.outputs[0].shape
    if "activation" not in node.params:
        return emit_op("Mul", clone_node(node, operands)[0], factors, shape=shape)
    bias, activation, scales = operands[2], node.params["activation"], scales.reshape(-1)
    can_fold_bias = bias.op == "constant" and (np.abs(bias.get_constant()) < 1e30 * scales.astype(float)).all()
    operands[2] = _create_float_constant(
        bias.get_constant() / scales if can_fold_bias else np.zeros(bias.shape, np.float32)
    )
    # Relu commutes with a positive scale.
    fused_activation = activation if can_fold_bias and activation == "Relu" else None
    y = emit_op("Mul", clone_node(node, operands, activation=fused_activation)[0], factors, shape=shape)
    y = y if can_fold_bias else emit_op("AddV2", y, bias, shape=shape)
    return y if fused_activation == activation else emit_op(activation, y)


def _get_channel_axes(node: Node, index: int) -> tuple[int, ...]:
    rank = node.inputs[index].ndim
    if node.op == "GatherNd" and node.inputs[1].shape[-1] < rank:
        return tuple(range(node.inputs[1].shape[-1]))
    if node.op == "BatchMatMulV2" and not node.params[("adj_x", "adj_y")[index]]:
        return (*range(rank - 2), rank - 2 + index)
    return _CHANNEL_AXES.get(node.op, ())


def _create_float_constant(array: np.ndarray) -> Value:
    return Node(CONSTANT, (), {"value": array}, [ShapedArray(array.shape, np.dtype(np.float32))]).outputs[0]
