"""Loops and branches as primitives with subgraphs, and their lowering to StatelessWhile and StatelessIf.

- `graph_while(*consts, *carry)`: `cond` and `body` take all operands, and `body` returns the next carry.
- `graph_cond(predicate, *operands)`: runs `then_branch` or `else_branch`.
- `graph_scan(*consts, *carry, *xs)`: `body` returns the next carry, then one slice of each stacked output.
"""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Primitive

from noxla.frontend.jaxpr_importer import inline_jaxpr
from noxla.ir.builder import build_graph, inline_graph
from noxla.ir.graph import Graph, make_input
from noxla_rules.internals.tracing import get_scan_operand_counts
from noxla_rules.ops.tf_ops import emit_multi_result_op
from noxla_rules.registry import inline, lowering
from noxla_rules.value import Array, Dim, Replacement, Value, get_splat_value

type BodyFunction = Callable[..., Sequence[Array]]
type Values = Sequence[Value]


def _define_primitive(name: str, abstract_eval: Callable[..., Sequence[ShapedArray]]) -> Primitive:
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(abstract_eval)
    return primitive


def _infer_scan_types(*_: object, body: Graph, length: Dim, num_carry: int, **__: object) -> list[ShapedArray]:
    stacked = [ShapedArray((length, *y.shape), y.dtype) for y in body.outputs[num_carry:]]
    return [*(y.aval for y in body.outputs[:num_carry]), *stacked]


while_p = _define_primitive("graph_while", lambda *_, cond, body: [y.aval for y in body.outputs])
cond_p = _define_primitive("graph_cond", lambda *_, then_branch, else_branch: [y.aval for y in then_branch.outputs])
scan_p = _define_primitive("graph_scan", _infer_scan_types)


def make_inputs_like(values: Sequence[Array]) -> list[Value]:
    """Return body inputs without ranges, for values that change between iterations."""
    return [make_input(x.shape, x.dtype) for x in values]


def split_scan_operands(operands: Values, num_consts: int, num_carry: int) -> tuple[Values, Values, Values]:
    return operands[:num_consts], operands[num_consts : num_consts + num_carry], operands[num_consts + num_carry :]


def _get_captures(values: Values) -> list[Value]:
    """Return the distinct non-constant `values`. A subgraph embeds the constants, as XNNPACK needs constant weights."""
    return list(dict.fromkeys(x for x in values if not x.is_constant))


def _build_subgraph(function: BodyFunction, consts: Values, other_inputs: Values) -> Graph:
    """Trace `function(*consts, *other_inputs)`. The graph's inputs are the captures of `consts`, and `other_inputs`."""
    inputs = {x: make_input(x.shape, x.dtype, x.bounds) for x in _get_captures(consts)}
    args = [*(inputs.get(x, x) for x in consts), *other_inputs]
    return build_graph(lambda *_: function(*args), [*inputs.values(), *other_inputs])


def build_while(
    cond: BodyFunction, body: BodyFunction, consts: Values, carry: Sequence[Array], body_inputs: Values | None = None
) -> list[Value]:
    cond_graph = _build_subgraph(cond, consts, make_inputs_like(carry))
    body_graph = _build_subgraph(body, consts, body_inputs or make_inputs_like(carry))
    return while_p.bind(*_get_captures(consts), *carry, cond=cond_graph, body=body_graph)


def build_scan(
    step: BodyFunction, consts: Values, carry: Sequence[Array], xs: Values, *, length: Dim, reverse: bool
) -> list[Value]:
    slices = [make_input(x.shape[1:], x.dtype, x.bounds) for x in xs]
    body, captures = _build_subgraph(step, consts, [*make_inputs_like(carry), *slices]), _get_captures(consts)
    params = {"length": length, "reverse": reverse, "num_consts": len(captures), "num_carry": len(carry)}
    return scan_p.bind(*captures, *carry, *xs, body=body, **params)


@inline("while")
def import_while(
    *operands: Value, cond_nconsts: int, cond_jaxpr: ClosedJaxpr, body_nconsts: int, body_jaxpr: ClosedJaxpr
) -> Replacement:
    num_consts = cond_nconsts + body_nconsts

    def inline_cond(*args: Value) -> Value:
        return inline_jaxpr(cond_jaxpr, *args[:cond_nconsts], *args[num_consts:])[0]

    def inline_body(*args: Value) -> list[Value]:
        updated = inline_jaxpr(body_jaxpr, *args[cond_nconsts:])
        if not cond_jaxpr.out_avals[0].shape:
            return updated
        # Under vmap each example has its own condition, and stops changing once that is false.
        mask = inline_cond(*args)
        masks = [lax.broadcast_in_dim(mask, new.shape, range(mask.ndim)) for new in updated]
        return list(map(lax.select, masks, updated, args[num_consts:]))

    consts, carry = operands[:num_consts], operands[num_consts:]
    return build_while(lambda *args: [jnp.any(inline_cond(*args))], inline_body, consts, carry)


@inline("cond")
def import_cond(
    index: Value, *operands: Value, branches: Sequence[ClosedJaxpr], branches_platforms: object = None
) -> Replacement:
    """cond(index, branches) -> a binary search over `index`, of nested two-way `graph_cond` ops."""
    if (constant_index := get_splat_value(index)) is not None:
        return inline_jaxpr(branches[int(constant_index)], *operands)

    def dispatch_branches(low: int, high: int, *args: Value) -> list[Value]:
        if high - low == 1:
            return inline_jaxpr(branches[low], *args[1:])
        middle = (low + high) // 2
        then_branch = _build_subgraph(lambda *xs: dispatch_branches(middle, high, *xs), args, [])
        else_branch = _build_subgraph(lambda *xs: dispatch_branches(low, middle, *xs), args, [])
        predicate = lax.ge(args[0], np.asarray(middle, index.dtype))
        return cond_p.bind(predicate, *_get_captures(args), then_branch=then_branch, else_branch=else_branch)

    return dispatch_branches(0, len(branches), index, *operands)


@inline("scan")
def import_scan(*operands: Value, jaxpr: ClosedJaxpr, length: Dim, reverse: bool, **layout: object) -> Replacement:
    groups = split_scan_operands(operands, *get_scan_operand_counts(layout))
    return build_scan(lambda *args: inline_jaxpr(jaxpr, *args), *groups, length=length, reverse=reverse)


def unroll_scan(
    body: Graph, consts: Sequence[Array], carry: Sequence[Array], xs: Sequence[Array], length: int, reverse: bool
) -> list[Array]:
    """Return a scan's results, with one copy of `body` for each step."""
    step_outputs: list[Values] = [()] * length
    for index in reversed(range(length)) if reverse else range(length):
        results = inline_graph(body, *consts, *carry, *(lax.index_in_dim(x, index, keepdims=False) for x in xs))
        carry, step_outputs[index] = results[: len(carry)], results[len(carry) :]
    return [*carry, *(lax.concatenate([lax.expand_dims(y, [0]) for y in ys], 0) for ys in zip(*step_outputs))]


@lowering("graph_while")
def lower_while(*operands: Value, cond: Graph, body: Graph) -> Replacement:
    """StatelessWhile carries every operand, so its body returns the constants unchanged."""
    num_consts, results = len(operands) - len(body.outputs), [(x.shape, x.dtype) for x in operands]
    body = Graph(body.inputs, body.inputs[:num_consts] + body.outputs)
    return emit_multi_result_op("StatelessWhile", *operands, results=results, cond=cond, body=body)[num_consts:]


@lowering("graph_cond")
def lower_cond(*operands: Value, **branches: Graph) -> Replacement:
    results = [(y.shape, y.dtype) for y in branches["then_branch"].outputs]
    return emit_multi_result_op("StatelessIf", *operands, results=results, **branches)
