"""Lowering symbolic dimensions: each is computed once from the input shapes, which are checked at run time."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla.frontend.shape_specs import DimEvaluator, ShapeConstraint, get_shape_constraints
from noxla.ir.builder import Builder, RuleSet
from noxla.ir.graph import Graph, get_subgraphs, make_input
from noxla.ir.rewriter import Pass
from noxla.passes.simplify.empty_tensors import is_empty
from noxla_rules.context import get_target
from noxla_rules.internals.shapes import get_dim_variable_names, is_multiple_of
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.assertions import emit_assertion, with_assertion
from noxla_rules.value import Array, Dim, Node, Operand, Value, get_range, is_static

_ARITHMETIC: dict[str, Callable[..., Operand]] = {
    "constant": np.int32,
    "add": lax.add,
    "mul": lax.mul,
    "floordiv": jnp.floor_divide,
    "mod": jnp.remainder,
    "max": lax.max,
    "min": lax.min,
}


@dataclass(frozen=True, eq=False)
class CheckedGraph(Graph):
    """A graph whose first nodes compute `check`, which no output needs."""

    check: Value

    @functools.cached_property
    def nodes(self) -> tuple[Node, ...]:
        return Graph(self.inputs, (self.check, *self.outputs)).nodes


@dataclass(frozen=True)
class SizeEncoding:
    """How a target represents a dimension: in arithmetic, as an int32 scalar, and as an operand of a loop or branch."""

    arithmetic: Mapping[str, Callable[..., Any]]
    from_axis: Callable[[Value, int], Any]
    to_scalar: Callable[[Any, bool], Array]
    to_operand: Callable[[Any], Array]
    from_operand: Callable[[Value], Any]


def _emit_input_dim(x: Value, axis: int) -> Array:
    shape = emit_op("Shape", x, shape=(x.ndim,), dtype=np.int32)
    dim = lax.reshape(lax.slice(shape, (axis,), (axis + 1,)), ())
    dim.bounds = (0, 2**31 - 1)
    return dim


_SCALAR_ENCODING = SizeEncoding(_ARITHMETIC, _emit_input_dim, lambda x, _: x, lambda x: x, lambda x: x)


def make_dynamic_shapes_pass(lowering: RuleSet, encoding: SizeEncoding = _SCALAR_ENCODING) -> Pass:
    return Pass("lower_dynamic_shapes", lambda graph: _lower_dynamic_shapes(graph, lowering, encoding))


def _lower_dynamic_shapes(graph: Graph, lowering: RuleSet, encoding: SizeEncoding) -> Graph:
    """Replace each `size` node of a lowered graph by arithmetic on the inputs' shapes, and check those shapes."""
    if all(is_static(x.shape) for x in graph.inputs):
        return graph
    builder = Builder(lowering)

    def make_evaluator(encoding: SizeEncoding) -> DimEvaluator:
        return DimEvaluator(
            graph.inputs, lambda i, axis: encoding.from_axis(graph.inputs[i], axis), encoding.arithmetic
        )

    substitute = functools.partial(_substitute_sizes, builder, encoding, graph, make_evaluator(encoding).__getitem__)
    constraints = [each for each in get_shape_constraints(graph.inputs) if not _can_omit_shape_check(each, graph)]
    if not constraints:
        return Graph(graph.inputs, substitute(graph.inputs))
    is_violated = builder.stage_value(builder.call(_emit_violation_flag, constraints, make_evaluator(_SCALAR_ENCODING)))
    if not get_target().quirks.prunes_unused_nodes:
        outputs = substitute(graph.inputs)
        return CheckedGraph(graph.inputs, outputs, builder.stage_value(builder.call(emit_assertion, is_violated)))
    # The symbolic inputs depend on the check, so that no kernel gets invalid shapes. So does an output that uses none.
    is_symbolic = [not is_static(x.shape) and not is_empty(x) for x in graph.inputs]
    is_checked = graph.interpret(is_symbolic, lambda node, operands: [any(operands)] * len(node.outputs))
    inputs = [builder.call(with_assertion, x, is_violated) if flag else x for x, flag in zip(graph.inputs, is_symbolic)]
    results = zip(substitute(inputs), is_checked)
    outputs = tuple(y if flag or is_empty(y) else builder.call(with_assertion, y, is_violated) for y, flag in results)
    return Graph(graph.inputs, outputs)


def _can_omit_shape_check(constraint: ShapeConstraint, graph: Graph) -> bool:
    """Return whether `constraint` is `dim >= 1` and every output is empty if `dim` is 0, as for a batch dimension."""
    variables = get_dim_variable_names(dim for x in graph.inputs for dim in x.shape if str(dim) == str(constraint.left))
    if constraint.is_equality or not isinstance(constraint.left, str) or not variables:
        return False
    return all(any(is_multiple_of(dim, constraint.left) for dim in y.shape) for y in graph.outputs)


def _emit_violation_flag(constraints: Sequence[ShapeConstraint], sizes: DimEvaluator) -> Array:
    violations = [(lax.ne if each.is_equality else lax.lt)(sizes[each.left], sizes[each.right]) for each in constraints]
    return lax.convert_element_type(functools.reduce(lax.bitwise_or, violations), np.int32)


def _collect_dims(*graphs: Graph) -> list[Dim]:
    return list({node.params["dim"]: None for graph in graphs for node in graph.walk() if node.op == "size"})


def _substitute_sizes(
    builder: Builder, encoding: SizeEncoding, graph: Graph, get_size: Callable[[Dim], Any], inputs: Sequence[Value]
) -> tuple[Value, ...]:
    """Return the outputs of `graph` on `inputs`, with each `size` node replaced by the encoded `get_size(dim)`."""

    def add_size_inputs(subgraph: Graph, operands: Mapping[Dim, Value], is_loop_body: bool) -> Graph:
        extra = {dim: make_input(x.shape, x.dtype) for dim, x in operands.items()}
        outputs = _substitute_sizes(
            builder, encoding, subgraph, lambda dim: encoding.from_operand(extra[dim]), subgraph.inputs
        )
        return Graph((*subgraph.inputs, *extra.values()), (*outputs, *(extra.values() if is_loop_body else ())))

    def visit_node(node: Node, operands: list[Value]) -> Sequence[Value]:
        if node.op == "size":
            size, is_non_negative = builder.call(get_size, node.params["dim"]), get_range(node.outputs[0])[0] >= 0
            return [builder.stage_value(builder.call(encoding.to_scalar, size, is_non_negative))]
        params, avals = dict(node.params), [y.aval for y in node.outputs]
        if dims := _collect_dims(*get_subgraphs(node)):  # these become extra operands
            encoded = (builder.call(encoding.to_operand, builder.call(get_size, dim)) for dim in dims)
            sizes = dict(zip(dims, map(builder.stage_value, encoded)))
            operands = [*operands, *sizes.values()]
            for name, param in node.params.items():
                if isinstance(param, Graph):
                    params[name] = add_size_inputs(param, sizes, name == "body")
            if node.op == "StatelessWhile":
                avals = [x.aval for x in operands]
                params["results"] = tuple((x.shape, x.dtype) for x in operands)
        elif all(new is old for new, old in zip(operands, node.inputs)):
            return node.outputs
        outputs = Node(node.primitive, operands, params, avals, node.location).outputs[: len(node.outputs)]
        for new, old in zip(outputs, node.outputs):
            new.bounds = old.bounds
        return outputs

    return tuple(graph.interpret(inputs, visit_node))
