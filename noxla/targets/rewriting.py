"""Rewriting for export passes. It never merges equal nodes, because these passes create copies on purpose."""

from collections.abc import Callable, Container, Sequence

from noxla.ir.builder import Builder, RuleSet
from noxla.ir.graph import Graph, get_subgraphs
from noxla.passes.legalize.dynamic_shapes import CheckedGraph
from noxla_rules.value import Array, Node, Value


def clone_node(node: Node, operands: Sequence[Value], **changes: object) -> Sequence[Value]:
    """Return the results of a new node like `node`, on `operands`. `changes` overrides its parameters."""
    avals = [y.aval for y in node.outputs]
    clone = Node(node.primitive, operands, {**node.params, **changes}, avals, node.location, node.evaluate)
    for new, old in zip(clone.outputs, node.outputs):
        new.bounds = old.bounds
    return clone.outputs


def update_operands(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    """Return the results of `node` on `operands`. It is cloned only if an operand changed."""
    return node.outputs if all(new is old for new, old in zip(operands, node.inputs)) else clone_node(node, operands)


def build_replacement(old: Value, emit: Callable[..., Array], *arguments: object) -> Value:
    """Return `emit(*arguments)`, with the source location and the integer range of `old`, which it replaces."""
    builder = Builder(RuleSet(), old.node.location)
    new = builder.stage_value(builder.call(emit, *arguments))
    new.bounds = old.bounds
    return new


def rebuild_graph(
    graph: Graph,
    visit_node: Callable[[Node, list[Value]], Sequence[Value]] = update_operands,
    arguments: Sequence[Value] | None = None,
) -> Graph:
    """Return `graph` with `visit(node, operands)` as each node's results, and `arguments` in place of its inputs."""
    checks = (graph.check,) if isinstance(graph, CheckedGraph) else ()
    results = Graph(graph.inputs, (*checks, *graph.outputs)).interpret(arguments or graph.inputs, visit_node)
    return type(graph)(graph.inputs, tuple(results[len(checks) :]), *results[: len(checks)])


def map_bodies(graph: Graph, transform: Callable[[Graph, str], Graph]) -> Graph:
    """Replace each direct subgraph by `transform(subgraph, parameter_name)`."""

    def visit_node(node: Node, operands: list[Value]) -> Sequence[Value]:
        bodies = {name: transform(param, name) for name, param in node.params.items() if isinstance(param, Graph)}
        return clone_node(node, operands, **bodies) if bodies else update_operands(node, operands)

    return rebuild_graph(graph, visit_node) if any(any(get_subgraphs(node)) for node in graph.nodes) else graph


def rewrite_nodes(graph: Graph, find_nodes: Callable[[Graph], Container[Node]], emit: Callable[..., Array]) -> Graph:
    """In `graph` and its subgraphs, replace each node that `find_nodes` returns by `emit(node, *operands)`."""
    graph = map_bodies(graph, lambda body, _: rewrite_nodes(body, find_nodes, emit))
    nodes = find_nodes(graph)

    def visit_node(node: Node, operands: list[Value]) -> Sequence[Value]:
        if node in nodes:
            return [build_replacement(node.outputs[0], emit, node, *operands)]
        return update_operands(node, operands)

    return rebuild_graph(graph, visit_node) if nodes else graph
