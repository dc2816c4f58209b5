"""What the GPU workarounds share: the accelerator's limits, and the forms that it declines."""

from collections.abc import Callable, Sequence, Set

from noxla.ir.builder import Builder, RuleSet
from noxla.ir.graph import Graph
from noxla_rules.ops.tf_ops import emit_reshape
from noxla_rules.value import Array, Dim, Node, Value

MAX_GPU_RANK = 4
CPU_ONLY_RANK = MAX_GPU_RANK + 1
REDUCTION_OPS = ("Sum", "Mean", "Prod", "Max", "Min")
LAYER_OPS = ("FusedMatMul", "FusedConv2D", "FusedDepthwiseConv2D", "BatchMatMulV2")


def is_stored(x: Value) -> bool:
    """Return whether the file holds the contents of `x`. Only such a tensor is a constant to the accelerator."""
    return x.op == "constant"


def make_non_constant(x: Array) -> Value:
    """Return a copy of the constant `x`. LiteRT evaluates it once, in Prepare, so dependent shapes stay static."""
    return emit_reshape(x, x.shape)


def move_to_cpu(node: Node, *operands: Value) -> Value:
    """Return the elementwise `node` with one operand expanded to rank 5. XNNPACK still runs it."""

    def expand_shape(x: Value) -> tuple[Dim, ...]:
        return (*[1] * (CPU_ONLY_RANK - x.ndim), *x.shape)

    result = node.outputs[0]
    index = min(range(len(operands)), key=lambda index: is_stored(operands[index]))
    expanded = [emit_reshape(x, expand_shape(x)) if i == index else x for i, x in enumerate(operands)]
    return emit_reshape(node.bind(*expanded, results=((expand_shape(result), result.dtype),))[0], result.shape)


def replace_nodes(graph: Graph, nodes: Set[Node], create_replacement: Callable[..., Value]) -> Graph:
    """Return `graph` with `create_replacement(node, *operands)` as the result of each of `nodes`.

    Unlike `rewrite_nodes`, it merges equal nodes, so that replacements share their Reshape ops.
    """
    if not nodes:
        return graph
    builder = Builder(RuleSet())

    def visit_node(node: Node, operands: list[Value]) -> Sequence[Value]:
        if node not in nodes:
            return builder.copy(node, operands)
        builder.location = node.location
        return [builder.call(create_replacement, node, *operands)]

    return Graph(graph.inputs, tuple(graph.interpret(graph.inputs, visit_node)))
