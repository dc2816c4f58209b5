"""Decompositions of the float ops whose GPU kernels are incorrect for some finite operands.

They give the same results on wasm, more slowly, so each export chooses which of them to apply.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass

import numpy as np

from noxla.ir.graph import Graph
from noxla.targets.rewriting import rewrite_nodes
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.utils.float_ranges import is_float_in_range
from noxla_rules.value import Node, Value

GPU_BACKENDS = ("webgpu", "webgl")


def _decompose_div(x: Value, y: Value) -> Value:
    """x / y -> x / y - Relu6(|x * (1 / y)|) * 0.

    The product with the reciprocal is NaN wherever the quotient should be. Abs is there because webgl's Relu6
    returns NaN at -inf.
    """
    product = emit_op("Abs", emit_op("Mul", x, emit_op("RealDiv", np.float32(1), y)))
    return emit_op("Sub", emit_op("RealDiv", x, y), emit_op("Mul", emit_op("Relu6", product), np.float32(0)))


def _decompose_log(x: Value) -> Value:
    """Log(x) -> Log(x) - (Rsqrt(x) * 1e-30) ** 2. The second term is infinite at 0, and elsewhere negligible."""
    return emit_op("Sub", emit_op("Log", x), emit_op("Square", emit_op("Mul", emit_op("Rsqrt", x), np.float32(1e-30))))


@dataclass(frozen=True)
class FloatWorkaround:
    decompose: Callable[..., Value]
    affected_backends: tuple[str, ...]
    defect: str
    # The cost that it adds on wasm.
    added_op_count: int
    seconds_per_element: float


FLOAT_WORKAROUNDS = {
    "RealDiv": FloatWorkaround(_decompose_div, ("webgl",), "gives 1 for 0/0", 6, 1.5e-9),
    "Log": FloatWorkaround(_decompose_log, GPU_BACKENDS, "can give a finite logarithm of 0", 4, 3e-9),
}


def needs_float_workaround(node: Node) -> bool:
    """Return whether the operands of `node` may have the values for which its GPU kernel is incorrect."""
    if node.op not in FLOAT_WORKAROUNDS:
        return False
    constants = [x.get_constant() for x in node.inputs if x.op == "constant"]
    if any((np.isfinite(x) & (x != 0)).all() for x in constants):
        return False
    has_finite_constant = any(np.isfinite(x).all() for x in constants)
    return not (has_finite_constant and is_float_in_range(node.inputs[-1], 1, np.inf))


def apply_float_workarounds(graph: Graph, ops: Container[str]) -> Graph:
    """Decompose each node that needs it, if its op is in `ops`."""
    return rewrite_nodes(
        graph,
        lambda graph: {node for node in graph.nodes if node.op in ops and needs_float_workaround(node)},
        lambda node, *operands: FLOAT_WORKAROUNDS[node.op].decompose(*operands),
    )
