"""Infers the range of a binary search's interval, which follows from no single op.

`searchsorted` counts in uint32. Proving that the interval only shrinks avoids unsigned arithmetic, which is slow on
every target and exceeds the integer range of TF.js's GPU backends.
"""

from noxla.analysis import integer_ranges
from noxla.ir.graph import Graph
from noxla_rules.context import get_node
from noxla_rules.registry import RuleTable
from noxla_rules.value import Value, get_range, get_splat_value

rewrite = RuleTable()


def _match_endpoint_update(endpoint: Value, updated: Value) -> Value | None:
    """Return `middle` if `updated` selects between `endpoint` and `middle`, and otherwise None."""
    others = [case for case in updated.inputs[:2] if case is not endpoint]
    return others[0] if updated.op == "broadcast_select" and len(others) == 1 else None


def _match_midpoint(middle: Value, low: Value, high: Value) -> Value | None:
    """Return `high - low` if `middle` is low + (high - low) // 2, and otherwise None."""
    if middle.op != "add" or middle.inputs[0] is not low or middle.inputs[1].op != "div":
        return None
    width, divisor = middle.inputs[1].inputs
    is_width = width.op == "sub" and width.inputs[0] is high and width.inputs[1] is low
    return width if is_width and get_splat_value(divisor) == 2 else None


@rewrite("graph_scan")
def infer_binary_search_ranges(
    *operands: Value, body: Graph, num_consts: int, num_carry: int, **params: object
) -> None:
    """scan(low, high) -> the same scan, with the range [0, initial high] on its interval's values."""
    if num_carry != 2 or body.inputs[num_consts].dtype.kind != "u":
        return
    low, high = body.inputs[num_consts : num_consts + 2]
    middle = _match_endpoint_update(low, body.outputs[0])
    if middle is None or middle is not _match_endpoint_update(high, body.outputs[1]):
        return
    initial_low, initial_high = map(get_range, operands[num_consts : num_consts + 2])
    if (width := _match_midpoint(middle, low, high)) is None or initial_low[1] > initial_high[0]:
        return
    for value in (low, high, width, middle, *get_node().outputs[:2]):
        value.bounds = (0, initial_high[1])
    for node in body.nodes:
        if node is not middle.node:
            integer_ranges.infer_range(node)
