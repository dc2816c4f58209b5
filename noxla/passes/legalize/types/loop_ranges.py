"""Range analysis for the integer carries of loops, which proves that a 64-bit counter fits in int32.

The proof is by induction. It assumes a range for each carry, tightens the ranges with the loop's condition and trip
count, and checks that the next values satisfy the assumption. A carry that fails gets a weaker assumption. Ranges are
propagated through a body by rebuilding it on inputs that have them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from noxla.ir.builder import RuleSet, build_graph, get_builder
from noxla.ir.graph import Graph, get_subgraphs, make_input
from noxla.ir.rewriter import apply_rules
from noxla.passes.legalize.types.utils import collect_dtypes, interpret_with_locations
from noxla.passes.simplify import algebra
from noxla_rules.context import get_target
from noxla_rules.utils.intervals import IntegerRange, compute_hull
from noxla_rules.value import (
    Node,
    Value,
    get_dtype_range,
    get_range,
    get_splat_value,
    is_in_range,
    is_integer,
    is_static,
)

_INT32_RANGE = get_dtype_range(np.dtype(np.int32))
_64_BIT_INTEGERS = frozenset(map(np.dtype, ("int64", "uint64")))
# A round tightens the carries that depend on those of the round before: a counter, then a sum of it, and so on.
_MAX_ROUNDS = 5
# Larger than the range of any dtype, so that it bounds a monotonic carry on one side only.
_UNBOUNDED_TRIP_COUNT = 1 << 64
# Removes the branch of `where(i < 0, i + n, i)` that a counter's range rules out, whose sum may not fit.
_SIMPLIFICATION = RuleSet((algebra.rewrite,), best_effort=True)

# The range of each integer carry, by its index among the carries.
type CarryRanges = dict[int, IntegerRange]


def infer_loop_ranges(graph: Graph) -> Graph:
    """Return `graph` with ranges on the values of its loops and branches, if the target has no int64."""
    if np.dtype(np.int64) in get_target().dtypes or not any(map(_has_64_bit_subgraph, graph.nodes)):
        return graph
    return _rebuild_with_ranges(graph, [x.bounds for x in graph.inputs])


def _has_64_bit_subgraph(node: Node) -> bool:
    return any(not _64_BIT_INTEGERS.isdisjoint(collect_dtypes(subgraph)) for subgraph in get_subgraphs(node))


def _rebuild_with_ranges(graph: Graph, input_ranges: Sequence[IntegerRange | None]) -> Graph:
    inputs = [make_input(x.shape, x.dtype, bounds or x.bounds) for x, bounds in zip(graph.inputs, input_ranges)]
    graph = build_graph(lambda *args: interpret_with_locations(graph, args, _visit_node), inputs)
    return apply_rules(graph, _SIMPLIFICATION)


def _visit_node(node: Node, operands: list[Value]) -> Sequence[Value]:
    if not _has_64_bit_subgraph(node):
        return get_builder().copy(node, operands)
    if node.op == "graph_cond":
        input_ranges = [x.bounds for x in operands[1:]]
        graphs = {name: _rebuild_with_ranges(branch, input_ranges) for name, branch in node.params.items()}
        alternatives = zip(*(branch.outputs for branch in graphs.values()))
        output_ranges = {i: compute_hull(*map(get_range, ys)) for i, ys in enumerate(alternatives) if is_integer(ys[0])}
    else:
        graphs, output_ranges = _Loop(node, operands).analyze()
    results = node.bind(*operands, **graphs)
    for index, bounds in output_ranges.items():
        results[index].bounds = _intersect_ranges(bounds, get_range(node.outputs[index]))
    return results


@dataclass(frozen=True)
class _Loop:
    """A `graph_while` or `graph_scan` node, with the operands that it is rebuilt on."""

    node: Node
    operands: Sequence[Value]

    @property
    def carry_count(self) -> int:
        return self.node.params.get("num_carry", len(self.node.outputs))

    @property
    def carry_offset(self) -> int:
        return self.node.params.get("num_consts", len(self.operands) - self.carry_count)

    def analyze(self) -> tuple[dict[str, Graph], dict[int, IntegerRange]]:
        """Return the rebuilt subgraphs by parameter name, and the ranges of the integer outputs by index."""
        carries = self.operands[self.carry_offset :][: self.carry_count]
        initial = {index: get_range(x) for index, x in enumerate(carries) if is_integer(x)}
        hypotheses = {index: self._list_hypotheses(carries[index]) for index in initial}
        while True:
            assumed = {index: candidates[0] for index, candidates in hypotheses.items()}
            graphs, reachable = self._tighten_ranges(initial, assumed)
            refuted = [index for index in initial if compute_hull(reachable[index], assumed[index]) != assumed[index]]
            if not refuted:
                break
            for index in refuted:
                hypotheses[index].pop(0)
        stacked_outputs = list(enumerate(graphs["body"].outputs))[self.carry_count :]
        return graphs, reachable | {index: get_range(y) for index, y in stacked_outputs if is_integer(y)}

    def _list_hypotheses(self, start: Value) -> list[IntegerRange]:
        """Return ranges to assume for a carry, strongest first. The last is the whole range of its dtype."""
        full_range, cond_nodes = get_dtype_range(start.dtype), getattr(self.node.params.get("cond"), "nodes", ())
        end_values = [
            x for node in cond_nodes if node.op == "ne" for x in node.inputs if is_integer(x) and x.is_constant
        ]
        candidates = [*map(get_range, end_values), (0, _INT32_RANGE[1]), _INT32_RANGE, full_range]
        hypotheses = (_intersect_ranges(full_range, compute_hull(get_range(start), bounds)) for bounds in candidates)
        return list(dict.fromkeys(hypotheses))

    def _tighten_ranges(self, initial: CarryRanges, ranges: CarryRanges) -> tuple[dict[str, Graph], CarryRanges]:
        """Return the subgraphs and all values that the carries can reach, assuming that they are in `ranges`."""
        for _ in range(_MAX_ROUNDS):
            graphs, update_count = self._rebuild_subgraphs(initial, ranges)
            carries, outputs = graphs["body"].inputs[self.carry_offset :], graphs["body"].outputs
            reachable = {
                i: compute_hull(initial[i], _get_update_range(outputs[i], carries[i]) or initial[i]) for i in initial
            }
            previous_ranges, ranges = ranges, {i: _intersect_ranges(ranges[i], reachable[i]) for i in ranges}
            for index, (low, high) in initial.items():
                if step := _get_increment(outputs[index], carries[index]):
                    linear_range = low + update_count * min(step[0], 0), high + update_count * max(step[1], 0)
                    ranges[index] = _intersect_ranges(ranges[index], linear_range)
            if ranges == previous_ranges:
                break
        return graphs, reachable

    def _rebuild_subgraph(self, name: str, ranges: CarryRanges) -> Graph:
        carries = range(self.carry_offset, self.carry_offset + self.carry_count)
        input_ranges = [
            ranges.get(i - carries.start) if i in carries else x.bounds for i, x in enumerate(self.operands)
        ]
        return _rebuild_with_ranges(self.node.params[name], input_ranges)

    def _rebuild_subgraphs(self, initial: CarryRanges, ranges: CarryRanges) -> tuple[dict[str, Graph], int]:
        """Return the subgraphs on carries in `ranges`, and the maximum update count before either one runs."""
        if self.node.op == "graph_scan":
            max_length = length if is_static(length := self.node.params["length"]) else _INT32_RANGE[1]
            return {"body": self._rebuild_subgraph("body", ranges)}, max(max_length - 1, 0)
        cond, original_body = self._rebuild_subgraph("cond", ranges), self.node.params["body"]
        guarded = {
            # The users of a carry that never changes may be hoisted above the condition.
            index: bounds
            if original_body.outputs[index] is original_body.inputs[self.carry_offset + index]
            else _apply_condition(cond.outputs[0], cond.inputs[self.carry_offset + index])
            for index, bounds in ranges.items()
        }
        body = self._rebuild_subgraph("body", guarded)
        trip_counts = [_UNBOUNDED_TRIP_COUNT]
        for index, (low, high) in guarded.items():
            step = _get_increment(body.outputs[index], body.inputs[self.carry_offset + index]) or (0, 0)
            if step[0] > 0:
                trip_counts.append((high - initial[index][0]) // step[0] + 1)
            elif step[1] < 0:
                trip_counts.append((initial[index][1] - low) // -step[1] + 1)
        return {"cond": cond, "body": body}, max(min(trip_counts), 0)


def _apply_condition(predicate: Value, x: Value, is_true: bool = True) -> IntegerRange:
    """Return the range of the elements of `x` at which `predicate` equals `is_true`."""
    low, high = get_range(x)
    operands = predicate.inputs
    if predicate.op == "not":
        return _apply_condition(operands[0], x, not is_true)
    if predicate.op in ("reduce_or", "convert_element_type") and operands[0].aval == predicate.aval:
        return _apply_condition(operands[0], x, is_true)
    if predicate.op == ("and" if is_true else "or"):
        return _intersect_ranges(*(_apply_condition(term, x, is_true) for term in operands))
    if predicate.op in ("lt", "le"):
        smaller, larger = map(_skip_exact_conversions, operands if is_true else operands[::-1])
        gap = int((predicate.op == "lt") == is_true)
        if smaller is x:
            return _intersect_ranges((low, high), (low, get_range(larger)[1] - gap))
        if larger is x:
            return _intersect_ranges((low, high), (get_range(smaller)[0] + gap, high))
    is_inequality = predicate.op == ("ne" if is_true else "eq") and operands[0] is x
    if is_inequality and (end := get_splat_value(operands[1])) is not None:
        return _intersect_ranges((low, high), (low + (int(end) == low), high - (int(end) == high)))
    return low, high


def _skip_exact_conversions(x: Value) -> Value:
    """JAX converts a weakly typed counter to the dtype of the int32 limit that it is compared with."""
    is_conversion = x.op == "convert_element_type" and is_integer(x) and is_integer(x.inputs[0])
    is_exact = is_conversion and is_in_range(x.inputs[0], *get_dtype_range(x.dtype))
    return _skip_exact_conversions(x.inputs[0]) if is_exact else x


def _get_update_range(y: Value, x: Value) -> IntegerRange | None:
    """Return the range of the next value `y` of the carry `x` where it is updated, or None if it never is."""
    if y is x:
        return None
    # Under vmap, each example is updated only where its own condition holds.
    if y.op == "broadcast_select" and y.inputs[1] is x and (step := _get_increment(y.inputs[0], x)):
        low, high = _apply_condition(y.inputs[2], x)
        return low + step[0], high + step[1]
    return get_range(y)


def _get_increment(y: Value, x: Value, depth: int = 8) -> IntegerRange | None:
    """Return the range of `y - x`, if `y` is `x` plus other terms and no addition wraps around."""
    if y is x:
        return 0, 0
    if depth == 0 or y.shape != x.shape:
        return None
    if y.op == "broadcast_select":
        if_true, if_false = (_get_increment(case, x, depth - 1) for case in y.inputs[:2])
        return compute_hull(if_true, if_false) if if_true and if_false else None
    if y.op not in ("add", "sub") or y.bounds is None:  # a sum has a range only if it cannot wrap around
        return None
    for base, term in algebra.permute_operands(*y.inputs) if y.op == "add" else [y.inputs]:
        if step := _get_increment(base, x, depth - 1):
            low, high = get_range(term)
            return (step[0] + low, step[1] + high) if y.op == "add" else (step[0] - high, step[1] - low)
    return None


def _intersect_ranges(first: IntegerRange, second: IntegerRange) -> IntegerRange:
    """Return the intersection, or `first` if that is empty."""
    low, high = max(first[0], second[0]), min(first[1], second[1])
    return (low, high) if low <= high else first
