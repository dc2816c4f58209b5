"""The legality check, which runs last. The runtimes check none of their limits, so no graph may exceed one."""

from collections.abc import Mapping

from noxla.ir.graph import UNSUPPORTED_OP, Graph
from noxla_rules import registry
from noxla_rules.errors import LoweringError, Problem, UnsupportedError
from noxla_rules.ops.tf_ops import TFOp
from noxla_rules.ops.traits import get_op_def
from noxla_rules.target import TargetInfo
from noxla_rules.value import CONSTANT, Node


def verify_legality(graph: Graph, target: TargetInfo, known_errors: Mapping[Node, LoweringError]) -> None:
    """Raise one UnsupportedError that lists the nodes in `known_errors` and every other that `target` cannot run."""
    problems: dict[object, Problem] = {}
    for node in graph.walk():
        if node.location not in problems and (error := _find_legality_error(node, target) or known_errors.get(node)):
            operation = node.location.operation if node.location else node.op
            line = str(node.location or "")
            problems[node.location or node] = Problem(operation, target.name, line, error.reason, error.advice)
    if problems:
        distinct = tuple(dict.fromkeys(problems.values()))
        raise UnsupportedError("\n".join(map(str, distinct)), distinct, tuple(problems))


def _find_legality_error(node: Node, target: TargetInfo) -> LoweringError | None:
    if node.primitive is CONSTANT:
        return None
    if node.primitive is UNSUPPORTED_OP:
        return node.params["error"]
    if node.op in registry.UNSUPPORTED:
        return LoweringError(*registry.UNSUPPORTED[node.op])
    if not isinstance(node.primitive, TFOp):
        operands = ", ".join(x.aval.str_short() for x in node.inputs)
        advice = "If it is another library's primitive, describe it in JAX with @noxla.decomposition."
        return LoweringError(f"noxla has no rule for {node.op}({operands}).", advice)
    dtype = node.inputs[get_op_def(node.op).data_operand].dtype
    if not target.is_legal(node.op, dtype):
        return LoweringError(f"It needs {node.op} on {dtype}, which target {target.name!r} does not run correctly.")
    support, rank = target.ops[node.op], max(value.ndim for value in (*node.inputs, *node.outputs))
    if rank > support.max_rank and not (support.limits_only_broadcasts and len({x.shape for x in node.inputs}) == 1):
        return LoweringError(f"{node.op} has rank {rank}; target {target.name!r} supports rank <= {support.max_rank}.")
    return None
