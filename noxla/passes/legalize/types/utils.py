"""Helpers that the steps of type legalization share."""

from collections.abc import Callable, Sequence

import numpy as np

from noxla.ir.builder import get_builder
from noxla.ir.graph import UNSUPPORTED_OP, Graph
from noxla_rules.errors import LoweringError
from noxla_rules.ops.traits import OPS, OpKind
from noxla_rules.value import Node


def get_op_kind(node: Node) -> OpKind | None:
    return OPS[node.op].kind if node.op in OPS else None


def collect_dtypes(graph: Graph) -> set[np.dtype]:
    return {x.dtype for x in graph.inputs} | {y.dtype for node in graph.walk() for y in node.outputs}


def interpret_with_locations[T](
    graph: Graph, args: Sequence[T], visit: Callable[[Node, list[T]], Sequence[T]]
) -> list[T]:
    """Like `Graph.interpret`, but the nodes that `visit` creates get the location of the visited node."""
    builder = get_builder()
    outer_location = builder.location

    def visit_at_location(node: Node, operands: list[T]) -> Sequence[T]:
        builder.location = node.location or outer_location
        return visit(node, operands)

    results = graph.interpret(args, visit_at_location)
    builder.location = outer_location
    return results


def make_dtype_error(node: Node, dtype: np.dtype) -> LoweringError:
    if node.primitive is UNSUPPORTED_OP:
        return node.params["error"]
    return LoweringError(f"noxla has no rule for {node.op} on {dtype}.")
