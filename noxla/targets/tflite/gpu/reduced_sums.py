"""Stops LiteRT's GPU accelerator from fusing an addition into a reduction, where that is incorrect.

The fused kernel starts a maximum or minimum from the first addend alone. It also never writes the sum, although a
graph output or a CPU op may need it. Such an addition runs at rank 5, on the CPU:

    Min(AddV2(x[n, 4], y[n, 4]))  ->  Min(Reshape(AddV2(x[1, 1, 1, n, 4], y)))
"""

from noxla.ir.graph import Graph
from noxla.targets.tflite.gpu.utils import CPU_ONLY_RANK, REDUCTION_OPS, is_stored, move_to_cpu, replace_nodes
from noxla_rules.value import Node, Value, is_float

_CENTERING_OPS = ("Sub", "SquaredDifference")


def protect_reduced_sums(graph: Graph) -> Graph:
    unsafe_nodes = set()
    for reduction in (node for node in graph.nodes if node.op in REDUCTION_OPS):
        views = _trace_reshapes(reduction.inputs[0])
        if _is_fusable_addition(views[-1].node):
            needs_sum = any(graph.use_counts[x] > 1 for x in views) and not _is_centered(graph, views, reduction)
            if needs_sum or reduction.op in ("Max", "Min"):
                unsafe_nodes.add(views[-1].node)
    return replace_nodes(graph, unsafe_nodes, move_to_cpu)


def _trace_reshapes(x: Value) -> list[Value]:
    """Return `x` and each value that it is a reshape of. The accelerator removes a reshape that keeps its layout."""
    return [x, *_trace_reshapes(x.inputs[0])] if x.op == "Reshape" else [x]


def _is_fusable_addition(node: Node) -> bool:
    if node.op != "AddV2" or node.outputs[0].ndim >= CPU_ONLY_RANK:
        return False
    x, y = node.inputs
    return x.size == y.size and not (is_float(x) and (is_stored(x) or is_stored(y)))


def _is_centered(graph: Graph, views: list[Value], reduction: Node) -> bool:
    """Return whether the sum is centered, as in a layer norm. That op is a second GPU user, so nothing is fused."""
    return any(
        user.op in _CENTERING_OPS and any(_trace_reshapes(operand)[-1].node is reduction for operand in user.inputs)
        for x in views
        for user in graph.users[x]
    )
