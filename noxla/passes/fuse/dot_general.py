"""Rewrites of `dot_general` that need its original axes: broadcast operands, and image resizing."""

import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from noxla_rules.context import get_node, get_result_type
from noxla_rules.ops import core
from noxla_rules.registry import RuleTable, lowering
from noxla_rules.utils.shapes import get_dims, get_reshape_groups, invert_permutation
from noxla_rules.value import Array, Replacement, Value, is_float32_or_64, is_static

rewrite = RuleTable()
resize_fusion = RuleTable()

# An einsum label for each axis. The parts of a split axis have the labels (label, axis).
type Labels = list[object]
type DotDimensions = tuple[tuple[Sequence[int], Sequence[int]], tuple[Sequence[int], Sequence[int]]]


def _get_einsum_labels(x: Value, y: Value, dimension_numbers: DotDimensions) -> tuple[list[Labels], Labels]:
    """Return the einsum labels of both operands, and those of the result."""
    (x_contracting, y_contracting), (x_batch, y_batch) = dimension_numbers
    left: Labels = list(range(x.ndim))
    paired = dict(zip([*y_contracting, *y_batch], [*x_contracting, *x_batch]))
    right: Labels = [paired.get(axis, x.ndim + axis) for axis in range(y.ndim)]
    non_contracting = [label for label in left + right if (label in left) != (label in right)]
    return [left, right], [*x_batch, *non_contracting]


def _emit_einsum(operands: Sequence[Array], labels: Sequence[Labels], result: Labels) -> Array:
    left, right = labels
    shared = [label for label in left if label in right]
    batch, contracting = ([label for label in shared if (label in result) == is_batch] for is_batch in (True, False))
    dimension_numbers = tuple(tuple(tuple(map(side.index, group)) for side in labels) for group in (contracting, batch))
    order = [*batch, *(label for label in left + right if label not in shared)]
    (product,) = get_node().bind(*operands, dimension_numbers=dimension_numbers)
    return lax.reshape(lax.transpose(product, list(map(order.index, result))), get_result_type().shape)


@rewrite("dot_general")
def fold_broadcast_into_dot(x: Value, y: Value, *, dimension_numbers: DotDimensions, **params: object) -> Replacement:
    """dot(broadcast(x), y) -> dot(x, y), in which the broadcast batch axis is a non-contracting axis of `y`.

    Grouped-query attention has this form: it repeats the keys for each head of a group.
    """
    labels, result = _get_einsum_labels(x, y, dimension_numbers)
    for side, (repeated, other) in enumerate(((x, y), (y, x))):
        repeated_labels, other_labels = labels[side], labels[1 - side]
        while repeated.op == "transpose":
            repeated_labels = [repeated_labels[axis] for axis in invert_permutation(repeated.params["permutation"])]
            repeated = repeated.inputs[0]
        broadcast = repeated.inputs[0] if repeated.op == "reshape" else repeated
        if broadcast.op != "broadcast_in_dim" or not broadcast.inputs[0].ndim:
            continue
        source = broadcast.inputs[0]
        for old_axes, new_axes in get_reshape_groups(broadcast.shape, repeated.shape):
            label, kept = repeated_labels[new_axes[0]], [axis for axis in old_axes if source.shape[axis] != 1]
            if len(new_axes) > 1 or label not in other_labels or label not in result or kept == old_axes:
                continue
            split_labels, index = [(label, axis) for axis in old_axes], other_labels.index(label)
            compact_shape = [source.shape[i] if i in old_axes else dim for i, dim in enumerate(broadcast.shape)]
            compact = lax.broadcast_in_dim(source, compact_shape, range(source.ndim))
            compact = lax.reshape(compact, _splice_items(repeated.shape, new_axes[0], get_dims(broadcast.shape, kept)))
            split = lax.reshape(other, _splice_items(other.shape, index, get_dims(broadcast.shape, old_axes)))
            repeated_labels = _splice_items(repeated_labels, new_axes[0], [(label, axis) for axis in kept])
            other_labels = _splice_items(other_labels, index, split_labels)
            order = slice(None, None, -1 if side else 1)
            result = _splice_items(result, result.index(label), split_labels)
            return _emit_einsum([compact, split][order], [repeated_labels, other_labels][order], result)
    return None


def _splice_items[T](items: Sequence[T], index: int, replacements: Sequence[T]) -> list[T]:
    return [*items[:index], *replacements, *items[index + 1 :]]


# Linear interpolation along one axis, with half-pixel centers.
resize_axis = core.define_op("resize_axis", lambda x, *, axis, size: tuple(_splice_items(x.shape, axis, [size])))


def _is_interpolation_matrix(matrix: np.ndarray) -> bool:
    """Return True if matrix[input, output] holds the weights of linear interpolation."""
    input_size, output_size = matrix.shape
    if input_size < 2 or np.count_nonzero(matrix[:, output_size // 2]) > 2:
        return False
    centers = np.clip((np.arange(output_size) + 0.5) * input_size / output_size - 0.5, 0, input_size - 1)
    weights = np.maximum(0, 1 - np.abs(centers - np.arange(input_size)[:, None]))
    # JAX computes the centers in float32, as the kernels do.
    return bool(np.abs(matrix - weights).max() <= min(2e-5, 2 * input_size * np.finfo(np.float32).eps))


@rewrite("dot_general", when=lambda x, y: x.dtype == y.dtype == np.float32)
def fuse_axis_resize(x: Value, y: Value, *, dimension_numbers: DotDimensions, **params: object) -> Replacement:
    """dot(image, interpolation_matrix) -> resize_axis(image). `jax.image.resize` emits one such dot for each axis."""
    labels, result = _get_einsum_labels(x, y, dimension_numbers)
    for (weights, image), (weight_labels, image_labels) in (((x, y), labels), ((y, x), labels[::-1])):
        contracting = [label for label in weight_labels if label in image_labels]
        if not (weights.is_constant and weights.ndim == 2 and image.ndim > 2 and is_float32_or_64(get_result_type())):
            continue
        if len(contracting) != 1 or contracting[0] in result or not is_static(weights.shape):
            continue
        output_axis = 1 - weight_labels.index(contracting[0])
        if _is_interpolation_matrix(np.moveaxis(weights.get_constant(), output_axis, 1)):
            axis = image_labels.index(contracting[0])
            resized = resize_axis(image, axis=axis, size=weights.shape[output_axis])
            resized_labels = _splice_items(image_labels, axis, [weight_labels[output_axis]])
            return lax.transpose(resized, list(map(resized_labels.index, result)))
    return None


@resize_fusion("resize_axis")
def merge_axis_resizes(x: Value, *, axis: int, size: int) -> Replacement:
    """resize_axis(resize_axis(x, i), i + 1) -> resize_bilinear(x). A reshape between the two moves after them."""
    if x.op == "reshape" and x.inputs[0].op == "resize_axis":
        source = x.inputs[0]
        for old_axes, new_axes in get_reshape_groups(source.shape, x.shape):
            if new_axes == [axis] and len(old_axes) == 1:
                return lax.reshape(resize_axis(source, axis=old_axes[0], size=size), get_result_type().shape)
    if x.op != "resize_axis" or abs(x.params["axis"] - axis) != 1:
        return None
    source, first, shape = x.inputs[0], min(axis, x.params["axis"]), get_result_type().shape
    image_shape = (math.prod(shape[:first]), *source.shape[first : first + 2], math.prod(shape[first + 2 :]))
    return lax.reshape(core.resize_bilinear(lax.reshape(source, image_shape), size=shape[first : first + 2]), shape)


@lowering("resize_axis")
def lower_resize_axis(x: Value, *, axis: int, size: int) -> Array:
    """resize_axis(x) -> reshape(resize_bilinear(reshape(x))), on images of one row."""
    images = lax.reshape(x, (math.prod(x.shape[:axis]), 1, x.shape[axis], math.prod(x.shape[axis + 1 :])))
    return lax.reshape(core.resize_bilinear(images, size=(1, size)), get_result_type().shape)
