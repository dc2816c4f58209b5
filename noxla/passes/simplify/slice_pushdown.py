"""Slice pushdown: computes only the rows that are used, by moving slices toward the inputs.

A classifier that uses one token of its last layer needs that layer's keys and values, and one row of the rest.
"""

from collections.abc import Sequence

from jax import lax

from noxla.ir.builder import Builder, RuleSet
from noxla.ir.graph import Graph
from noxla.passes.simplify.data_movement import is_unstrided_slice
from noxla_rules.ops.traits import ELEMENTWISE, REDUCTIONS
from noxla_rules.utils.shapes import get_reshape_groups
from noxla_rules.value import Dim, Node, Value, is_static

# The part of an array that is used: (start, stop) for each axis that is not used in full.
type Region = dict[int, tuple[Dim, Dim]]
# For one operand: the operand's axis that corresponds to each axis of the result, element for element.
type AxisMap = dict[int, int]


def _get_axis_maps(node: Node) -> tuple[set[int], list[AxisMap]]:
    """Return the result axes along which `node` commutes with a slice, and each operand's axis map."""
    result, params, x = node.outputs[0], node.params, node.inputs[0]
    identity = {axis: axis for axis in range(result.ndim)}
    leading = {axis: axis for axis in range(result.ndim - 1)}
    if node.op in ELEMENTWISE or node.op == "broadcast_in_dim":
        return set(identity), [{a: a for a in range(y.ndim) if y.shape[a] != 1} for y in node.inputs]
    if node.op == "transpose":
        maps = [dict(enumerate(params["permutation"]))]
    elif node.op == "reshape":
        maps = [{new[0]: old[0] for old, new in get_reshape_groups(x.shape, result.shape) if len(old) == len(new) == 1}]
    elif node.op in ("linear", "softmax"):
        maps = [leading, {}, {}][: len(node.inputs)]
    elif node.op == "matmul":
        rows, columns = result.ndim - 2, result.ndim - 1
        batch = {axis: axis for axis in range(rows)}
        maps = [batch | {rows: rows + params["transpose_a"]}, batch | {columns: columns - params["transpose_b"]}]
    elif node.op == "mean":
        maps = [{axis: axis for axis in identity if axis not in params["axes"]}]
    elif node.op in REDUCTIONS:
        maps = [dict(enumerate(axis for axis in range(x.ndim) if axis not in params["axes"]))]
    elif node.op == "concatenate":
        maps = [{axis: axis for axis in identity if axis != params["dimension"]}] * len(node.inputs)
    else:
        maps = [{}] * len(node.inputs)
    return {axis for axes in maps for axis in axes}, maps


def _merge_regions(first: Region, second: Region) -> Region:
    union = {}
    for axis in first.keys() & second.keys():
        if first[axis] == second[axis]:
            union[axis] = first[axis]
        elif is_static([*first[axis], *second[axis]]):
            union[axis] = min(first[axis][0], second[axis][0]), max(first[axis][1], second[axis][1])
    return union


def _is_profitable(span: tuple[Dim, Dim], dim: Dim) -> bool:
    length = span[1] - span[0]
    return is_static(length) and (not is_static(dim) or 4 * length <= 3 * dim)


def _get_operand_regions(node: Node, region: Region) -> list[Region]:
    if is_unstrided_slice(node.outputs[0]):
        spans = zip(node.params["start_indices"], node.params["limit_indices"], node.inputs[0].shape)
        return [
            {
                axis: (start + region[axis][0], start + region[axis][1]) if axis in region else (start, limit)
                for axis, (start, limit, dim) in enumerate(spans)
                if axis in region or limit - start != dim
            }
        ]
    if not region:
        return [{}] * len(node.inputs)
    return [{axes[axis]: span for axis, span in region.items() if axis in axes} for axes in _get_axis_maps(node)[1]]


def _find_required_regions(graph: Graph) -> dict[Value, Region]:
    """Return the region to compute of each value that is not needed in full."""
    used: dict[Value, Region] = {y: {} for y in graph.outputs}
    regions = {}
    for node in reversed(graph.nodes):
        if not node.inputs:
            continue
        result, region = node.outputs[0], {}
        if len(node.outputs) == 1 and used[result]:
            axes = range(result.ndim) if is_unstrided_slice(result) else _get_axis_maps(node)[0]
            region = {
                a: span for a, span in used[result].items() if a in axes and _is_profitable(span, result.shape[a])
            }
        if region:
            regions[result] = region
        for x, required in zip(node.inputs, _get_operand_regions(node, region)):
            used[x] = _merge_regions(used[x], required) if x in used else required
    return regions


def push_down_slices(graph: Graph) -> Graph:
    """slice(op(x, y)) -> op(slice(x), slice(y)), through every op that computes rows independently."""
    regions = _find_required_regions(graph)
    if not regions:
        return graph
    builder = Builder(RuleSet())

    def slice_operand(x: Value, original: Value, required: Region) -> Value:
        available = regions.get(original, {})
        for axis, (start, stop) in required.items():
            if available.get(axis) != (start, stop):
                offset = available.get(axis, (0,))[0]
                x = lax.slice_in_dim(x, start - offset, stop - offset, axis=axis)
        return x

    def visit_node(node: Node, operands: list[Value]) -> Sequence[Value]:
        result = node.outputs[0]
        if result not in regions and not any(x in regions for x in node.inputs):
            return builder.copy(node, operands)
        builder.location, region = node.location, regions.get(result, {})
        parts = list(map(slice_operand, operands, node.inputs, _get_operand_regions(node, region)))
        if node.op == "slice":
            return parts
        shape = tuple(region[a][1] - region[a][0] if a in region else dim for a, dim in enumerate(result.shape))
        return node.bind(*parts, **{name: shape for name in ("new_sizes", "shape") if name in node.params})

    return Graph(graph.inputs, tuple(builder.call(graph.interpret, graph.inputs, visit_node)))
