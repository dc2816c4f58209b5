"""Padding arrays that may be empty at run time, on which kernels crash or leave their results unwritten.

    op(x[n - 1])  ->  slice(op(pad(x)[max(n - 1, 1)]))

The padding is present only when the array is empty, so its contents never reach a result. Consecutive ops use the
padded array, and the slices between them become dead code.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import numpy as np
from jax import lax

from noxla.ir.builder import Builder, RuleSet
from noxla.ir.graph import Graph
from noxla.ir.rewriter import map_subgraphs
from noxla_rules.context import get_target
from noxla_rules.internals.shapes import make_opaque_dim
from noxla_rules.ops import core
from noxla_rules.ops.traits import ELEMENTWISE, REDUCTIONS
from noxla_rules.primitives.data_movement import pad_to
from noxla_rules.utils.windows import Window, make_windows, materialize_padding
from noxla_rules.value import Array, Dim, Node, Shape, Value, get_dtype_range, is_static, may_be_zero

# The results of the node on padded operands, or None to leave it on the unpadded ones.
type Handler = Callable[..., Sequence[Value] | None]


def pad_empty_axes(graph: Graph) -> Graph:
    """Run the pass on `graph` and its subgraphs."""
    padded_dims: dict[Dim, Dim] = {}
    return map_subgraphs(graph, lambda subgraph: _Padder(padded_dims).rewrite(subgraph))


class _Padder:
    """Rewrites one graph. `padded_dims` maps a dimension to a positive one that equals it wherever it is not 0."""

    def __init__(self, padded_dims: dict[Dim, Dim]) -> None:
        self.padded_dims = padded_dims
        self.padded_values: dict[Value, Value] = {}
        self.builder = Builder(RuleSet())

    def rewrite(self, graph: Graph) -> Graph:
        if not any(self.may_be_empty(y) for node in graph.nodes for y in (*node.inputs, *node.outputs)):
            return graph
        return Graph(graph.inputs, tuple(graph.interpret(graph.inputs, self.visit_node)))

    def visit_node(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        is_affected = any(map(self.may_be_empty, (*operands, *node.outputs)))
        has_padded_operand = any(x in self.padded_values for x in operands)
        is_broadcast = node.op in ELEMENTWISE or node.op == "broadcast_in_dim"
        is_hazard = is_broadcast and get_target().quirks.broadcasts_to_empty_incorrectly
        handler = _NON_EMPTY_OPS.get(node.op) or (
            _TRANSPARENT_OPS.get(node.op) if has_padded_operand or is_hazard else None
        )
        self.builder.location = node.location
        if not (is_affected and handler and (results := self.builder.call(handler, self, node, *operands))):
            if node.op == "reshape" and not self.may_be_empty(operands[0]):
                self.padded_dims.update({dim: dim for dim in node.outputs[0].shape})
            return self.builder.copy(node, operands)
        return [self.builder.call(self.remove_padding, y, original) for y, original in zip(results, node.outputs)]

    def may_be_zero(self, dim: Dim) -> bool:
        if not is_static(dim) and dim not in self.padded_dims and not may_be_zero(dim):
            self.padded_dims[dim] = dim
        return not is_static(dim) and self.padded_dims.get(dim) != dim

    def may_be_empty(self, x: Value) -> bool:
        return any(map(self.may_be_zero, x.shape))

    def get_padded_shape(self, shape: Shape) -> Shape:
        for dim in shape:
            if self.may_be_zero(dim) and dim not in self.padded_dims:
                self.padded_dims[dim] = _clamp_dim_below(dim, 1)
        return tuple(self.padded_dims.get(dim, dim) for dim in shape)

    def pad(self, x: Value, shape: Shape | None = None) -> Value:
        """Return `x` with arbitrary elements appended, up to `shape` or else its padded shape."""
        shape = self.get_padded_shape(x.shape) if shape is None else tuple(shape)
        source = self.padded_values.get(x, x)
        if source.shape == shape:
            return source
        is_prefix = source.shape == self.get_padded_shape(x.shape)
        return pad_to(source if is_prefix else x, shape=shape)

    def remove_padding(self, y: Value, original: Value) -> Value:
        for dim, padded_dim in zip(original.shape, y.shape):
            if self.may_be_zero(dim):
                self.padded_dims.setdefault(dim, padded_dim)
        result = y
        if y.shape != original.shape:
            result = lax.slice_p.bind(y, start_indices=(0,) * y.ndim, limit_indices=original.shape, strides=None)
            self.padded_values[result] = y
        result.bounds = original.bounds or result.bounds
        return result

    def replace_if_empty(self, y: Value, default: Array, reduced_dims: Sequence[Dim], kept_dims: Shape) -> Value:
        """Return `default` if one of `reduced_dims` is 0, and otherwise `y`, whose unpadded shape is `kept_dims`."""
        for dim in dict.fromkeys(reduced_dims):
            if self.may_be_zero(dim) and dim not in kept_dims:
                y = core.broadcast_select(y, default, lax.gt(core.dim_as_value(dim), np.int32(0)))
        return y


def _clamp_dim_below(dim: Dim, minimum: Dim) -> Dim:
    """Return max(dim, minimum), in a form whose lower bound JAX can prove in later expressions."""
    if jax.core.max_dim(dim, minimum) == dim:
        return dim
    return make_opaque_dim(jax.core.max_dim(dim - minimum + 1, 1)) + minimum - 1


def _apply_to_padded(padder: _Padder, node: Node, *operands: Value) -> Sequence[Value]:
    return node.bind(*map(padder.pad, operands))


def _get_identity(op: str, dtype: np.dtype) -> np.ndarray:
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else get_dtype_range(dtype)
    identities = {"reduce_prod": 1, "reduce_and": -1, "reduce_max": low, "reduce_min": high, "mean": np.nan}
    return np.array(identities.get(op, 0)).astype(dtype)


def _pad_reduction(padder: _Padder, node: Node, x: Value) -> Sequence[Value]:
    (y,), reduced_dims = node.bind(padder.pad(x)), [x.shape[axis] for axis in node.params["axes"]]
    return [padder.replace_if_empty(y, _get_identity(node.op, y.dtype), reduced_dims, node.outputs[0].shape)]


def _pad_matmul(padder: _Padder, node: Node, a: Value, b: Value) -> Sequence[Value]:
    (y,), depth = _apply_to_padded(padder, node, a, b), a.shape[-2 if node.params["transpose_a"] else -1]
    return [padder.replace_if_empty(y, np.zeros((), y.dtype), [depth], node.outputs[0].shape)]


def _pad_top_k(padder: _Padder, node: Node, x: Value) -> Sequence[Value]:
    return node.bind(padder.pad(x), k=padder.get_padded_shape((node.params["k"],))[0])


def _pad_resize(padder: _Padder, node: Node, x: Value) -> Sequence[Value]:
    return node.bind(padder.pad(x), size=padder.get_padded_shape(node.params["size"]))


def _pad_indices(padder: _Padder, indices: Value) -> Value:
    """Pad `indices` with zeros, because unlike other padding they must be in range."""
    shape = padder.get_padded_shape(indices.shape)
    return indices if shape == indices.shape else pad_to(indices, shape=shape)


def _pad_take(padder: _Padder, node: Node, x: Value, indices: Value) -> Sequence[Value] | None:
    if not (padder.may_be_empty(x) or get_target().quirks.broadcasts_to_empty_incorrectly):
        return None  # the kernel handles empty indices
    return node.bind(padder.pad(x), _pad_indices(padder, indices))


def _pad_segments(padder: _Padder, node: Node, x: Value, ids: Value) -> Sequence[Value]:
    (count,) = padder.get_padded_shape((node.params["count"],))
    (y,) = node.bind(padder.pad(x), _pad_indices(padder, ids), count=count)
    return [padder.replace_if_empty(y, np.zeros((), y.dtype), ids.shape, node.outputs[0].shape)]


def _pad_set_rows(padder: _Padder, node: Node, x: Value, rows: Value, ids: Value) -> Sequence[Value]:
    (y,) = node.bind(padder.pad(x), padder.pad(rows), _pad_indices(padder, ids))
    return [padder.replace_if_empty(y, padder.pad(x), ids.shape, x.shape)]


def _pad_image(padder: _Padder, x: Value, windows: list[Window], fill: float) -> tuple[Value, list[Window]]:
    """Return an NHWC image in which each of `windows` has at least one position, and the windows for it."""

    def has_output_from_padding(window: Window, dim: Dim) -> bool:
        return padder.may_be_zero(dim) and not window.is_same(dim) and window.count_positions(0) != 0

    if any(map(has_output_from_padding, windows, x.shape[1:3])) and not all(window.is_unpadded for window in windows):
        # An empty image then has results, which depend only on `fill`.
        padded, windows = materialize_padding(x, windows, fill, first_axis=1)
        x = padder.builder.stage_value(padded)
    shape = list(padder.get_padded_shape(x.shape))
    for axis, window in enumerate(list(windows), 1):
        if window.is_same(x.shape[axis]):
            padding = lax.padtype_to_pads([shape[axis]], [window.effective_size], [window.stride], "SAME")[0]
            windows[axis - 1] = window if shape[axis] == x.shape[axis] else replace(window, padding=padding)
        else:
            shape[axis] = _clamp_dim_below(shape[axis], window.effective_size - sum(window.padding))
    return padder.pad(x, tuple(shape)), windows


def _pad_max_pool(padder: _Padder, node: Node, x: Value) -> Sequence[Value]:
    windows = make_windows(*(node.params[name] for name in ("window", "strides", "padding")))
    image, windows = _pad_image(padder, x, windows, -np.inf)
    return node.bind(image, padding=tuple(window.padding for window in windows))


def _pad_convolution(padder: _Padder, node: Node, x: Value, kernel: Value, bias: Value) -> Sequence[Value]:
    padded_kernel = padder.pad(kernel)
    windows = make_windows(padded_kernel.shape[:2], *(node.params[name] for name in ("strides", "padding", "dilation")))
    image, windows = _pad_image(padder, x, windows, 0)
    (y,) = node.bind(image, padded_kernel, padder.pad(bias), padding=tuple(window.padding for window in windows))
    default = lax.reshape(padder.pad(bias), (1, 1, 1, y.shape[3]))
    if kind := node.params["activation"]:
        default = core.activation(default, kind=kind)
    return [padder.replace_if_empty(y, default, kernel.shape[:3], node.outputs[0].shape)]


def _pad_reshape(padder: _Padder, node: Node, x: Value) -> Sequence[Value] | None:
    source, shape = padder.pad(x), node.outputs[0].shape
    if len(axes := [axis for axis, dim in enumerate(shape) if padder.may_be_zero(dim)]) == 1:
        inferred_dim, remainder = divmod(source.size, math.prod(shape[: axes[0]] + shape[axes[0] + 1 :]))
        if remainder == 0:
            padder.padded_dims.setdefault(shape[axes[0]], inferred_dim)
    padded_shape = padder.get_padded_shape(shape)
    return node.bind(source, new_sizes=padded_shape) if math.prod(padded_shape) == source.size else None


def _pad_broadcast(padder: _Padder, node: Node, x: Value) -> Sequence[Value]:
    return node.bind(padder.pad(x), shape=padder.get_padded_shape(node.params["shape"]))


def _pad_concatenation(padder: _Padder, node: Node, *operands: Value) -> Sequence[Value] | None:
    is_axis_affected = any(padder.may_be_zero(x.shape[node.params["dimension"]]) for x in operands)
    return None if is_axis_affected else _apply_to_padded(padder, node, *operands)


def _pad_slice(padder: _Padder, node: Node, x: Value) -> Sequence[Value] | None:
    source, shape = padder.pad(x), node.outputs[0].shape
    is_affected = [padder.may_be_zero(dim) or padder.may_be_zero(size) for dim, size in zip(x.shape, shape)]
    if any(flag and dim != size for flag, dim, size in zip(is_affected, x.shape, shape)):
        return None
    limits = zip(is_affected, source.shape, node.params["limit_indices"])
    return node.bind(source, limit_indices=tuple(dim if flag else limit for flag, dim, limit in limits))


# Ops whose kernels need non-empty operands. They always get padded operands.
_NON_EMPTY_OPS: dict[str, Handler] = {
    **dict.fromkeys((*REDUCTIONS, "mean"), _pad_reduction),
    **dict.fromkeys(("linear", "softmax", "cumsum", "argsort"), _apply_to_padded),
    "matmul": _pad_matmul,
    "top_k": _pad_top_k,
    "resize_bilinear": _pad_resize,
    "take": _pad_take,
    "segment_sum": _pad_segments,
    "set_rows": _pad_set_rows,
    "max_pool2d": _pad_max_pool,
    "conv2d": _pad_convolution,
}
# Ops that run on empty arrays too. They propagate padding, which saves a slice and a pad.
_TRANSPARENT_OPS: dict[str, Handler] = {
    **dict.fromkeys((*ELEMENTWISE, "transpose"), _apply_to_padded),
    "reshape": _pad_reshape,
    "broadcast_in_dim": _pad_broadcast,
    "concatenate": _pad_concatenation,
    "slice": _pad_slice,
}
