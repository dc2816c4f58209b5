"""Export passes that replace an op which one TF.js backend computes incorrectly by ops that are correct on all."""

import math
from dataclasses import replace

import numpy as np

from noxla.ir.graph import Graph
from noxla.targets.rewriting import build_replacement, clone_node, map_bodies, rewrite_nodes
from noxla.targets.tfjs.host_placement import Placement
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.casts import emit_cast
from noxla_rules.value import Array, Node, Value, get_range, is_bool, is_float, is_static

# The float op that replaces each op that may transpose its operand.
_FLOAT_EQUIVALENTS = {"Any": "Max", "All": "Min"} | {op: op for op in "Transpose Cumsum Max Min Sum Prod".split()}
# These convert each operand from the dtype of its buffer.
_CONVERTING_OPS = {"AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "Equal", "NotEqual", "Less", "LessEqual"}
MAX_EXACT_FLOAT32_INTEGER = 1 << 24


def _materialize_buffer(x: Array) -> Value:
    """Copy `x` to a new buffer of its own dtype and shape, by multiplying it by 1."""
    return emit_op("Mul", x, np.ones((), x.dtype))


def materialize_casts(graph: Graph) -> Graph:
    """Cast(x) -> Mul(Cast(x), 1), for an integer or boolean `x`. Outside wasm, such a Cast aliases its buffer."""

    def find_casts(graph: Graph) -> set[Node]:
        casts = {node for node in graph.nodes if node.op == "Cast" and not is_float(node.inputs[0])}
        casts = {node for node in casts if _is_read_without_conversion(graph, node.outputs[0])}
        return casts - Placement(graph).host_nodes if casts else casts

    return rewrite_nodes(graph, find_casts, lambda node, x: _materialize_buffer(clone_node(node, [x])[0]))


def _is_read_without_conversion(graph: Graph, x: Value) -> bool:
    is_output = graph.use_counts[x] > len(graph.users[x])
    return is_output or any(
        _is_read_without_conversion(graph, user.outputs[0]) if user.op == "Reshape" else user.op not in _CONVERTING_OPS
        for user in graph.users[x]
    )


def materialize_matmul_operands(graph: Graph) -> Graph:
    """matmul(x, Reshape(y)) -> matmul(x, Mul(Reshape(y), 1)), if `y` may be used with another shape too.

    Reshape aliases its buffer, and wasm caches the packed right operand of a matmul by buffer alone.
    """

    def find_matmuls(graph: Graph) -> set[Node]:
        matmuls = (node for node in graph.nodes if node.op in ("BatchMatMulV2", "FusedMatMul"))
        return {node for node in matmuls if _may_alias_other_shape(graph, node.inputs[1])}

    def copy_rhs(node: Node, lhs: Value, rhs: Value, *bias: Value) -> Value:
        return clone_node(node, [lhs, _materialize_buffer(rhs), *bias])[0]

    return rewrite_nodes(graph, find_matmuls, copy_rhs)


def _may_alias_other_shape(graph: Graph, x: Value) -> bool:
    return x.op == "Reshape" and (graph.use_counts[x.inputs[0]] > 1 or x.inputs[0].op in ("input", "StatelessWhile"))


def has_integer_transpose(node: Node) -> bool:
    """Return whether webgpu would transpose integers or booleans above rank 2, whose shader does not compile."""
    if node.op not in _FLOAT_EQUIVALENTS or is_float(node.inputs[0]):
        return False
    x, axes = node.inputs
    return x.ndim > 2 and (node.op == "Transpose" or min(np.ravel(axes.get_constant())) < x.ndim - axes.size)


def is_exact_in_float32(node: Node) -> bool:
    """Return whether float32 holds the operand and every partial result of a node that `has_integer_transpose`."""
    x, axes = node.inputs
    magnitude = 1 if is_bool(x) else max(map(abs, get_range(x)))
    if node.op in ("Sum", "Cumsum"):
        dims = [x.shape[axis] for axis in np.ravel(axes.get_constant())]
        return is_static(dims) and magnitude * math.prod(dims) <= MAX_EXACT_FLOAT32_INTEGER
    return magnitude <= (1 if node.op == "Prod" else MAX_EXACT_FLOAT32_INTEGER)


def transpose_integers_as_floats(graph: Graph) -> Graph:
    """op(x, axes) -> Cast(op(Mul(Cast(x, float32), 1), axes), int32), or NotEqual(..., 0) for a boolean `x`."""

    def find_transposes(graph: Graph) -> set[Node]:
        return {node for node in graph.nodes if has_integer_transpose(node) and is_exact_in_float32(node)}

    def compute_in_floats(node: Node, x: Value, axes: Value) -> Array:
        attrs = {name: param for name, param in node.params.items() if name != "results"}
        floats = _materialize_buffer(emit_cast(x, np.dtype(np.float32)))
        y = emit_op(_FLOAT_EQUIVALENTS[node.op], floats, axes, shape=node.outputs[0].shape, **attrs)
        return emit_op("NotEqual", y, np.float32(0), dtype=np.bool_) if is_bool(x) else emit_cast(y, x.dtype)

    return rewrite_nodes(graph, find_transposes, compute_in_floats)


def copy_outputs(graph: Graph) -> Graph:
    """output -> Identity(output). Otherwise an output could be a weight, which the caller's dispose() would free."""
    graph = map_bodies(graph, lambda body, _: copy_outputs(body))
    return replace(graph, outputs=tuple(build_replacement(y, emit_op, "Identity", y) for y in graph.outputs))
