"""Moves work out of loops. An op that does not depend on the carry runs once, batched over all steps."""

from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np
from jax import lax

from noxla.frontend import control_flow
from noxla.ir.builder import Builder, RuleSet, build_graph, get_builder
from noxla.ir.graph import Graph
from noxla.passes.loops.vectorize import can_batch, emit_batched
from noxla.passes.simplify.algebra import permute_operands
from noxla_rules.context import get_node
from noxla_rules.ops import core
from noxla_rules.registry import RuleTable
from noxla_rules.value import Dim, Node, Replacement, Value, estimate_element_count, get_scalar_constant, is_static

rewrite = RuleTable()
# These also run before type legalization, where they prove that a 64-bit counter fits in 32 bits.
induction_variables = RuleTable()

# The node counts up to which a scan is unrolled. The second applies to a scan over stacked weights.
_MAX_UNROLLED_NODES, _MAX_UNROLLED_LAYER_NODES = 128, 30_000
# The element count limit of a hoisted op's stacked result, unless that is at most 4 times its largest operand.
_MAX_STACKED_ELEMENTS = 1 << 20


def _find_ancestors(values: Iterable[Value], boundary: Container[Value] = ()) -> set[Value]:
    """Return `values` and all that they are computed from, without traversing beyond `boundary`."""
    seen, stack = set(), list(values)
    while stack:
        if (value := stack.pop()) not in seen:
            seen.add(value)
            stack.extend(() if value in boundary else value.inputs)
    return seen


def _emit_values(body: Graph, arguments: Mapping[Value, Value], outputs: Sequence[Value]) -> list[Value]:
    """Copy the nodes of `body` that compute `outputs` from the keys of `arguments` into the current graph."""
    env = dict(arguments)
    required = {value.node for value in _find_ancestors(outputs, arguments) if value not in arguments}
    for node in body.nodes:
        if node in required:
            env.update(zip(node.outputs, get_builder().copy(node, [env[x] for x in node.inputs])))
    return [env[value] for value in outputs]


class Scan:
    """The mutable parts of a `graph_scan` node. `consts`, `carry` and `xs` map a value of the body to its operand."""

    def __init__(self, node: Node, operands: Sequence[Value]) -> None:
        self.body: Graph = node.params["body"]
        self.length, self.reverse = node.params["length"], node.params["reverse"]
        num_consts, num_carry = node.params["num_consts"], node.params["num_carry"]
        pairs = list(zip(self.body.inputs, operands))
        self.consts, self.carry = dict(pairs[:num_consts]), dict(pairs[num_consts : num_consts + num_carry])
        self.xs = dict(pairs[num_consts + num_carry :])
        self.next_carry = dict(zip(self.carry, self.body.outputs))
        self.ys = list(self.body.outputs[num_carry:])

    def is_invariant(self, x: Value) -> bool:
        return x.is_constant or x in self.consts

    def emit(self, ys: Sequence[Value]) -> tuple[dict[Value, Value], list[Value]]:
        """Emit the scan from its current parts. Return the final value of each carry, and the stacked `ys`."""
        outputs = [*(self.next_carry[x] for x in self.carry), *ys]
        inputs = {*self.consts, *self.carry, *self.xs}
        used = _find_ancestors(outputs, inputs)
        consts, xs = ({x: operand for x, operand in part.items() if x in used} for part in (self.consts, self.xs))
        results = control_flow.build_scan(
            lambda *args: _emit_values(self.body, dict(zip([*consts, *self.carry, *xs], args)), outputs),
            *([get_builder().stage_value(operand) for operand in part.values()] for part in (consts, self.carry, xs)),
            length=self.length,
            reverse=self.reverse,
        )
        return dict(zip(self.carry, results)), results[len(self.carry) :]


@rewrite("graph_scan")
def unroll_scan(*operands: Value, body: Graph, length: Dim, reverse: bool, **params: object) -> Replacement:
    """scan(body) -> body(body(...)), if it is small or iterates over weights, which XNNPACK needs as constants."""
    scan = Scan(get_node(), operands)
    weights = {step_value for step_value, x in scan.xs.items() if x.is_constant and step_value.ndim >= 2}
    layer_operands = (x for node in body.nodes if node.op in ("matmul", "conv2d") for x in node.inputs)
    has_weights = any(estimate_element_count(x.shape) > 1 << 10 and _strip_views(x) in weights for x in layer_operands)
    node_count = max(sum(node.op != "constant" for node in body.walk()), 1)
    max_node_count = _MAX_UNROLLED_LAYER_NODES if has_weights else _MAX_UNROLLED_NODES
    if not is_static(length) or not 0 < length * node_count <= max_node_count:
        return None
    consts, carry, xs = (list(part.values()) for part in (scan.consts, scan.carry, scan.xs))
    return control_flow.unroll_scan(body, consts, carry, xs, length, reverse)


def _strip_views(x: Value) -> Value:
    while x.op in ("reshape", "transpose", "slice"):
        x = x.inputs[0]
    return x


@rewrite("matmul")
def convert_matmul_to_linear(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Replacement:
    """matmul(a, constant) -> linear(a, constant, 0), for weights that unrolling has made constant."""
    if b.op != "constant" or b.ndim != 2:
        return None
    weights = b.get_constant().T if transpose_b else b.get_constant()
    return core.linear(a.T if transpose_a else a, weights, np.zeros(weights.shape[1], a.dtype), activation=None)


def _match_increment(x: Value, next_value: Value) -> np.number | None:
    is_counter = x.shape == () and x.dtype.kind == "i" and next_value.op == "add" and next_value.inputs[0] is x
    return get_scalar_constant(next_value.inputs[1]) if is_counter else None


@induction_variables("graph_scan")
def eliminate_induction_variables(*operands: Value, **params: object) -> Replacement:
    """scan(carry=(i, c)) -> scan(consts=c, xs=iota), for a counter `i`, as in `fori_loop`, and an unchanged `c`."""
    scan = Scan(get_node(), operands)
    final_values, order = {}, list(scan.carry)
    for x, start in list(scan.carry.items()):
        next_value = scan.next_carry[x]
        if next_value is x:
            final_values[x] = scan.consts[x] = scan.carry.pop(x)
        elif (step := _match_increment(x, next_value)) is not None:
            indices = lax.add(lax.mul(lax.iota(x.dtype, scan.length), step), scan.carry.pop(x))
            scan.xs[x] = lax.rev(indices, (0,)) if scan.reverse else indices
            length = lax.convert_element_type(core.dim_as_value(scan.length), x.dtype)
            final_values[x] = lax.add(lax.mul(length, step), start)
    if not final_values:
        return None
    final_carry, stacked_ys = scan.emit(scan.ys)
    return [*((final_values | final_carry)[x] for x in order), *stacked_ys]


@rewrite("graph_scan")
def reassociate_loop_invariants(*operands: Value, body: Graph, **params: object) -> Replacement:
    """(a & carried) & b -> (a & b) & carried in a scan's body, so that `a & b` can be hoisted."""
    carried = set(Scan(get_node(), operands).carry)
    matches = {}
    for node in body.nodes:
        if any(x in carried for x in node.inputs):
            carried.update(node.outputs)
        for inner, b in permute_operands(*node.inputs) if node.op in ("and", "or", "xor") else ():
            if inner.op == node.op and body.use_counts[inner] == 1 and b not in carried:
                for a, variant in permute_operands(*inner.inputs):
                    if a not in carried and variant in carried:
                        matches[node] = a, b, variant
    if not matches:
        return None

    def emit_body(*inputs: Value) -> list[Value]:
        env = dict(zip(body.inputs, inputs))
        for node in body.nodes:
            if node in matches:
                a, b, variant = (env[x] for x in matches[node])
                env[node.outputs[0]] = node.bind(*node.bind(a, b), variant)[0]
            else:
                env.update(zip(node.outputs, get_builder().copy(node, [env[x] for x in node.inputs])))
        return [env[y] for y in body.outputs]

    return get_node().bind(*operands, body=build_graph(emit_body, body.inputs))


def _can_hoist(node: Node, *available: Container[Value]) -> bool:
    """Return True if `node` does work, and each of its operands is a constant or in one of `available`."""
    has_operands = all(x.is_constant or any(x in values for values in available) for x in node.inputs)
    return has_operands and bool(node.inputs) and not node.is_constant and node.op != "broadcast_in_dim"


def _can_stack_result(node: Node, length: Dim) -> bool:
    size = estimate_element_count(node.outputs[0].shape)
    max_operand_size = max(estimate_element_count(x.shape) for x in node.inputs if not x.is_constant)
    is_small = estimate_element_count((length,)) * size <= _MAX_STACKED_ELEMENTS
    return is_small or (node.op != "take" and size <= 4 * max_operand_size)


@rewrite("graph_scan")
def hoist_from_scan(*operands: Value, **params: object) -> Replacement:
    """scan(body(f(c), g(x)), consts=c, xs=x) -> scan(body, consts=f(c), xs=vmap(g)(x))."""
    scan = Scan(get_node(), operands)
    if scan.length == 0:
        return None
    invariant, per_step = set(scan.consts), set(scan.xs)
    hoisted = []
    for node in scan.body.nodes:
        is_batched = [x in per_step for x in node.inputs]
        if not _can_hoist(node, invariant, per_step):
            continue
        if not any(is_batched) or (can_batch(node, is_batched) and _can_stack_result(node, scan.length)):
            (per_step if any(is_batched) else invariant).update(node.outputs)
            hoisted.append(node)
    # A slice or reshape of a per-step value costs less than reading another stacked input.
    profitable = _find_ancestors(y for node in hoisted if node.op not in ("slice", "reshape") for y in node.outputs)
    hoisted = [node for node in hoisted if any(y in profitable for y in node.outputs)]
    if not hoisted:
        return None
    for node in hoisted:
        outer_operands = [scan.xs.get(x, scan.consts.get(x, x)) for x in node.inputs]
        if node.outputs[0] in invariant:
            scan.consts.update(zip(node.outputs, node.bind(*outer_operands)))
        else:
            is_batched = [x in scan.xs for x in node.inputs]
            scan.xs[node.outputs[0]] = emit_batched(node, outer_operands, is_batched, scan.length)
    final_carry, stacked_ys = scan.emit(scan.ys)
    return [*final_carry.values(), *stacked_ys]


@rewrite("graph_scan")
def sink_scan_epilogue(*operands: Value, **params: object) -> Replacement:
    """scan(ys=f(y)) -> vmap(f)(scan(ys=y)), if `f` does not feed the carry and contains a `linear`."""
    scan = Scan(get_node(), operands)
    recurrent = _find_ancestors(scan.next_carry.values())
    epilogue = [node for node in scan.body.nodes if not node.is_constant and recurrent.isdisjoint(node.outputs)]
    if scan.length == 0 or not any(node.op == "linear" for node in epilogue) or any(map(scan.is_invariant, scan.ys)):
        return None
    is_batched = {node: [not scan.is_invariant(x) for x in node.inputs] for node in epilogue}
    if not all(any(mask) and can_batch(node, mask) for node, mask in is_batched.items()):
        return None
    used = dict.fromkeys([*(x for node in epilogue for x in node.inputs), *scan.ys])
    new_ys = [x for x in used if x.node not in is_batched and x not in scan.xs and not scan.is_invariant(x)]
    new_size, old_size = (sum(estimate_element_count(y.shape) for y in ys) for ys in (new_ys, scan.ys))
    if new_size > 16 * old_size:
        return None
    final_carry, stacked_ys = scan.emit(new_ys)
    env = scan.consts | scan.xs | dict(zip(new_ys, stacked_ys))
    for node in epilogue:
        env[node.outputs[0]] = emit_batched(node, [env.get(x, x) for x in node.inputs], is_batched[node], scan.length)
    return [*final_carry.values(), *(env[y] for y in scan.ys)]


def remove_dead_loop_results(graph: Graph) -> Graph:
    """scan(carry=(live, dead), ys=(live, dead)) -> scan(carry=live, ys=live)."""
    if all(graph.use_counts[y] for node in graph.nodes if node.op == "graph_scan" for y in node.outputs):
        return graph
    builder = Builder(RuleSet())

    def visit_node(node: Node, operands: list[Value]) -> Sequence[Value]:
        if node.op != "graph_scan":
            return builder.copy(node, operands)
        builder.location, scan = node.location, Scan(node, operands)
        carry_results = dict(zip(scan.carry, node.outputs))
        ys = {result: y for result, y in zip(node.outputs[len(scan.carry) :], scan.ys) if graph.use_counts[result]}
        live = {x for x, result in carry_results.items() if graph.use_counts[result]}
        live |= _find_ancestors(ys.values()) & scan.carry.keys()
        while added := _find_ancestors(scan.next_carry[x] for x in live) & (scan.carry.keys() - live):
            live |= added
        scan.carry = {x: start for x, start in scan.carry.items() if x in live}
        final_carry, stacked_ys = scan.emit(list(ys.values()))
        replacements = {carry_results[x]: y for x, y in final_carry.items()} | dict(zip(ys, stacked_ys))
        # A dead result has no users, so its old value is never read.
        return [replacements.get(result, result) for result in node.outputs]

    return Graph(graph.inputs, tuple(builder.call(graph.interpret, graph.inputs, visit_node)))


@rewrite("graph_while")
def hoist_from_while(*operands: Value, cond: Graph, body: Graph) -> Replacement:
    """while(body(f(c)), consts=c) -> while(body, consts=f(c))."""
    num_consts = len(operands) - len(body.outputs)
    consts = dict(zip(body.inputs[:num_consts], operands))
    for node in body.nodes:
        if _can_hoist(node, consts):
            consts.update(zip(node.outputs, node.bind(*(consts.get(x, x) for x in node.inputs))))
    if len(consts) == num_consts:
        return None
    used = _find_ancestors(body.outputs, consts)
    used |= {x for x, y in zip(body.inputs[:num_consts], cond.inputs) if cond.use_counts[y]}
    consts = {x: operand for x, operand in consts.items() if x in used}

    def emit_body(*args: Value) -> list[Value]:
        return _emit_values(body, dict(zip([*consts, *body.inputs[num_consts:]], args)), body.outputs)

    def emit_cond(*args: Value) -> list[Value]:
        env = dict(zip([*consts, *body.inputs[num_consts:]], args))
        return _emit_values(cond, {y: env[x] for x, y in zip(body.inputs, cond.inputs) if x in env}, cond.outputs)

    return control_flow.build_while(emit_cond, emit_body, list(consts.values()), operands[num_consts:])
