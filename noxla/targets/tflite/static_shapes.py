"""Finds the values that LiteRT computes in Prepare. A tensor whose shape depends on any other value is dynamic."""

from dataclasses import replace

from noxla.ir.builder import Builder, RuleSet
from noxla.ir.graph import Graph
from noxla_rules.errors import LoweringError
from noxla_rules.ops.traits import OPS
from noxla_rules.primitives.casts import emit_cast
from noxla_rules.value import CONSTANT, Node, Value

# Prepare evaluates these if it knows all their operands. It always evaluates Shape.
_PREPARED_OPS = frozenset({"GatherV2", "ConcatV2", "Mul", "Prod", "Reshape", "Range", "StridedSlice"})


def find_prepared_values(graph: Graph) -> set[Value]:
    """Return the constants and the values that Prepare computes, in `graph` and its subgraphs."""
    prepared: set[Value] = set()
    for node in graph.walk():
        has_known_operands = node.op in _PREPARED_OPS and all(x in prepared for x in node.inputs)
        if has_known_operands or node.primitive is CONSTANT or node.op == "Shape":
            prepared.update(node.outputs)
    return prepared


def find_dynamic_nodes(graph: Graph) -> dict[Node, LoweringError]:
    """Return an error for each node whose result's shape depends on a value that Prepare does not compute."""
    prepared = find_prepared_values(graph)
    return {
        node: LoweringError(f"It needs the op {node.op} with a shape that is known only while the model runs.")
        for node in graph.walk()
        if node.op in OPS and any(node.inputs[index] not in prepared for index in OPS[node.op].shape_operands)
    }


def copy_prepared_outputs(graph: Graph) -> Graph:
    """output -> Cast(output), if Prepare computes it: such a tensor is read-only, and has no buffer when empty."""
    prepared, builder = find_prepared_values(graph), Builder(RuleSet())
    outputs = tuple(builder.call(emit_cast, y, y.dtype) if y in prepared else y for y in graph.outputs)
    return replace(graph, outputs=outputs)
