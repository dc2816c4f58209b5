"""Passes, and the ways in which they traverse a graph."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from noxla.ir.builder import Builder, RuleSet
from noxla.ir.graph import Graph, get_subgraphs
from noxla_rules.value import Node, Value


@dataclass(frozen=True)
class Pass:
    """A named graph transformation. If `required_ops` is not empty, it runs only on graphs with one of those ops."""

    name: str
    run: Callable[[Graph], Graph]
    required_ops: tuple[str, ...] = ()

    @classmethod
    def from_rules(cls, name: str, rules: RuleSet, max_iterations: int = 1, required_ops: tuple[str, ...] = ()) -> Pass:
        return cls(name, lambda graph: apply_rules(graph, rules, max_iterations), required_ops)

    @classmethod
    def for_each_subgraph(cls, transform: Callable[[Graph], Graph]) -> Pass:
        return cls(transform.__name__, lambda graph: map_subgraphs(graph, transform))


def has_op(graph: Graph, *ops: str) -> bool:
    return any(node.op in ops for node in graph.walk())


def apply_rules(graph: Graph, rules: RuleSet, max_iterations: int = 1) -> Graph:
    """Apply `rules` until the graph stops changing, at most `max_iterations` times."""
    for _ in range(max_iterations):
        builder = Builder(rules)
        graph = builder.rewrite_graph(graph)
        if not builder.changed:
            return graph
    if max_iterations > 1:
        logging.getLogger(__name__).debug("No fixed point after max_iterations=%d.", max_iterations)
    return graph


def map_subgraphs(graph: Graph, transform: Callable[[Graph], Graph]) -> Graph:
    """Apply a whole-graph transformation to the bodies of loops and branches, and then to the graph itself."""
    if any(any(get_subgraphs(node)) for node in graph.nodes):
        builder = Builder(RuleSet())

        def visit_node(node: Node, operands: list[Value]) -> Sequence[Value]:
            params = {k: map_subgraphs(v, transform) if isinstance(v, Graph) else v for k, v in node.params.items()}
            if all(params[name] is param for name, param in node.params.items()):
                return builder.copy(node, operands)
            return Node(node.primitive, operands, params, [y.aval for y in node.outputs], node.location).outputs

        graph = Graph(graph.inputs, tuple(graph.interpret(graph.inputs, visit_node)))
    return transform(graph)
