"""Horizontal fusion: merges parallel ops, such as the query, key and value layers or the gates of a recurrent cell."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from jax import lax

from noxla.ir.builder import Builder, RuleSet
from noxla.ir.graph import Graph, get_memory_key
from noxla.passes.simplify.data_movement import is_unstrided_slice
from noxla_rules.context import get_rule_context, get_target
from noxla_rules.ops import core
from noxla_rules.ops.traits import ELEMENTWISE
from noxla_rules.value import Node, Value, estimate_element_count

# With more elements than this, slicing the fused result costs more than the calls that it saves.
_MAX_FUSED_SIZE = 1 << 13

# Emits a node's replacement, given the node's new operands.
type Emitter = Callable[..., Value]


def _plan_linear_fusion(graph: Graph) -> dict[Node, Emitter]:
    """linear(x, a), linear(x, b) -> slices of linear(x, concatenate(a, b))."""
    groups = defaultdict(list)
    for node in graph.nodes:
        if node.op == "linear" and all(x.op == "constant" for x in node.inputs[1:]):
            groups[node.inputs[0], node.params["activation"]].append(node)
    # Layers that are applied several times, as in an unrolled loop, share one fused matrix.
    applications = defaultdict(list)
    for nodes in groups.values():
        if len(nodes) > 1 and sum(estimate_element_count(node.outputs[0].shape) for node in nodes) <= _MAX_FUSED_SIZE:
            applications[tuple(node.inputs[1] for node in nodes)].append(nodes)
    emitters: dict[Node, Emitter] = {}
    for weights, node_groups in applications.items():
        if any(graph.weight_use_counts[get_memory_key(w.get_constant())] > len(node_groups) for w in weights):
            continue  # the file would store the weights twice
        matrix = np.concatenate([w.get_constant() for w in weights], 1)
        column_ranges = list(itertools.pairwise(itertools.accumulate((w.shape[1] for w in weights), initial=0)))
        for nodes in node_groups:
            bias = np.concatenate([node.inputs[2].get_constant() for node in nodes])
            for node, (start, stop) in zip(nodes, column_ranges):
                emitters[node] = functools.partial(_emit_linear_slice, node, matrix, bias, start, stop)
    return emitters


def _emit_linear_slice(
    node: Node, matrix: np.ndarray, bias: np.ndarray, start: int, stop: int, x: Value, *_: Value
) -> Value:
    return lax.slice_in_dim(core.linear(x, matrix, bias, **node.params), start, stop, axis=-1)


def _plan_elementwise_fusion(graph: Graph) -> dict[Node, Emitter]:
    """op(slice(a), slice(b)) -> slice(op(a, b)), if several slices of the same arrays have that op."""
    groups = defaultdict(list)
    for node in graph.nodes:
        arrays = [x for x in node.inputs if x.ndim]
        if node.op in ELEMENTWISE and arrays and all(map(is_unstrided_slice, arrays)):
            regions = {(x.inputs[0].shape, tuple(x.params["start_indices"]), x.shape) for x in arrays}
            if len(regions) == 1:
                source_ids = tuple(id(x.inputs[0] if x.ndim else x) for x in node.inputs)
                groups[node.op, str(node.params), source_ids].append(node)
    emitters: dict[Node, Emitter] = {}
    for nodes in groups.values():
        source_size = estimate_element_count(next(x for x in nodes[0].inputs if x.ndim).inputs[0].shape)
        used_size = sum(estimate_element_count(node.outputs[0].shape) for node in nodes)
        if len(nodes) > 1 and used_size * (2 if source_size <= _MAX_FUSED_SIZE else 1) >= source_size:
            emitters |= {node: functools.partial(_emit_elementwise_slice, node) for node in nodes}
    return emitters


def _emit_elementwise_slice(node: Node, *operands: Value) -> Value:
    sliced = next(x for x in operands if x.ndim)
    return sliced.node.bind(*node.bind(*(x.inputs[0] if x.ndim else x for x in operands)))[0]


def _replace_nodes(graph: Graph, emitters: dict[Node, Emitter]) -> Graph:
    builder = Builder(RuleSet())

    def visit_node(node: Node, operands: list[Value]) -> Sequence[Value]:
        builder.location = node.location
        return [emitters[node](*operands)] if node in emitters else builder.copy(node, operands)

    return Graph(graph.inputs, tuple(builder.call(graph.interpret, graph.inputs, visit_node))) if emitters else graph


def fuse_horizontally(graph: Graph) -> Graph:
    """op(x, a), op(x, b) -> slices of one op, for `linear` and then for the elementwise ops that use the slices."""
    if not get_rule_context().preserve_weights:
        fused = _replace_nodes(graph, _plan_linear_fusion(graph))
        # Where a slice costs as much as a layer's call, fusion is profitable only if the users are fused too.
        graph = fused if not get_target().costs.has_slow_dispatch or _plan_elementwise_fusion(fused) else graph
    for _ in range(4):
        graph = _replace_nodes(graph, _plan_elementwise_fusion(graph))
    return graph
