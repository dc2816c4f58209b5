"""Finds the backends on which a model is exact. wasm always is, because the `tfjs` target describes it."""

from bisect import bisect_left
from collections.abc import Callable, Container

import numpy as np

from edge_export.signature.entry_point import EntryPoint
from edge_export.tfjs import costs
from edge_export.tfjs.integer_ranges import INT32, Analysis
from noxla.ir.graph import Graph
from noxla.targets.tfjs.float_workarounds import FLOAT_WORKAROUNDS, GPU_BACKENDS, needs_float_workaround
from noxla.targets.tfjs.host_placement import find_readback_nodes
from noxla.targets.tfjs.kernel_workarounds import MAX_EXACT_FLOAT32_INTEGER, has_integer_transpose, is_exact_in_float32
from noxla_rules.utils.intervals import IntegerRange, get_max_magnitude
from noxla_rules.value import Node, get_dtype_range

# The GPU backends hold integers as float32, and the cpu backend multiplies them as float64.
_MAX_GPU_INTEGER, _MAX_CPU_INTEGER = MAX_EXACT_FLOAT32_INTEGER, 1 << 53
# The limits that the loader may put on int32 inputs and symbolic sizes. A model that needs a lower one is a hash.
_INPUT_LIMITS = [1 << bit_count for bit_count in range(24, 9, -1)]


def describe_backends(entry: EntryPoint, workaround_ops: Container[str]) -> dict[str, object]:
    """Return the `backends`, fastest first, why the others are `excluded`, and the `gpuLimits` on inputs."""
    excluded: dict[str, str] = {}
    limits = {"size": _INPUT_LIMITS[0], "integer": _INPUT_LIMITS[0]}
    if reason := _describe_32_bit_input(entry) or _describe_gpu_overflow(entry, _INPUT_LIMITS[-1], _INPUT_LIMITS[-1]):
        excluded |= dict.fromkeys(GPU_BACKENDS, f"{reason}, and the GPU backends hold integers only up to 2^24.")
    else:
        limits["size"] = _find_max_limit(lambda limit: not _describe_gpu_overflow(entry, limit, limit))
        limits["integer"] = _find_max_limit(lambda limit: not _describe_gpu_overflow(entry, limits["size"], limit))
    if reason := _describe_webgpu_defect(entry.graph):
        excluded.setdefault("webgpu", reason)
    for node in entry.graph.walk():
        if node.op not in workaround_ops and needs_float_workaround(node):
            workaround = FLOAT_WORKAROUNDS[node.op]
            for name in workaround.affected_backends:
                excluded.setdefault(name, f"{_describe_node(node)} needs {node.op}, and {name} {workaround.defect}.")
    if product := _find_overflow(entry, _MAX_CPU_INTEGER, _MAX_GPU_INTEGER, INT32[1]):
        excluded["cpu"] = (
            f"{_describe_node(product)} multiplies 32-bit integers, which the cpu backend rounds past 2^53."
        )
    order = [*GPU_BACKENDS, "wasm", "cpu"] if costs.is_faster_on_gpu(entry) else ["wasm", *GPU_BACKENDS, "cpu"]
    return {"backends": [name for name in order if name not in excluded], "excluded": excluded, "gpuLimits": limits}


def _describe_webgpu_defect(graph: Graph) -> str | None:
    for node in graph.walk():
        if has_integer_transpose(node) and not is_exact_in_float32(node):
            return f"{_describe_node(node)} transposes integers above rank 2, which webgpu computes incorrectly."
    if readback := next(find_readback_nodes(graph), None):
        return f"{_describe_node(readback)} needs a computed operand on the CPU, which webgpu cannot read back safely."
    return None


def _find_max_limit(is_exact: Callable[[int], bool]) -> int:
    return _INPUT_LIMITS[0 if is_exact(_INPUT_LIMITS[0]) else bisect_left(_INPUT_LIMITS, True, key=is_exact)]


def _describe_node(node: Node) -> str:
    return f"The operation {node.location.operation}" if node.location else "An operation"


def _get_input_ranges(entry: EntryPoint, max_integer: int) -> list[IntegerRange]:
    def get_port_range(dtype: np.dtype) -> IntegerRange:
        if dtype == np.int32:
            return -max_integer, max_integer
        return get_dtype_range(dtype) if dtype.itemsize < 4 else INT32

    pairs = zip(entry.inputs, entry.graph.inputs)
    return [get_port_range(port.dtype) if x.dtype == np.int32 else (0, 1) for port, x in pairs]


def _describe_32_bit_input(entry: EntryPoint) -> str | None:
    for port, x, input_range in zip(entry.inputs, entry.graph.inputs, _get_input_ranges(entry, 0)):
        if input_range == INT32 and entry.graph.use_counts[x]:
            return f'The input "{port.name}" is {port.dtype}, which needs 32 bits'
    return None


def _find_overflow(entry: EntryPoint, limit: int, max_dim: int, max_integer: int) -> Node | None:
    """Return the first node whose result may exceed `limit`, for inputs within `max_dim` and `max_integer`."""
    steps = Analysis(max_dim).list_steps(entry.graph, _get_input_ranges(entry, max_integer))
    return next((step.node for step in steps if get_max_magnitude(step.result) > limit), None)


def _describe_gpu_overflow(entry: EntryPoint, max_dim: int, max_integer: int) -> str | None:
    node = _find_overflow(entry, _MAX_GPU_INTEGER, max_dim, max_integer)
    return f"{_describe_node(node)} can need 32 bits" if node else None
