"""Export passes that give a graph the operand layouts and the input and output tensors that LiteRT requires."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from noxla.ir.builder import get_builder
from noxla.ir.graph import Graph, make_input
from noxla.targets.rewriting import build_replacement, clone_node, map_bodies, rebuild_graph, rewrite_nodes
from noxla.targets.tflite.gpu.utils import is_stored, make_non_constant
from noxla_rules.ops.tf_ops import emit_op, emit_reshape
from noxla_rules.primitives.casts import emit_cast
from noxla_rules.value import Array, Node, Value, is_static

# TFLite's layout for each op's weights, and the permutation from TensorFlow's. Depthwise weights need only a reshape.
_WEIGHT_LAYOUTS = {
    "FusedMatMul": ("OI", (1, 0)),
    "FusedConv2D": ("OHWI", (3, 0, 1, 2)),
    "FusedDepthwiseConv2D": ("1HWO", (0, 1, 2, 3)),
}


def is_quantized(x: Value) -> bool:
    """Return whether `x` is a constant that the writer stores in fewer bits."""
    return x.params.get("is_quantized", False)


def convert_weight_layouts(graph: Graph) -> Graph:
    """layer(x, weights, bias) -> layer(x, Transpose(weights), bias, weight_layout). Constant weights become a view."""
    return rewrite_nodes(graph, lambda graph: {n for n in graph.nodes if n.op in _WEIGHT_LAYOUTS}, _convert_layer)


def _convert_layer(node: Node, x: Value, weights: Value, bias: Value) -> Value:
    layout, permutation = _WEIGHT_LAYOUTS[node.op]
    shape, attrs = tuple(weights.shape[axis] for axis in permutation), {}
    if is_depthwise := node.op == "FusedDepthwiseConv2D":
        height, width, channel_count, multiplier = shape
        shape, attrs = (1, height, width, channel_count * multiplier), {"depth_multiplier": multiplier}
    if is_stored(weights):
        view = get_builder().add_constant(weights.get_constant().transpose(permutation).reshape(shape))
        weights = clone_node(view.node, (), is_quantized=is_quantized(weights))[0]
    elif is_depthwise:
        weights = emit_reshape(weights, shape)
    else:
        weights = emit_op("Transpose", weights, np.array(permutation, np.int32), shape=shape)
    return clone_node(node, [x, weights, bias], weight_layout=layout, **attrs)[0]


def copy_constant_matmul_operands(graph: Graph) -> Graph:
    """BatchMatMulV2(x, constant) -> BatchMatMulV2(x, Reshape(constant)), for a float32 constant on either side.

    In float16, XNNPACK fails to prepare this op with a constant operand. A quantized one is read through DEQUANTIZE.
    """

    def needs_copy(x: Value) -> bool:
        return is_stored(x) and x.dtype == np.float32 and not is_quantized(x)

    def find_matmuls(graph: Graph) -> set[Node]:
        return {node for node in graph.nodes if node.op == "BatchMatMulV2" and any(map(needs_copy, node.inputs))}

    def copy_operands(node: Node, *operands: Value) -> Value:
        return clone_node(node, [make_non_constant(x) if needs_copy(x) else x for x in operands])[0]

    return rewrite_nodes(graph, find_matmuls, copy_operands)


def cast_ports(graph: Graph, input_dtypes: Sequence[np.dtype], output_dtypes: Sequence[np.dtype]) -> Graph:
    """f(x: int32) -> Cast(f(Cast(x: int8, int32)), int8), where a declared dtype differs from the storage dtype."""

    def cast_value(x: Value, dtype: np.dtype) -> Value:
        return x if x.dtype == dtype else build_replacement(x, emit_cast, x, dtype)

    inputs = [x if x.dtype == dtype else make_input(x.shape, dtype) for x, dtype in zip(graph.inputs, input_dtypes)]
    graph = rebuild_graph(graph, arguments=[cast_value(new, old.dtype) for new, old in zip(inputs, graph.inputs)])
    return replace(graph, inputs=tuple(inputs), outputs=tuple(map(cast_value, graph.outputs, output_dtypes)))


def copy_aliased_outputs(graph: Graph, is_loop_body: bool = False) -> Graph:
    """output -> Reshape(output), if it is an input, a constant or an earlier output.

    Each output needs its own tensor: WHILE confuses the inputs that a body returns at other indices. An input that a
    body returns at its own index is not copied.
    """
    graph = map_bodies(graph, lambda body, parameter_name: copy_aliased_outputs(body, parameter_name == "body"))
    outputs: list[Value] = []
    for index, y in enumerate(graph.outputs):
        is_invariant = is_loop_body and y is graph.inputs[index]
        is_aliased = y.op in ("input", "constant") or any(y is earlier for earlier in outputs)
        outputs.append(build_replacement(y, _copy_tensor, y) if is_aliased and not is_invariant else y)
    return replace(graph, outputs=tuple(outputs))


def _copy_tensor(x: Value) -> Array:
    return emit_reshape(x, x.shape) if is_static(x.shape) else emit_cast(x, x.dtype)
