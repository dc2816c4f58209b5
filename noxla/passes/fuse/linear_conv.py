"""Fuses the ops around a `linear` or `conv2d` into its weights, bias, padding and activation.

`layer` in the docstrings stands for either op.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from jax import lax

from noxla.analysis.cancellation import (
    is_exact_layer,
    is_inexact_mean,
    is_normalized,
    is_power_of_two,
    is_reciprocal_deviation,
)
from noxla.ir.builder import get_builder, has_multiple_uses
from noxla.passes.simplify.algebra import is_safe_scale, permute_operands
from noxla_rules.context import get_node, get_rule_context, get_target
from noxla_rules.ops import core
from noxla_rules.registry import RuleTable
from noxla_rules.utils.windows import Window, make_windows
from noxla_rules.value import (
    Array,
    Replacement,
    Value,
    estimate_element_count,
    get_scalar_constant,
    is_float32_or_64,
    is_static,
)

rewrite = RuleTable()
# These run after fusion has reached a fixed point.
splitting = RuleTable()

# The kernels start each sum from the bias, so a bias larger than this would round every term to its own precision.
_MAX_FOLDED_SHIFT = 2.0**6


def _is_fusible_layer(x: Value) -> bool:
    """Return True if `x` is a `linear` or `conv2d` into which its only user can still be fused."""
    return x.op in ("linear", "conv2d") and x.params["activation"] is None and not has_multiple_uses(x)


def _is_single_use_constant(weights: Value) -> bool:
    """Return True if `weights` can be modified without the file storing them twice."""
    is_preserved = weights.ndim == 2 and get_rule_context().preserve_weights
    return weights.op == "constant" and not is_preserved and get_builder().count_weight_uses(weights) <= 1


def _get_channel_vector(constant: Value, x: Value) -> np.ndarray | None:
    """Return a finite `constant` that varies only along the last axis of `x` as a vector of that length, or None."""
    if constant.op != "constant" or constant.ndim > x.ndim or not is_static(x.shape[-1:]) or not x.ndim:
        return None
    if constant.size != 1 and not constant.size == constant.shape[-1] == x.shape[-1]:
        return None
    vector = np.broadcast_to(constant.get_constant().reshape(-1), x.shape[-1:])
    return vector if np.isfinite(vector).all() else None


@rewrite("add")
def fuse_bias_add(x: Value, constant: Value) -> Replacement:
    """layer(x, weights, bias) + shift -> layer(x, weights, bias + shift)."""
    if not _is_fusible_layer(x) or (shift := _get_channel_vector(constant, x)) is None or not x.inputs[2].is_constant:
        return None
    data, weights, bias = x.inputs
    # A difference of large inputs is exact, but would absorb a bias that is added before it.
    if is_exact_layer(weights) or not _is_small_shift(bias.get_constant()) or not _is_small_shift(shift):
        return None
    return x.node.bind(data, weights, bias.get_constant() + shift)


def _is_small_shift(shift: np.ndarray) -> bool:
    return bool(np.abs(shift).max() <= _MAX_FOLDED_SHIFT)


def _can_scale(weights: Value, scale: np.ndarray) -> bool:
    """Return False if rounding `weights * scale` would make an exact cancellation inexact."""
    if not (_is_single_use_constant(weights) and is_safe_scale(scale[scale != 0])):
        return False
    return is_power_of_two(scale) or not is_exact_layer(weights) or bool((weights.get_constant() >= 0).all())


@rewrite("mul")
def fuse_output_scale(x: Value, constant: Value, *, out_dtype: object = None) -> Replacement:
    """layer(x, weights, bias) * scale -> layer(x, weights * scale, bias * scale)."""
    if not _is_fusible_layer(x) or (scale := _get_channel_vector(constant, x)) is None:
        return None
    data, weights, bias = x.inputs
    if not (bias.is_constant and _can_scale(weights, scale)):
        return None
    return x.node.bind(data, weights.get_constant() * scale, bias.get_constant() * scale)


def _can_fuse_activation(kind: str) -> bool:
    """Return True for a clamp, unless the target's clamps drop NaN, which cannot be restored after fusion."""
    return kind in ("Relu", "Relu6") and not get_target().quirks.clamps_drop_nan


@rewrite("activation")
def fuse_activation(x: Value, *, kind: str) -> Replacement:
    """relu(layer(x)) -> layer(x, activation=relu)."""
    return x.node.bind(*x.inputs, activation=kind) if _can_fuse_activation(kind) and _is_fusible_layer(x) else None


@rewrite("activation")
def move_relu_before_max_pool(x: Value, *, kind: str) -> Replacement:
    """relu(max_pool(layer(x))) -> max_pool(relu(layer(x))). The relu is then fused, and the NaN guard is cheaper."""
    is_pooled_layer = x.op == "max_pool2d" and _is_fusible_layer(x.inputs[0])
    if not is_pooled_layer or has_multiple_uses(x) or not _can_fuse_activation(kind):
        return None
    windows = make_windows(x.params["window"], x.params["strides"], x.params["padding"])
    if not all(map(Window.always_overlaps_input, windows, x.inputs[0].shape[1:])):
        return None
    return x.node.bind(core.activation(x.inputs[0], kind=kind))


def _get_spatial_padding(x: Value) -> list[tuple[int, int]] | None:
    """Return (low, high) for both spatial axes if `x` is a pad that only adds rows and columns, or None."""
    if x.op != "pad" or not is_static(config := [tuple(amounts) for amounts in x.params["padding_config"]]):
        return None
    is_border = config[0] == config[3] == (0, 0, 0) and all(min(row) == row[2] == 0 for row in config)
    return [row[:2] for row in config[1:3]] if is_border else None


@rewrite("conv2d", "max_pool2d")
def fuse_padding(x: Value, *weights: Value, padding: core.Padding, **params: object) -> Replacement:
    """op(pad(x)) -> op(x, padding=...). Keras and ported PyTorch models pad explicitly."""
    if (amounts := _get_spatial_padding(x)) is None or not is_static(padding):
        return None
    source, fill = x.inputs[0], get_scalar_constant(x.inputs[1])
    total = tuple((a + low, b + high) for (a, b), (low, high) in zip(padding, amounts))
    if weights:
        is_neutral = fill == 0
    else:
        relu_kinds = {source.params.get("activation"), source.params.get("kind")} & {"Relu", "Relu6"}
        overlaps_input = all(max(pair) < size for pair, size in zip(total, get_node().params["window"]))
        is_neutral = fill == -np.inf or (fill == 0 and bool(relu_kinds) and overlaps_input)
    return get_node().bind(source, *weights, padding=total) if is_neutral else None


@rewrite("conv2d")
def fuse_sequence_padding(x: Value, *weights: Value, padding: core.Padding, **params: object) -> Replacement:
    """conv2d(reshape(pad(x))) -> conv2d(reshape(x), padding=...), as in a causal 1D convolution."""
    if x.op != "reshape" or (padded := x.inputs[0]).op != "pad" or padded.shape != (x.shape[0], *x.shape[2:]):
        return None
    (source, fill), (batch, *others) = padded.inputs, padded.params["padding_config"]
    image = lax.pad(lax.expand_dims(source, [1]), fill, [batch, (0, 0, 0), *others])
    return fuse_padding(image, *weights, padding=padding)


@rewrite("mul", when=is_float32_or_64)
def sink_norm_scale(x: Value, y: Value, *, out_dtype: object = None) -> Replacement:
    """x * (rsqrt(variance) * scale) -> (x * rsqrt(variance)) * scale, if the parenthesized product is full-size."""
    for data, factor in permute_operands(x, y):
        if factor.op == "mul" and not has_multiple_uses(factor) and factor.shape == data.shape:
            statistic, scale = factor.inputs
            is_outer_product = estimate_element_count(statistic.shape) < estimate_element_count(factor.shape)
            if scale.op == "constant" and is_outer_product and is_reciprocal_deviation(statistic):
                return lax.mul(lax.mul(data, statistic), scale)
    return None


@rewrite("add", when=is_float32_or_64)
def fold_mean_into_bias(x: Value, shift: Value) -> Replacement:
    """(x - mean) * scale + shift -> x * scale + (shift - mean * scale), where the statistics are small.

    The new rounding error is that of `mean * scale`. Where the mean may be exact, as for a constant image, that
    error would replace an exact 0 and absorb the shift.
    """
    if x.op != "mul" or has_multiple_uses(x) or x.inputs[0].op != "sub" or has_multiple_uses(x.inputs[0]):
        return None
    (data, mean), scale = x.inputs[0].inputs, x.inputs[1]
    shift_shape = lax.broadcast_shapes(mean.shape, scale.shape, shift.shape)
    is_small = 8 * estimate_element_count(shift_shape) <= estimate_element_count(data.shape)
    if not (is_small and is_reciprocal_deviation(scale) and is_inexact_mean(mean, data)):
        return None
    return lax.add(lax.mul(data, scale), lax.sub(shift, lax.mul(mean, scale)))


@rewrite("mul", when=is_float32_or_64)
def fuse_mean(x: Value, factor: Value, *, out_dtype: object = None) -> Replacement:
    """reduce_sum(x) * (1 / count) -> mean(x)."""
    if x.op != "reduce_sum" or has_multiple_uses(x) or factor.ndim or (value := get_scalar_constant(factor)) is None:
        return None
    source, axes = x.inputs[0], tuple(sorted(x.params["axes"]))
    count = math.prod(source.shape[axis] for axis in axes)
    if not is_static(count) or value != x.dtype.type(1) / x.dtype.type(count):
        return None
    return lax.reshape(core.mean(source, axes=axes), x.shape)


@rewrite("linear")
def fuse_input_affine(x: Value, weights: Value, bias: Value, *, activation: str | None) -> Replacement:
    """linear(x * scale + shift, w, b) -> linear(x, scale * w, b + shift @ w), for the shift of a norm only."""
    if x.op not in ("add", "mul") or not get_builder().is_used_only_by(x, "linear") or x.inputs[0].shape != x.shape:
        return None
    source, vector = x.inputs[0], _get_channel_vector(x.inputs[1], x)
    if vector is None or not (weights.op == bias.op == "constant"):
        return None
    if x.op == "add" and is_normalized(source) and _is_small_shift(vector) and not is_exact_layer(weights):
        return get_node().bind(source, weights, bias.get_constant() + vector @ weights.get_constant())
    if x.op == "mul" and _can_scale(weights, vector):
        return get_node().bind(source, weights.get_constant() * vector[:, None], bias)
    return None


def _has_repeated_rows(x: Value) -> bool:
    """Return True if `x` repeats the rows of a much shorter array."""
    if x.op == "take" and x.params["axis"] < x.inputs[0].ndim - 1:
        return 2 * estimate_element_count(x.inputs[0].shape) <= estimate_element_count(x.shape)
    return x.op == "broadcast_in_dim" and x.inputs[0].shape[-1:] == x.shape[-1:]


def sum_partial_results[T](
    emit_part: Callable[[T, Array], Array], parts: Iterable[T], bias: Value, activation: str | None
) -> Array:
    """Return activation(sum of emit_part(part, part_bias)), where `part_bias` is `bias` once and then zeros."""
    zeros = np.zeros(bias.shape, bias.dtype)
    total = functools.reduce(lax.add, (emit_part(part, zeros if i else bias) for i, part in enumerate(parts)))
    return core.activation(total, kind=activation) if activation else total


def _split_weights(weights: Value, parts: Sequence[Value]) -> Iterable[tuple[Value, np.ndarray]]:
    """Pair each of `parts` with the block of `weights` that multiplies its channels."""
    offsets = list(itertools.accumulate(part.shape[-1] for part in parts))[:-1]
    return zip(parts, np.split(weights.get_constant(), offsets, -2))


@splitting("linear")
def move_linear_before_gather(x: Value, weights: Value, bias: Value, *, activation: str | None) -> Replacement:
    """linear(concatenate(take(a), take(b))) -> take(linear(a)) + take(linear(b)), as in graph networks."""
    is_concatenated = x.op == "concatenate" and x.params["dimension"] == x.ndim - 1
    parts = x.inputs if is_concatenated else (x,)
    can_split = _is_single_use_constant(weights) if is_concatenated else x.op == "take" and weights.op == "constant"
    if not (can_split and any(map(_has_repeated_rows, parts))):
        return None

    def multiply(operands: tuple[Value, np.ndarray], part_bias: Array) -> Array:
        part, block = operands
        source, *indices = part.inputs if _has_repeated_rows(part) and part.op == "take" else (part,)
        product = core.linear(source, block, part_bias, activation=None)
        return part.node.bind(product, *indices)[0] if indices else product

    return sum_partial_results(multiply, _split_weights(weights, parts), bias, activation)


@splitting("conv2d")
def split_conv_of_concat(
    x: Value, kernel: Value, bias: Value, *, activation: str | None, **params: object
) -> Replacement:
    """conv(concatenate(a, b)) -> conv(a) + conv(b), as after a skip connection. It avoids copying short rows."""
    is_concatenated = x.op == "concatenate" and x.params["dimension"] == 3
    if not is_concatenated or has_multiple_uses(x) or not _is_single_use_constant(kernel):
        return None
    if kernel.shape[2] != x.shape[3] or min(part.shape[3] for part in x.inputs) < max(kernel.shape[3], 16):
        return None

    def convolve(operands: tuple[Value, np.ndarray], part_bias: Array) -> Array:
        return core.conv2d(*operands, part_bias, activation=None, **params)

    return sum_partial_results(convolve, _split_weights(kernel, x.inputs), bias, activation)
