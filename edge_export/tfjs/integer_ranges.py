"""The range of each integer of a lowered graph, given the ranges of its inputs.

`Value.bounds` holds for any input. This adds what follows from assuming that inputs are of moderate size, and does
not wrap around: it decides whether arithmetic stays small enough for a backend that cannot wrap.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from noxla.analysis.integer_ranges import get_array_range
from noxla.ir.graph import Graph, get_subgraphs
from noxla_rules.utils.intervals import (
    TRANSFER_FUNCTIONS,
    IntegerRange,
    apply_monotonic,
    compute_hull,
    get_max_magnitude,
)
from noxla_rules.value import CONSTANT, Dim, Node, Value, get_dtype_range, is_static

INT32 = get_dtype_range(np.dtype(np.int32))
# A loop of unknown length is assumed to end within this many iterations, which take minutes in TF.js.
_MAX_TRIP_COUNT = 1 << 20


def _wrap_to_int32(interval: IntegerRange) -> IntegerRange:
    """Return the range of an int32 result that may have wrapped around."""
    return interval if INT32[0] <= interval[0] and interval[1] <= INT32[1] else INT32


@dataclass(frozen=True)
class Step:
    """An operation with an int32 result, and that result's range before any wrapping."""

    node: Node
    operands: Sequence[IntegerRange]
    result: IntegerRange


@dataclass(frozen=True)
class Analysis:
    max_dim: int

    def list_steps(self, graph: Graph, inputs: Sequence[IntegerRange]) -> Iterator[Step]:
        steps: list[Step] = []
        self._analyze_graph(graph, inputs, steps)
        return iter(steps)

    def _analyze_graph(self, graph: Graph, inputs: Sequence[IntegerRange], steps: list[Step]) -> list[IntegerRange]:
        def visit_node(node: Node, operands: list[IntegerRange]) -> list[IntegerRange]:
            if node.op == "StatelessWhile":
                results = self._analyze_loop(node, operands, steps)
            elif node.op == "StatelessIf":
                results = list(
                    map(
                        compute_hull,
                        *(self._analyze_graph(branch, operands[1:], steps) for branch in get_subgraphs(node)),
                    )
                )
            elif node.outputs[-1].dtype != np.int32:
                return [(0, 1)] * len(node.outputs)  # correct for booleans, and unused for floats
            elif node.primitive is CONSTANT:
                return [get_array_range(node.params["value"]) or (0, 0)]
            else:
                result = self._infer_result(node, operands)
                result = (
                    _intersect_with_bounds(result, node.outputs[-1]) if _wrap_to_int32(result) == result else result
                )
                steps.append(Step(node, operands, result))
                results = [*operands[: len(node.outputs) - 1], _wrap_to_int32(result)]
            return list(map(_intersect_with_bounds, results, node.outputs)) + results[len(node.outputs) :]

        results = graph.interpret(list(map(_intersect_with_bounds, inputs, graph.inputs)), visit_node)
        # A constant that is returned as it is must be representable too.
        pairs = zip(graph.outputs, results)
        steps.extend(Step(y.node, (), interval) for y, interval in pairs if y.op == "constant" and y.dtype == np.int32)
        return results

    def _infer_result(self, node: Node, ranges: Sequence[IntegerRange]) -> IntegerRange:
        x, first = node.inputs[0], ranges[0]
        if node.op in TRANSFER_FUNCTIONS:
            return TRANSFER_FUNCTIONS[node.op](*ranges)
        match node.op:
            case "ConcatV2":
                return compute_hull(*ranges[:-1])
            case "Fill":
                return ranges[1]
            case "Pad":
                return compute_hull(first, (0, 0))
            case "PadV2" | "TensorScatterUpdate":
                return compute_hull(first, ranges[2])
            case "Cast" if x.dtype.kind != "f":
                return first
            case "FloorDiv" if ranges[1][0] > 0:
                return apply_monotonic(operator.floordiv, first, ranges[1])
            case "FloorDiv":
                return -get_max_magnitude(first), get_max_magnitude(first)
            case "FloorMod":
                return min(0, ranges[1][0] + 1), max(0, ranges[1][1] - 1)
            case "Range":
                return compute_hull(first, ranges[1])
            case "Shape":
                return 0, max(map(self._get_max_dim, x.shape))
            case "ArgMax" | "TopKV2":
                index_range = (0, self._get_max_dim(x.shape[-1]))
                return compute_hull(index_range, first) if node.op == "TopKV2" and x.dtype == np.int32 else index_range
            case "Sum" | "Cumsum" | "Prod":
                count = self._get_max_element_count(
                    [x.shape[axis] for axis in np.ravel(node.inputs[1].params["value"])]
                )
                bound = get_max_magnitude(first) ** min(count, 64)
                return (-bound, bound) if node.op == "Prod" else _get_sum_range(first, count)
            case "ScatterNd":
                return _get_sum_range(ranges[1], self._get_max_element_count(x.shape[:-1]))
        return INT32

    def _get_max_dim(self, dim: Dim) -> int:
        return int(dim) if is_static(dim) else self.max_dim

    def _get_max_element_count(self, shape: Sequence[Dim]) -> int:
        return math.prod(map(self._get_max_dim, shape))

    def _analyze_loop(self, node: Node, start: Sequence[IntegerRange], steps: list[Step]) -> list[IntegerRange]:
        """A carry that grows by no more than a fixed step is extrapolated. One that grows faster is unbounded."""
        cond, body = node.params["cond"], node.params["body"]

        def apply_body(state: Sequence[IntegerRange]) -> list[IntegerRange]:
            return list(map(compute_hull, state, self._analyze_graph(body, state, [])))

        def measure_growth(state: Sequence[IntegerRange]) -> list[IntegerRange]:
            return [(new[0] - old[0], new[1] - old[1]) for new, old in zip(apply_body(state), state)]

        state = apply_body(apply_body(start))
        rates, count = measure_growth(state), _get_max_trip_count(node, start)
        while any(rate != (0, 0) for rate in rates):
            ends = [_wrap_to_int32((x[0] + rate[0] * count, x[1] + rate[1] * count)) for x, rate in zip(state, rates)]
            last = measure_growth(ends)
            is_steady = [new[0] >= rate[0] and new[1] <= rate[1] for new, rate in zip(last, rates)]
            if all(is_steady):
                state = ends
                break
            # Squaring a rate that did not hold brings it to int32's whole range in a few iterations.
            rates = [rate if steady else _increase_rate(rate, new) for rate, new, steady in zip(rates, last, is_steady)]
        self._analyze_graph(cond, state, steps)
        self._analyze_graph(body, state, steps)
        return state


def _increase_rate(rate: IntegerRange, seen: IntegerRange) -> IntegerRange:
    return min(seen[0], -(rate[0] ** 2)) * 2, max(seen[1], rate[1] ** 2) * 2


def _get_sum_range(interval: IntegerRange, count: int) -> IntegerRange:
    return min(0, interval[0] * count), max(0, interval[1] * count)


def _intersect_with_bounds(interval: IntegerRange, value: Value) -> IntegerRange:
    low, high = value.bounds or INT32
    return min(max(interval[0], low), high), max(min(interval[1], high), low)


def _get_max_trip_count(loop: Node, start: Sequence[IntegerRange]) -> int:
    """Return the maximum trip count. It is known if the loop counts up to an invariant limit."""
    cond, body = loop.params["cond"], loop.params["body"]
    indices = {x: index for index, x in enumerate(cond.inputs)}
    test = cond.outputs[0]
    if test.op != "Less" or test.inputs[0] not in indices or test.inputs[0].dtype != np.int32:
        return _MAX_TRIP_COUNT
    counter, limit = indices[test.inputs[0]], test.inputs[1]
    next_counter = body.outputs[counter]
    if next_counter.op != "AddV2" or next_counter.inputs[0] is not body.inputs[counter]:
        return _MAX_TRIP_COUNT
    if (next_counter.inputs[1].bounds or INT32)[0] < 1:
        return _MAX_TRIP_COUNT
    if limit in indices and body.outputs[indices[limit]] is body.inputs[indices[limit]]:
        return min(_MAX_TRIP_COUNT, max(0, start[indices[limit]][1] - start[counter][0]))
    return max(0, limit.bounds[1] - start[counter][0]) if limit.op == "constant" and limit.bounds else _MAX_TRIP_COUNT
