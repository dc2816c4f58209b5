"""Rough estimates of a model's cost, at the example's sizes."""

import math

from edge_export.signature.entry_point import EntryPoint
from noxla_rules.value import Node

# On the wasm backend, with one thread.
OP_SECONDS, _ELEMENT_SECONDS, _MULTIPLY_ADD_SECONDS = 3e-6, 0.3e-9, 0.04e-9
# With fewer multiply-adds per op, dispatch takes most of the time on a GPU.
_MIN_GPU_MULTIPLY_ADDS_PER_OP = 500_000


def count_elements(entry: EntryPoint, node: Node) -> int:
    return math.prod(entry.get_example_shape(node.outputs[0].shape))


def _count_multiply_adds(entry: EntryPoint, node: Node) -> int:
    if node.op in ("FusedMatMul", "BatchMatMulV2"):
        return count_elements(entry, node) * entry.get_example_shape(node.inputs[0].shape)[-1]
    if node.op == "FusedConv2D":
        return count_elements(entry, node) * math.prod(entry.get_example_shape(node.inputs[1].shape)[:3])
    return count_elements(entry, node)


def is_faster_on_gpu(entry: EntryPoint) -> bool:
    nodes = [node for node in entry.graph.walk() if node.op not in ("constant", "Reshape") and node.outputs]
    return sum(_count_multiply_adds(entry, node) for node in nodes) > _MIN_GPU_MULTIPLY_ADDS_PER_OP * len(nodes)


def estimate_wasm_seconds(entry: EntryPoint) -> float:
    """Return the time of a call in which each loop runs once. A constant costs the time to read it."""

    def estimate_node_seconds(node: Node) -> float:
        if node.op == "Reshape" or not node.outputs:
            return OP_SECONDS
        compute_seconds = OP_SECONDS + _count_multiply_adds(entry, node) * _MULTIPLY_ADD_SECONDS
        return count_elements(entry, node) * _ELEMENT_SECONDS + (node.op != "constant") * compute_seconds

    return sum(map(estimate_node_seconds, entry.graph.walk()))
