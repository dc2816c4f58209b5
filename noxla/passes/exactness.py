"""Finds the values whose last bit can change a decision, and computes those as exactly as JAX does.

    ceil(sqrt(x))            ->  ceil(correct_sqrt(sqrt(x), x))
    sum(x) * (1 / 25) == 1   ->  fusion_barrier(sum(x)) * (1 / 25) == 1

The search goes backward from each comparison, rounding, integer cast and domain limit. It stops at a value that has
the rounding error of a trained layer, which is not exact in JAX either, so the network before it stays fused.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from jax import lax

from noxla.analysis.cancellation import has_exact_products
from noxla.ir.builder import Builder, RuleSet
from noxla.ir.graph import Graph, get_subgraphs
from noxla_rules.context import get_target
from noxla_rules.primitives.math.exact_variants import CORRECTIONS, fusion_barrier
from noxla_rules.primitives.summation import FLOAT16_SAFE_TERMS
from noxla_rules.value import Array, Node, Value, get_scalar_constant, is_complex, is_float

_COMPARISONS = ("eq", "ne", "lt", "le", "eq_to", "lt_to", "le_to")
_DISCONTINUOUS = ("floor", "ceil", "round", "sign", "rem")
# Functions with a singularity or a domain limit at 0, by the index of the operand that has it.
_LIMITED_AT_ZERO = dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log1p", "pow", "lgamma", "digamma"), 0) | {"div": 1}
_LIMITED_AT_ONE = ("asin", "acos", "asinpi", "acospi", "atanh", "acosh", "erf_inv")

_CONTRACTIONS = ("dot_general", "conv_general_dilated")
_SUMS = ("reduce_sum", "reduce_window_sum", *_CONTRACTIONS)
_COPYING_OPS = ("reshape", "transpose", "broadcast_in_dim", "slice", "rev", "convert_element_type")
# The result is inexact if any operand is. Functions that saturate, such as tanh and ReLU, make it exact again.
_PROPAGATES_ERROR = (
    *_COPYING_OPS,
    *_SUMS,
    "add",
    "sub",
    "mul",
    "div",
    "neg",
    "square",
    "integer_pow",
    "sqrt",
    "rsqrt",
)
_NON_NEGATIVE = ("square", "squared_difference", "abs", "exp", "logistic", "softmax", "sqrt", "rsqrt", "cosh", "size")
# The result is non-negative if every operand is.
_PRESERVES_SIGN = (
    *_COPYING_OPS,
    *_SUMS,
    "add",
    "mul",
    "div",
    "min",
    "concatenate",
    "broadcast_select",
    "reduce_max",
)


def preserve_exact_results(graph: Graph) -> Graph:
    """decide(op(x)) -> decide(exact_op(x)), for each op whose result feeds a decision."""
    sensitive = _find_sensitive_values(graph)
    return _replace_producers(graph, sensitive) if sensitive else graph


def _is_trained_layer(node: Node) -> bool:
    return node.op in _CONTRACTIONS and any(
        x.is_constant and is_float(x) and not has_exact_products(x.get_constant()) for x in node.inputs
    )


def _has_non_negative_result(node: Node, non_negative: set[Value]) -> bool:
    if node.op == "constant":
        array = node.params["value"]
        return array.ndim <= 1 and array.dtype.kind in "biuf" and bool((array >= 0).all())
    if node.op in _NON_NEGATIVE or (node.op == "mul" and node.inputs[0] is node.inputs[1]):
        return True
    if node.op == "integer_pow":
        return node.params["y"] % 2 == 0 or node.inputs[0] in non_negative
    if node.op == "activation":
        return node.params["kind"] in ("Relu", "Relu6")
    are_non_negative = [x in non_negative or x.dtype == np.bool_ for x in node.inputs]
    return any(are_non_negative) if node.op == "max" else node.op in _PRESERVES_SIGN and all(are_non_negative)


def _get_decisive_operands(node: Node, non_negative: set[Value]) -> Sequence[Value]:
    """Return the operands of `node` in which an error of one ulp can cause a large change of its result."""
    if node.op in _COMPARISONS:
        x, y = node.inputs
        is_class_test = x is y or any(get_scalar_constant(operand) in (np.inf, -np.inf) for operand in node.inputs)
        return () if is_class_test else node.inputs
    if node.op in _LIMITED_AT_ZERO:
        operand = node.inputs[_LIMITED_AT_ZERO[node.op]]
        exponent = get_scalar_constant(node.inputs[1]) if node.op == "pow" else None
        is_polynomial = exponent is not None and np.mod(exponent, 1) == 0
        return () if is_polynomial or operand in non_negative else [operand]
    is_integer_cast = node.op == "convert_element_type" and not (is_float(*node.outputs) or is_complex(*node.outputs))
    return node.inputs if is_integer_cast or node.op in _DISCONTINUOUS or node.op in _LIMITED_AT_ONE else ()


def _get_control_flow_edges(node: Node) -> Iterator[tuple[Value, Value]]:
    """Yield (value, source) for each value that a loop or branch passes into or out of its subgraphs."""
    for subgraph in get_subgraphs(node):
        yield from zip(reversed(subgraph.inputs), reversed(node.inputs))
        if subgraph is not node.params.get("cond"):
            yield from zip(node.outputs, subgraph.outputs)
    if node.op in ("graph_while", "graph_scan"):
        body = node.params["body"]
        carry_count = node.params.get("num_carry", len(body.outputs))
        start = node.params.get("num_consts", len(body.inputs) - carry_count)
        yield from zip(node.outputs[:carry_count], node.inputs[start:])
        for subgraph in get_subgraphs(node):
            yield from zip(subgraph.inputs[start : start + carry_count], body.outputs)


def _find_sensitive_values(graph: Graph) -> set[Value]:
    inexact: set[Value] = set()
    non_negative: set[Value] = set()
    sources: dict[Value, list[Value]] = defaultdict(list)
    worklist: list[Value] = []
    for node in graph.walk():
        if _is_trained_layer(node) or (node.op in _PROPAGATES_ERROR and not inexact.isdisjoint(node.inputs)):
            inexact.update(node.outputs)
        if _has_non_negative_result(node, non_negative):
            non_negative.update(node.outputs)
        worklist.extend(_get_decisive_operands(node, non_negative))
        edges = list(_get_control_flow_edges(node)) or [(y, x) for y in node.outputs for x in node.inputs]
        for value, source in edges:
            sources[value].append(source)
    sensitive: set[Value] = set()
    while worklist:
        x = worklist.pop()
        if x not in sensitive and x not in inexact and not x.is_constant and (is_float(x) or is_complex(x)):
            sensitive.add(x)
            worklist.extend(sources[x])
    return sensitive


def _is_symbolic_constant(x: Value) -> bool:
    """Return True if `x` depends only on dimensions, and so is a constant in a program that is jitted for one shape."""
    is_derived = x.op in (*_COPYING_OPS, "add", "sub", "mul") and all(map(_is_symbolic_constant, x.inputs))
    return x.is_constant or x.op == "size" or is_derived


def _prescale_exact_mean(total: Value, factor: Value) -> Array | None:
    """sum(x) * factor -> sum(x / 2 ** k) * (factor * 2 ** k), which is equal in float32 and finite in float16."""
    barrier = total.inputs[0] if total.op in ("reshape", "broadcast_in_dim") else total
    if barrier.op != "fusion_barrier" or barrier.inputs[0].op != "reduce_sum" or barrier.size != total.size:
        return None
    if (value := get_scalar_constant(factor)) is None or not 0 < value < 1 / FLOAT16_SAFE_TERMS:
        return None
    summation, scale = barrier.inputs[0].node, np.float32(2.0 ** np.floor(np.log2(value * FLOAT16_SAFE_TERMS)))
    (scaled_total,) = summation.bind(fusion_barrier(lax.mul(fusion_barrier(summation.inputs[0]), scale)))
    return lax.mul(lax.reshape(fusion_barrier(scaled_total), total.shape), lax.div(factor, scale))


def _emit_exact_variant(node: Node, y: Value, operands: Sequence[Value]) -> Array:
    may_overflow = node.op == "mul" and get_target().quirks.may_compute_in_float16
    if may_overflow and (mean := _prescale_exact_mean(*operands)) is not None:
        return mean
    if node.op in CORRECTIONS:
        return CORRECTIONS[node.op](y, *operands)
    if node.op in _SUMS:
        return fusion_barrier(y)
    if node.op == "div" and not operands[1].is_constant and _is_symbolic_constant(operands[1]):
        return lax.mul(operands[0], lax.div(np.float32(1), operands[1]))  # as XLA divides by a constant
    return y


def _replace_producers(graph: Graph, sensitive: set[Value]) -> Graph:
    builder = Builder(RuleSet())

    def visit_node(node: Node, operands: list[Value]) -> Sequence[Value]:
        if subgraphs := {k: _replace_producers(v, sensitive) for k, v in node.params.items() if isinstance(v, Graph)}:
            avals = [y.aval for y in node.outputs]
            copy = Node(node.primitive, node.inputs, {**node.params, **subgraphs}, avals, node.location)
            for new, old in zip(copy.outputs, node.outputs):
                new.bounds = old.bounds
            return builder.copy(copy, operands)
        results = builder.copy(node, operands)
        if len(results) != 1 or node.outputs[0] not in sensitive or results[0].dtype != np.float32:
            return results
        builder.location = node.location
        return [builder.stage_value(builder.call(_emit_exact_variant, node, results[0], operands))]

    return Graph(graph.inputs, tuple(graph.interpret(graph.inputs, visit_node)))
