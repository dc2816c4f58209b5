"""Stops LiteRT's GPU accelerator from fusing away a tensor that is still needed.

The accelerator folds a constant scale, shift or padding into an adjacent matmul or convolution when it sees no other
user of the tensor between them. It does not count graph outputs or CPU ops as users, so those then read zeros.

    y = layer(x); z = y + c; return y, z    ->    z = y - (-c)
    y = x * c; z = layer(y); return y, z    ->    y = x * Reshape(c)
    y = Pad(x, p); z = layer(y); return y, z    ->    y = Pad(x, Reshape(p))
"""

import numpy as np

from noxla.ir.graph import Graph
from noxla.targets.tflite.gpu.utils import LAYER_OPS, is_stored, make_non_constant, replace_nodes
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.value import Node, Value, is_float


def insert_fusion_barriers(graph: Graph) -> Graph:
    unsafe_nodes = _find_unsafe_nodes_after_layers(graph) | _find_unsafe_nodes_before_layers(graph)
    return replace_nodes(graph, unsafe_nodes, _make_unfusable)


def _make_unfusable(node: Node, x: Value, y: Value) -> Value:
    if node.op == "Pad":
        return node.bind(x, make_non_constant(y))[0]
    if x is y:
        return emit_op("Mul", x, make_non_constant(np.array(2, x.dtype)))
    x, constant = (y, x) if is_stored(x) else (x, y)
    if node.op == "AddV2":
        return emit_op("Sub", x, np.asarray(-constant.get_constant()))
    return emit_op("Mul", x, make_non_constant(constant))


def _is_layer(node: Node) -> bool:
    return node.op in LAYER_OPS and node.inputs[1].is_constant


def _is_channelwise_affine(node: Node) -> bool:
    """Return whether `node` adds or multiplies by one constant for each channel. The accelerator reads x + x as 2x."""
    if node.op not in ("AddV2", "Mul") or not is_float(node.outputs[0]):
        return False
    x, y = node.inputs
    is_channelwise = any(is_stored(operand) and set(operand.shape[:-1]) <= {1} for operand in (x, y))
    return is_channelwise or (node.op == "AddV2" and x is y)


def _has_hidden_user(graph: Graph, x: Value) -> bool:
    """Return whether the accelerator may see only one of several users. Layers on one input share a partition."""
    return graph.use_counts[x] > 1 and graph.use_counts[x] != sum(map(_is_layer, graph.users[x]))


def _find_unsafe_nodes_after_layers(graph: Graph) -> set[Node]:
    unsafe_nodes = set()
    # For each value that can become a layer's result: whether a value between the two has a hidden user.
    is_exposed: dict[Value, bool] = {}
    for node in graph.nodes:
        if _is_layer(node) and not node.params.get("activation"):
            is_exposed[node.outputs[0]] = _has_hidden_user(graph, node.outputs[0])
        elif node.op == "Reshape" or _is_channelwise_affine(node):
            operand_exposures = [is_exposed[x] for x in node.inputs if x in is_exposed]
            if any(operand_exposures) and node.op != "Reshape":
                unsafe_nodes.add(node)
            elif operand_exposures:
                is_exposed[node.outputs[0]] = any(operand_exposures) or _has_hidden_user(graph, node.outputs[0])
    return unsafe_nodes


def _find_unsafe_nodes_before_layers(graph: Graph) -> set[Node]:
    unsafe_nodes = set()
    # For each value that can become a layer's input: whether a later value between the two has a hidden user.
    is_exposed: dict[Value, bool] = {}
    for node in reversed(graph.nodes):
        is_foldable = _is_channelwise_affine(node) or (node.op == "Pad" and is_stored(node.inputs[1]))
        if _is_layer(node):
            is_exposed.setdefault(node.inputs[0], False)
        elif (is_foldable or node.op == "Reshape") and node.outputs[0] in is_exposed:
            is_result_exposed = is_exposed[node.outputs[0]] or _has_hidden_user(graph, node.outputs[0])
            if is_result_exposed and is_foldable:
                unsafe_nodes.add(node)
            else:
                is_exposed.update({x: is_result_exposed or is_exposed.get(x, False) for x in node.inputs})
    return unsafe_nodes
