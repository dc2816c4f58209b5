"""Rewrites that move transposes and reshapes toward the outputs, where they cancel with their inverses.

They convert a whole channels-first network to channels-last.
"""

import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from noxla.ir.builder import has_multiple_uses
from noxla.passes.legalize.ranks import SAFE_RANK
from noxla_rules.context import get_node, get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.ops.traits import ELEMENTWISE, REDUCTIONS
from noxla_rules.registry import RuleTable
from noxla_rules.utils.shapes import (
    broadcast_to,
    get_dims,
    get_non_unit_axes,
    get_operand_shape_before_reshape,
    get_reshape_groups,
    invert_permutation,
)
from noxla_rules.value import Array, Replacement, Shape, Value, estimate_element_count, is_static

rewrite = RuleTable()
# These run after unrolling has turned the weights that a scan iterates over into constants.
matmul_packing = RuleTable()


def _is_transposed(x: Value, *_: Value) -> bool:
    return x.op == "transpose"


def _is_order_preserving(shape: Shape, permutation: Sequence[int]) -> bool:
    order = [axis for axis in permutation if shape[axis] != 1]
    return order == sorted(order)


@rewrite("transpose")
def merge_transposes(x: Value, *, permutation: Sequence[int]) -> Replacement:
    """transpose(transpose(x, p), q) -> transpose(x, p[q]), and transpose(broadcast(x)) -> broadcast(transpose(x)).

    transpose(x) -> reshape(x), if only unit axes move.
    """
    if x.op == "transpose":
        return lax.transpose(x.inputs[0], get_dims(x.params["permutation"], permutation))
    if _is_order_preserving(x.shape, permutation):
        return lax.reshape(x, get_result_type().shape)
    if x.op == "broadcast_in_dim" and not _is_small_broadcast(x.inputs[0], x.shape):
        source = x.inputs[0]
        return broadcast_to(lax.transpose(source, permutation) if source.ndim else source, get_result_type().shape)
    return None


def _is_small_broadcast(source: Value, shape: Shape) -> bool:
    return source.ndim > 0 and estimate_element_count(shape) <= 4 * estimate_element_count(source.shape)


@rewrite("broadcast_in_dim", when=_is_transposed)
def sink_transpose_through_broadcast(x: Value, *, shape: Shape, **params: object) -> Replacement:
    """broadcast(transpose(x)) -> transpose(broadcast(x)), if it makes few copies, as upsampling does."""
    if not _is_small_broadcast(x, shape):
        return None
    permutation = x.params["permutation"]
    return lax.transpose(broadcast_to(x.inputs[0], get_dims(shape, invert_permutation(permutation))), permutation)


@rewrite("reshape", when=_is_transposed)
def sink_transpose_through_reshape(x: Value, *, new_sizes: Shape, dimensions: None, sharding: None) -> Replacement:
    """reshape(transpose(x)) -> transpose(reshape(x)), if the axes that it merges are adjacent in `x` too."""
    source, permutation = x.inputs[0], x.params["permutation"]
    position_by_axis = {axis: position for position, axis in enumerate(get_non_unit_axes(source.shape))}
    sort_keys: dict[int, tuple[int, int]] = {}
    for old_axes, new_axes in get_reshape_groups(x.shape, new_sizes):
        positions = [position_by_axis[permutation[axis]] for axis in old_axes]
        if positions != list(range(positions[0], positions[0] + len(positions))):
            return None
        sort_keys |= {axis: (positions[0], axis) for axis in new_axes}
    # An axis of size 1 follows the axis before it, which a broadcast may be about to repeat.
    for axis in range(len(new_sizes)):
        sort_keys.setdefault(axis, (sort_keys[axis - 1][0] if axis else -1, axis))
    order = sorted(sort_keys, key=sort_keys.__getitem__)
    return lax.transpose(lax.reshape(source, get_dims(new_sizes, order)), invert_permutation(order))


def _strip_transposes(operands: Sequence[Value], element_count: int) -> tuple[list[Array], Sequence[int]] | None:
    """Undo the largest operand's transpose on all `operands`, if that is cheap. Return them and its permutation."""
    largest = max(filter(_is_transposed, operands), key=lambda x: estimate_element_count(x.shape), default=None)
    if largest is None or 4 * estimate_element_count(largest.shape) < element_count:
        return None
    permutation = largest.params["permutation"]
    inverse = invert_permutation(permutation)

    def is_cheap(x: Value) -> bool:
        if x.op == "transpose" and _is_order_preserving(x.inputs[0].shape, get_dims(x.params["permutation"], inverse)):
            return True
        is_small = 8 * estimate_element_count(x.shape) <= element_count
        return not x.ndim or x.is_constant or is_small or _is_order_preserving(x.shape, inverse)

    if not all(map(is_cheap, operands)):
        return None
    return [lax.transpose(x, inverse) if x.ndim else x for x in operands], permutation


@rewrite(*ELEMENTWISE)
def sink_transpose_through_elementwise(*operands: Value, **params: object) -> Replacement:
    """op(transpose(x, p), y) -> transpose(op(x, transpose(y, inverse(p))), p)."""
    match = _strip_transposes(operands, estimate_element_count(get_result_type().shape))
    return lax.transpose(get_node().bind(*match[0])[0], match[1]) if match else None


@rewrite("concatenate")
def sink_transpose_through_concatenate(*parts: Value, dimension: int) -> Replacement:
    """concatenate(transpose(a), transpose(b)) -> transpose(concatenate(a, b))."""
    match = _strip_transposes(parts, estimate_element_count(get_result_type().shape) // len(parts))
    return lax.transpose(lax.concatenate(match[0], match[1][dimension]), match[1]) if match else None


@rewrite("slice", "pad", "rev", "mean", "cumsum", "resize_axis", when=_is_transposed)
def sink_transpose_through_axis_op(x: Value, *others: Value, **params: object) -> Replacement:
    """op(transpose(x, p), axis) -> transpose(op(x, p[axis]), p)."""
    permutation = x.params["permutation"]
    if get_node().op == "slice" and has_multiple_uses(x):
        return None
    changes = {}
    for name, param in get_node().params.items():
        if name in ("start_indices", "limit_indices", "strides", "padding_config") and param is not None:
            changes[name] = get_dims(param, invert_permutation(permutation))
        elif name in ("dimensions", "axes"):
            changes[name] = tuple(sorted(get_dims(permutation, param)))
        elif name == "axis":
            changes[name] = permutation[param]
    return lax.transpose(get_node().bind(x.inputs[0], *others, **changes)[0], permutation)


@rewrite(*REDUCTIONS, when=_is_transposed)
def sink_transpose_through_reduction(x: Value, *, axes: Sequence[int], **params: object) -> Array:
    """reduce(transpose(x, p), axes) -> transpose(reduce(x, p[axes]))."""
    permutation = x.params["permutation"]
    kept = [source for axis, source in enumerate(permutation) if axis not in axes]
    (reduced,) = get_node().bind(x.inputs[0], axes=tuple(sorted(get_dims(permutation, axes))))
    return lax.transpose(reduced, [sorted(kept).index(axis) for axis in kept])


@rewrite("linear", "softmax")
def sink_view_through_rowwise_op(x: Value, *weights: Value, **params: object) -> Replacement:
    """op(view(x)) -> view(op(x)), for a transpose, reshape or broadcast that leaves the last axis unchanged."""
    if x.op == "transpose" and x.params["permutation"][-1] == x.ndim - 1:
        return lax.transpose(get_node().bind(x.inputs[0], *weights)[0], x.params["permutation"])
    if x.op == "reshape" and 2 <= x.inputs[0].ndim <= SAFE_RANK and x.inputs[0].shape[-1] == x.shape[-1]:
        return lax.reshape(get_node().bind(x.inputs[0], *weights)[0], get_result_type().shape)
    if x.op == "broadcast_in_dim" and x.inputs[0].shape[-1:] == x.shape[-1:]:
        return broadcast_to(get_node().bind(x.inputs[0], *weights)[0], get_result_type().shape)
    return None


@rewrite("matmul")
def fold_transpose_into_matmul(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Replacement:
    """matmul(a, transpose(b)) -> matmul(a, b', transpose_b=True), where b' has the last axis of `b` last.

    The transpose to b' copies whole rows, and the kernel does the rest while it packs the operand. On a target
    without such a kernel, a @ b -> (b.T @ a.T).T if `a` and the result are far smaller than `b`.
    """
    if b.op != "transpose" or b.params["permutation"][-2] != b.ndim - 1:
        return None
    if get_target().costs.has_free_matmul_transpose:
        return core.matmul(a, _transpose_matrices(b), transpose_a=transpose_a, transpose_b=not transpose_b)
    a_size, b_size, result_size = (estimate_element_count(x.shape) for x in (a, b, get_result_type()))
    return None if transpose_a or transpose_b or 4 * (a_size + result_size) > b_size else _swap_matmul_operands(a, b)


@matmul_packing("matmul")
def move_smaller_operand_to_rhs(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Replacement:
    """a @ b -> (b.T @ a.T).T. wasm packs the right operand on every call, in three times the time of a transpose."""
    if transpose_a or transpose_b or b.is_constant or estimate_element_count(a.shape[-2:-1]) < 4:
        return None
    a_size, b_size, result_size = (estimate_element_count(x.shape) for x in (a, b, get_result_type()))
    if b_size < 1 << 13 or 4 * a_size + b_size + result_size > 2.5 * b_size:
        return None
    return _swap_matmul_operands(a, b)


def _swap_matmul_operands(a: Value, b: Value) -> Array:
    product = core.matmul(_transpose_matrices(b), _transpose_matrices(a), transpose_a=False, transpose_b=False)
    return _transpose_matrices(product)


def _transpose_matrices(x: Value) -> Array:
    return lax.transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


@rewrite(*ELEMENTWISE)
def sink_reshape_through_elementwise(*operands: Value, **params: object) -> Replacement:
    """op(reshape(x), y) -> reshape(op(x, y')), which makes a bias or an activation adjacent to its matmul."""
    shape = get_result_type().shape
    reshaped = next((x for x in operands if x.op == "reshape" and x.shape == shape), None)
    if reshaped is None or not isinstance(reshaped.dtype, np.dtype):
        return None
    old_shape = reshaped.inputs[0].shape
    if len(old_shape) > max(len(shape), SAFE_RANK):
        return None
    plans = [plan for x in operands if (plan := _plan_inverse_reshape(x, old_shape, shape))]
    if len(plans) < len(operands):
        return None
    sources = [lax.reshape(broadcast_to(x, plan[0]), plan[1]) if x.ndim else x for x, plan in zip(operands, plans)]
    return lax.reshape(get_node().bind(*sources)[0], shape)


def _plan_inverse_reshape(x: Value, old: Shape, new: Shape) -> tuple[Shape, Shape] | None:
    """Return the shapes to broadcast and then reshape `x` to, to undo the reshape `old` -> `new`. None if costly."""
    if not x.ndim:
        return (), ()
    is_cheap = x.is_constant or 8 * estimate_element_count(x.shape) <= estimate_element_count(new)
    if (shape := get_operand_shape_before_reshape(x.shape, old, new)) is not None:
        is_merged = x.op == "reshape" and (x.inputs[0].shape == shape or len(old) < len(new))
        return (x.shape, shape) if is_cheap or is_merged else None
    # `x` varies along only some of the axes that the reshape split, so it is repeated along the others.
    expanded = list(x.shape)
    for _, new_axes in get_reshape_groups(old, new):
        if any(x.shape[axis] != 1 for axis in new_axes):
            expanded[new_axes[0] : new_axes[-1] + 1] = new[new_axes[0] : new_axes[-1] + 1]
    if not (is_cheap and is_static(expanded)) or math.prod(expanded) > min(1 << 10, estimate_element_count(new) // 8):
        return None
    shape = get_operand_shape_before_reshape(tuple(expanded), old, new)
    return None if shape is None else (tuple(expanded), shape)
