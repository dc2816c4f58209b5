"""Keeps infinities and NaN out of the channels that LiteRT's GPU accelerator adds to a tensor.

The accelerator pads the last axis to a multiple of 4 and runs elementwise ops on the padding too, where 1 / 0 is
infinite. Reductions and matmuls exclude the padding by multiplying it by 0, which then makes their results NaN.
An op that can cause this runs at rank 5, on the CPU:

    Sum(RealDiv(x[n, 5], y), axis=1)  ->  Sum(Reshape(RealDiv(x[1, 1, 1, n, 5], y)), axis=1)
"""

import numpy as np

from noxla.ir.graph import Graph
from noxla.targets.tflite.gpu.utils import (
    CPU_ONLY_RANK,
    LAYER_OPS,
    REDUCTION_OPS,
    is_stored,
    move_to_cpu,
    replace_nodes,
)
from noxla_rules.utils.float_ranges import is_float_in_range
from noxla_rules.value import Dim, Node, Value, is_float, is_static

# These may copy groups of 4 channels, padding included, into a result with another channel count.
_CHANNEL_COPY_OPS = ("Slice", "StridedSlice", "ConcatV2", "Pad")


def protect_channel_padding(graph: Graph) -> Graph:
    return replace_nodes(graph, _find_unsafe_nodes(graph), move_to_cpu)


def _get_channel_count(x: Value) -> Dim:
    """The accelerator stores a vector along its batch axis."""
    return x.shape[-1] if x.ndim > 1 else 1


def _has_padding(x: Value) -> bool:
    channel_count = _get_channel_count(x)
    return is_float(x) and x.ndim < CPU_ONLY_RANK and not (is_static(channel_count) and channel_count % 4 == 0)


def _combines_channels(node: Node) -> bool:
    if node.op in REDUCTION_OPS:
        x, axes = node.inputs
        return x.ndim > 1 and x.ndim - 1 in axes.get_constant()
    return node.op in LAYER_OPS and node.op != "FusedDepthwiseConv2D"


def _may_make_padding_non_finite(node: Node) -> bool:
    if node.op == "RealDiv":
        divisor = node.inputs[1]
        is_replicated = _get_channel_count(divisor) != _get_channel_count(node.outputs[0]) and divisor.ndim != 1
        return not (is_replicated or (is_stored(divisor) and divisor.size == 1))
    return node.op in ("Rsqrt", "Exp") or (node.op == "Sqrt" and not is_float_in_range(node.inputs[0], 0, np.inf))


def _find_unsafe_nodes(graph: Graph) -> set[Node]:
    unsafe_nodes = set()
    needs_finite_padding: set[Value] = set()
    for node in reversed(graph.nodes):
        if _combines_channels(node):
            needs_finite_padding.update(filter(_has_padding, node.inputs))
        elif node.outputs and (result := node.outputs[0]) in needs_finite_padding:
            if _may_make_padding_non_finite(node):
                unsafe_nodes.add(node)
            else:
                needs_finite_padding.update(
                    x
                    for x in filter(_has_padding, node.inputs)
                    if node.op in _CHANNEL_COPY_OPS or _get_channel_count(x) == _get_channel_count(result)
                )
    return unsafe_nodes
