"""Host operands: those that TF.js reads as JavaScript numbers, such as shapes and axes.

The read is synchronous. On webgpu it stalls the page or loses the device if the tensor has ever been on the GPU, so
host operands get their own nodes and constants, and use only ops that the backend forwards to the CPU:

    n = Shape(x); Reshape(y, n), Mul(z, n)  ->  Reshape(y, Shape(x)), Mul(z, Shape(x))
"""

from collections.abc import Iterator, Sequence

import numpy as np

from noxla.ir.graph import Graph, get_subgraphs
from noxla.targets.rewriting import build_replacement, clone_node, map_bodies, rebuild_graph, update_operands
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.ops.traits import get_op_def
from noxla_rules.primitives.casts import emit_cast
from noxla_rules.value import CONSTANT, Array, Node, Value, get_range, is_static

_FORWARDED_OPS = {
    *("AddV2", "Sub", "Mul", "FloorDiv", "Maximum", "Minimum", "Cast", "Equal", "NotEqual", "Less", "LessEqual"),
    *("Reshape", "Slice", "ConcatV2", "Range"),
    *("LogicalAnd", "LogicalOr", "LogicalNot", "SelectV2", "FloorMod"),  # `_emit_on_host` decomposes these
}
# The backend sends larger operands to the GPU.
_MAX_FORWARDED_ELEMENTS = 999


def _is_host_operand(node: Node, index: int) -> bool:
    if node.op == "ConcatV2":
        return index == len(node.inputs) - 1
    definition = get_op_def(node.op)
    return index in definition.shape_operands or index in definition.parameter_operands


class Placement:
    """The `host_nodes` of one graph compute host operands, and the `device_nodes` tensors. A node may be in both."""

    def __init__(self, graph: Graph) -> None:
        self._host_computable: set[Node] = set()
        for node in graph.nodes:
            if node.primitive is CONSTANT or node.op == "Shape" or self._is_forwarded(node):
                self._host_computable.add(node)
        self.host_nodes: set[Node] = set()
        self.device_nodes = {y.node for y in graph.outputs}
        for node in reversed(graph.nodes):
            for index, x in enumerate(node.inputs):
                if node in self.device_nodes:
                    (self.host_nodes if self.is_read_on_host(node, index) else self.device_nodes).add(x.node)
                if node in self.host_nodes:
                    (self.device_nodes if node.op == "Shape" else self.host_nodes).add(x.node)

    def is_read_on_host(self, node: Node, index: int) -> bool:
        """Return whether operand `index` of `node` is a host operand that the CPU can compute."""
        return node.inputs[index].node in self._host_computable and _is_host_operand(node, index)

    def _is_forwarded(self, node: Node) -> bool:
        def is_forwarded_operand(x: Value) -> bool:
            is_small = is_static(x.shape) and x.size <= _MAX_FORWARDED_ELEMENTS
            return x.node in self._host_computable and x.dtype.kind != "f" and is_small

        if node.op not in _FORWARDED_OPS or not all(map(is_forwarded_operand, node.inputs)):
            return False
        return node.op != "FloorMod" or max(map(abs, get_range(node.inputs[1]))) <= 1 << 23


def isolate_host_operands(graph: Graph) -> Graph:
    """Return `graph` with no node, and no constant, that is both a host node and a device node."""
    graph = map_bodies(graph, lambda body, _: isolate_host_operands(body))
    placement = Placement(graph)
    host_values: dict[Value, Value] = {}

    def visit_node(node: Node, operands: list[Value]) -> Sequence[Value]:
        if node in placement.host_nodes:
            host_operands = operands if node.op == "Shape" else [host_values[x] for x in node.inputs]
            host_values[node.outputs[0]] = build_replacement(node.outputs[0], _emit_on_host, node, *host_operands)
        for index, x in enumerate(node.inputs):
            if placement.is_read_on_host(node, index):
                operands[index] = host_values[x]
        return update_operands(node, operands)

    return rebuild_graph(graph, visit_node)


def _emit_on_host(node: Node, *operands: Value) -> Array:
    """Return a copy of `node`, an op on small integers or booleans, in ops that webgpu forwards to the CPU."""

    def cast_to_int32(x: Value) -> Array:
        return emit_cast(x, np.dtype(np.int32))

    def emit_remainder(x: Value, y: Value) -> Value:
        return emit_op("Sub", x, emit_op("Mul", emit_op("FloorDiv", x, y), y))

    match node.op, operands:
        case "LogicalNot", (x,):
            return emit_op("Equal", cast_to_int32(x), np.int32(0), dtype=np.bool_)
        case (("LogicalAnd" | "LogicalOr"), (x, y)):
            combined = emit_op("Mul" if node.op == "LogicalAnd" else "AddV2", cast_to_int32(x), cast_to_int32(y))
            return emit_op("NotEqual", combined, np.int32(0), dtype=np.bool_)
        case "SelectV2", (predicate, x, y):
            return emit_op("AddV2", y, emit_op("Mul", cast_to_int32(predicate), emit_op("Sub", x, y)))
        case "FloorMod", (x, y):  # wasm divides in float32, so the first remainder is only congruent and small
            return emit_remainder(emit_remainder(x, y), y)
    return clone_node(node, operands)[0]


def find_readback_nodes(graph: Graph) -> Iterator[Node]:
    """Yield the nodes, including those of subgraphs, with a host operand that may come from the GPU."""
    placement = Placement(graph)
    for node in graph.nodes:
        if any(_is_host_operand(node, i) and not placement.is_read_on_host(node, i) for i in range(len(node.inputs))):
            yield node
        for subgraph in get_subgraphs(node):
            yield from find_readback_nodes(subgraph)
