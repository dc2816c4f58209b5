"""Lowering a scan to while loops.

Updating one slice of a stacked output copies the whole output in every runtime, so a single loop would take quadratic
time. A long scan becomes nested loops: the inner one fills a short block, and the outer one stacks the blocks.
"""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax import lax

from noxla.frontend.control_flow import build_while, make_inputs_like, split_scan_operands, unroll_scan
from noxla.ir.builder import build_graph, get_builder, inline_graph
from noxla.ir.graph import Graph, make_input
from noxla_rules.context import get_target
from noxla_rules.ops import core
from noxla_rules.registry import RuleTable
from noxla_rules.value import Array, Dim, Operand, Replacement, Value, estimate_element_count, is_static, may_be_zero

expansion_rules = RuleTable()

_RADIX = 16
# Up to this element count, copying the stacked outputs costs less than another loop level.
_MAX_SINGLE_LOOP_SIZE = 1 << 12
# Each iteration copies the stacked outputs, so above this element count there are more and shorter loops.
_MAX_FULL_RADIX_SIZE = 1 << 17


def _choose_block_sizes(length: Dim, ys: Sequence[Value]) -> list[int]:
    """Return the number of steps in one iteration of each loop, outermost first. `ys` are the per-step outputs."""
    if not is_static(length):
        return [2 * _RADIX, 1] if ys else [1]
    step_size = sum(estimate_element_count(y.shape) for y in ys)
    min_step_size = sum(math.prod(filter(is_static, y.shape)) for y in ys)
    block_sizes, radix = [1], _RADIX if length * min_step_size <= _MAX_FULL_RADIX_SIZE else 4
    while length > 2 * radix * block_sizes[0] and length * step_size > _MAX_SINGLE_LOOP_SIZE:
        block_sizes.insert(0, block_sizes[0] * radix)
    return block_sizes


def _choose_unroll_factor(body: Graph, length: Dim) -> int:
    """Return the unroll factor for a scan of `length` steps, limited by the op count and weight count of `body`."""
    if not is_static(length) or len(list(body.walk())) > len(body.nodes):
        return 1
    nodes, costs = [node for node in body.nodes if node.op != "constant"], get_target().costs
    # Full unrolling has a higher limit, because it removes the loop and makes the indices constants.
    limit = (
        length if length * len(nodes) <= 4 * costs.max_unrolled_op_count else costs.max_unrolled_op_count // len(nodes)
    )
    if costs.max_unrolled_weight_count < math.inf:
        weight_count = sum(node.inputs[1].size for node in nodes if node.op in ("linear", "conv2d"))
        limit = min(limit, int(costs.max_unrolled_weight_count) // max(weight_count, 1))
    return next((factor for factor in range(limit, limit // 2, -1) if length % factor == 0), max(limit, 1))


@expansion_rules("graph_scan")
def expand_scan(
    *operands: Value, body: Graph, length: Dim, reverse: bool, num_consts: int, num_carry: int
) -> Replacement:
    """scan(body) -> while loops over an unrolled body, followed by the unrolled remainder."""
    consts, carry, xs = split_scan_operands(operands, num_consts, num_carry)
    factor = _choose_unroll_factor(body, length)
    if factor == 1:
        return _build_loop_nest(body, consts, carry, xs, length, reverse)
    if factor == length:
        return unroll_scan(body, consts, carry, xs, length, reverse)
    block_count, remainder = divmod(length, factor)
    main_length = length - remainder
    start, tail_start = (remainder, 0) if reverse else (0, main_length)
    tails = [lax.slice_in_dim(x, tail_start, tail_start + remainder) for x in xs]
    xs = [lax.reshape(lax.slice_in_dim(x, start, start + main_length), (block_count, factor, *x.shape[1:])) for x in xs]
    inputs = [*make_inputs_like([*consts, *carry]), *(make_input(x.shape[1:], x.dtype, x.bounds) for x in xs)]
    input_groups = split_scan_operands(inputs, num_consts, num_carry)
    unrolled_body = build_graph(lambda *_: unroll_scan(body, *input_groups, factor, reverse), inputs)
    results = _build_loop_nest(unrolled_body, consts, carry, xs, block_count, reverse)
    ys = [lax.reshape(y, (main_length, *y.shape[2:])) for y in results[num_carry:]]
    if remainder:
        results = unroll_scan(body, consts, results[:num_carry], tails, remainder, reverse)
        ys = [lax.concatenate(pair[::-1] if reverse else pair, 0) for pair in zip(ys, results[num_carry:])]
    return [*results[:num_carry], *ys]


def _build_loop_nest(
    body: Graph, consts: Sequence[Value], init: Sequence[Value], xs: Sequence[Value], length: Dim, reverse: bool
) -> list[Array]:
    num_consts, num_carry, ys = len(consts), len(init), body.outputs[len(init) :]
    if length == 0:
        return [*init, *(lax.full((0, *y.shape), 0, y.dtype) for y in ys)]
    block_sizes = _choose_block_sizes(length, ys)

    def build_loop(
        level: int, invariants: Sequence[Value], start: Operand, carry: Sequence[Value], count: Dim
    ) -> list[Value]:
        """Run up to `count` blocks of this `level` from step `start`. Return the carry and the stacked outputs."""
        block_size = block_sizes[level]
        if block_size > 1:  # a loop copies all its operands, so the inner loop gets only its own block
            blocks = (lax.reshape(x, (count, block_size, *x.shape[1:])) for x in invariants[num_consts:])
            invariants = [*invariants[:num_consts], *blocks]
        counter_index = len(invariants) + 2

        def run_iteration(*args: Value) -> list[Value]:
            offset, _, counter, *state = args[len(invariants) :]
            index = lax.sub(core.dim_as_value(length - 1), counter) if reverse and len(block_sizes) == 1 else counter
            slices = [core.take(x, index, axis=0) for x in args[num_consts : len(invariants)]]
            if block_size > 1:
                first_step = lax.add(offset, lax.mul(counter, np.int32(block_size)))
                inner_count = block_size // block_sizes[level + 1]
                results = build_loop(
                    level + 1, [*args[:num_consts], *slices], first_step, state[:num_carry], inner_count
                )
            else:
                results = inline_graph(body, *args[:num_consts], *state[:num_carry], *slices)
            next_counter = lax.add(counter, np.int32(1))
            updated = (_update_row(buffer, y, counter) for buffer, y in zip(state[num_carry:], results[num_carry:]))
            return [next_counter, *results[:num_carry], *updated]

        trip_count = core.dim_as_value(count)
        if level > 0 or may_be_zero(length):  # the last block may be partial, or empty
            remaining = lax.sub(core.dim_as_value(length + block_size - 1), start)
            trip_count = lax.min(trip_count, lax.div(remaining, np.int32(block_size)) if block_size > 1 else remaining)
        buffers = [lax.full((count, block_size * math.prod(y.shape)), 0, y.dtype) for y in ys]
        counter = make_input((), np.dtype(np.int32), (0, count - 1 if is_static(count) else 2**31 // block_size - 2))
        return build_while(
            lambda *args: [lax.lt(args[counter_index], args[counter_index - 1])],
            run_iteration,
            [*invariants, *map(get_builder().stage_value, (start, trip_count))],
            [np.zeros((), np.int32), *carry, *buffers],
            [counter, *make_inputs_like([*carry, *buffers])],
        )[1:]

    count = jax.core.max_dim((length + block_sizes[0] - 1) // block_sizes[0], 1)
    padded_length = count * block_sizes[0]
    if len(block_sizes) > 1:
        xs = [_resize_leading_axis(lax.rev(x, (0,)) if reverse else x, padded_length) for x in xs]
    results = build_loop(0, [*consts, *xs], np.int32(0), init, count)
    stacked = (
        _resize_leading_axis(lax.reshape(buffer, (padded_length, *y.shape)), length)
        for buffer, y in zip(results[num_carry:], ys)
    )
    return [*results[:num_carry], *(lax.rev(y, (0,)) if reverse else y for y in stacked)]


def _resize_leading_axis(x: Value, length: Dim) -> Value:
    return lax.pad(x, np.zeros((), x.dtype), [(0, length - x.shape[0], 0), *[(0, 0, 0)] * (x.ndim - 1)])


def _update_row(buffer: Value, row: Value, index: Value) -> Value:
    return lax.dynamic_update_slice_p.bind(buffer, lax.reshape(row, (1, buffer.shape[1])), index, np.int32(0))
