"""One case for each rewrite: the rewrite, a function that triggers it, that function's inputs, and the expected graph.

The expected graph is the one after the first pass in which the rewrite fires, in the notation of `format_ops`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla.passes import exactness
from noxla.passes.fuse import activations, dot_general, horizontal, linear_conv, split_depthwise
from noxla.passes.loops import hoist
from noxla.passes.simplify import (
    algebra,
    data_movement,
    empty_tensors,
    fold_reshapes,
    kv_cache,
    reductions,
    sink_transposes,
    slice_pushdown,
)
from noxla.targets.tfjs import fold_unit_dims
from noxla.targets.tflite import small_tensors
from noxla_rules.primitives.random.threefry import fold_constant_threefry
from support import sample_normal


class Case(NamedTuple):
    rewrite: Callable
    function: Callable
    inputs: list[np.ndarray]
    expected: str
    target: str = "tflite"


def make_inputs(*shapes, dtype=np.float32):
    return [np.zeros(shape, dtype) for shape in shapes]


X, XY, CUBE = make_inputs((4, 8)), make_inputs((4, 8), (4, 8)), make_inputs((2, 3, 4))
MASKS, BYTES = make_inputs((4, 8), (4, 8), dtype=bool), make_inputs((4, 8), dtype=np.uint8)
IMAGE, STEPS, POINTS = make_inputs((1, 8, 8, 16)), make_inputs((200, 8)), make_inputs((32, 3))
CACHE = [*make_inputs((4, 64, 8), (1, 1, 8)), np.int32(0)]
WEIGHTS, VECTOR = sample_normal(8, 8), sample_normal(8)


def convolve(x, window=(3, 3), padding="SAME", groups=1):
    kernel, layout = sample_normal(*window, x.shape[3] // groups, 16), ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), padding, None, None, layout, groups)


def pad_and_convolve(x):
    return convolve(jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), padding="VALID")


def convolve_causally(x):
    padded = jnp.pad(x, [(0, 0), (2, 0), (0, 0)])
    return lax.conv_general_dilated(padded, sample_normal(3, 4, 4), (1,), "VALID", None, None, ("NWC", "WIO", "NWC"))


def max_pool(x):
    return lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def normalize(x):
    variance = jnp.square(x).mean((1, 2), keepdims=True)
    return (x - x.mean((1, 2), keepdims=True)) * lax.rsqrt(variance) + 0.5


def update_cache(cache, row, position, *, layer):
    return lax.dynamic_update_slice_p.bind(cache, row, np.int32(layer), position, np.int32(0))


def update_two_layers(cache, row, position):
    return update_cache(update_cache(cache, row, position, layer=1), -row, position, layer=2)


def scan_rows(step):
    """Return a function that scans `step(carry, row)` over its input, starting from the first row."""
    return lambda xs: lax.scan(step, xs[0], xs)


def count_steps(xs):
    return lax.scan(lambda c, x: ((c[0] + 1, jnp.tanh(c[1] + x * c[0])), None), (0, xs[0]), xs)[0][1]


def scan_layers(x):
    return lax.scan(lambda y, weights: (y @ weights, None), x, sample_normal(2, 8, 8))[0]


def scan_masks(first, second):
    return lax.scan(lambda c, x: ((x[0] & c) & x[1], None), first[0], (first, second))[0]


def iterate_until_large(x, y):
    return lax.while_loop(lambda c: c < 9, lambda c: c + abs(y), x)


def add_folded_key(x):
    return x + jax.random.key_data(jax.random.fold_in(jax.random.key(0), 3))[0]


def take_unrolled(x):
    """The indices become constant only when the scan is unrolled."""
    return lax.scan(lambda c, i: (c + x[i + np.arange(2)], None), x[:2], np.arange(1, 2))[0]


# fmt: off
CASES = [
    Case(fold_constant_threefry, add_folded_key, X, "add"),
    Case(algebra.move_constant_to_rhs, lambda x: 2 * (3 * x), X, "mul"),
    Case(algebra.remove_zero_identity, lambda x: jnp.sin(x) + 0, X, "sin"),
    Case(algebra.remove_one_identity, lambda x: jnp.sin(x) * 1, X, "sin"),
    Case(algebra.fold_logical_constant, lambda x: (x > 0) & True, X, "lt"),
    Case(algebra.remove_double_negation, lambda x: lax.neg(-jnp.sin(x)), X, "sin"),
    Case(algebra.convert_sub_to_add, lambda x: x - 2, X, "add"),
    Case(algebra.convert_div_to_mul, lambda x: x / 3, X, "mul"),
    Case(algebra.simplify_mul, lambda x: x * x * 2 * 3, X, "square mul"),
    Case(algebra.simplify_square, lambda x, y: jnp.square(abs(x - y)), XY, "squared_difference"),
    Case(algebra.convert_pow_to_square, lambda x: x**2, X, "square"),
    Case(algebra.expand_squared_complex_abs, lambda x, y: jnp.square(abs(lax.complex(x, y))), XY,
         "complex real square imag square add"),
    Case(algebra.remove_redundant_min_max, lambda x: jnp.minimum(x.astype(np.int32), 255), BYTES,
         "convert_element_type"),
    Case(algebra.fold_comparison_by_range, lambda x: x.astype(np.int32) < 256, BYTES, "broadcast_in_dim"),
    Case(algebra.remove_bool_round_trip, lambda x: (x < 0).astype(np.int32) != 0, X, "lt"),
    Case(algebra.simplify_select, lambda x, y: jnp.where(~(x < 0), x, y), XY, "lt broadcast_select"),
    Case(algebra.move_reduction_before_monotonic_op, lambda x: jnp.tanh(x).max(1), X, "reduce_max[4] tanh"),

    Case(data_movement.merge_reshapes, lambda x: x.reshape(2, 16).reshape(32), X, "reshape[32]"),
    Case(data_movement.merge_broadcasts, lambda x: lax.broadcast(lax.broadcast(x, [8]), [4]), make_inputs(()),
         "broadcast_in_dim[4,8]"),
    Case(data_movement.sink_broadcast, lambda x: jnp.sin(jnp.broadcast_to(x, (4, 8))), make_inputs((4, 1)),
         "sin broadcast_in_dim[4,8]"),
    Case(data_movement.simplify_slice, lambda x: x[1:][:, 2:], X, "slice[3,6]"),
    Case(data_movement.simplify_concatenation, lambda x: jnp.concatenate([x[:1], x[1:3]]), X, "slice[3,8]"),
    Case(data_movement.remove_zero_width_pad, lambda x: lax.pad(jnp.sin(x), 0.0, [(0, 0, 0)] * 2), X, "sin"),
    Case(data_movement.merge_reversals, lambda x: jnp.flip(jnp.flip(x, 0), 1), X, "rev"),
    Case(data_movement.convert_take_to_slice, take_unrolled, X, "slice[2,8] slice add"),
    Case(empty_tensors.fold_empty_tensors, lambda x, y: jnp.concatenate([jnp.sin(x), y[:0]]), XY, "sin"),
    Case(slice_pushdown.push_down_slices, lambda x: jnp.tanh(x @ WEIGHTS)[:1], X, "slice[1,8] linear tanh"),
    Case(kv_cache.commute_slice_with_update, lambda *args: update_cache(*args, layer=1)[1:2], CACHE,
         "slice[1,64,8] dynamic_update_slice"),
    Case(kv_cache.merge_adjacent_updates, update_two_layers, CACHE,
         "neg[1,1,8] concatenate[2,1,8] dynamic_update_slice[4,64,8]"),
    Case(reductions.move_small_reduction_axis_first, lambda x: abs(x[:, None] - x[None]).sum(2), POINTS,
         "reshape[32,1,3] transpose[3,32,1] reshape[1,32,3] transpose[3,1,32] sub[3,32,32] abs reduce_sum[32,32]"),
    Case(reductions.simplify_reduction, lambda x: x.prod(1), make_inputs((4, 2)), "slice[4,1] slice mul reshape[4]"),

    Case(sink_transposes.merge_transposes, lambda x: x.swapaxes(0, 1).swapaxes(1, 2), CUBE, "transpose[3,4,2]"),
    Case(sink_transposes.sink_transpose_through_broadcast, lambda x: x.T.repeat(2, 0), X,
         "reshape[4,8,1] broadcast_in_dim[4,8,2] reshape[4,16] transpose[16,4]"),
    Case(sink_transposes.sink_transpose_through_reshape, lambda x: x.transpose(2, 0, 1).reshape(4, 6), CUBE,
         "reshape[6,4] transpose[4,6]"),
    Case(sink_transposes.sink_transpose_through_elementwise, lambda x, y: x.T + y.T, XY, "add transpose[8,4]"),
    Case(sink_transposes.sink_transpose_through_concatenate, lambda x, y: jnp.concatenate([x.T, y.T]), XY,
         "concatenate[4,16] transpose[16,4]"),
    Case(sink_transposes.sink_transpose_through_axis_op, lambda x: jnp.flip(x.T, 0), X, "rev transpose[8,4]"),
    Case(sink_transposes.sink_transpose_through_reduction, lambda x: x.T.sum(0), X, "reduce_sum[4]"),
    Case(sink_transposes.sink_view_through_rowwise_op, lambda x: jax.nn.softmax(x.swapaxes(0, 1)), CUBE,
         "softmax transpose[3,2,4]"),
    Case(sink_transposes.fold_transpose_into_matmul, lambda x: jnp.einsum("qhd,khd->hqk", x, jnp.sin(x)), CUBE,
         "transpose[3,2,4] sin[2,3,4] transpose[3,2,4] matmul[3,2,2]"),
    Case(sink_transposes.move_smaller_operand_to_rhs, jnp.matmul, make_inputs((4, 64), (64, 256)),
         "transpose[256,64] transpose[64,4] matmul[256,4] transpose[4,256]", "tfjs"),
    Case(sink_transposes.sink_reshape_through_elementwise, lambda x: jnp.sin(x.reshape(32)), X, "sin reshape[32]"),

    Case(activations.fuse_relu, lambda x: jnp.maximum(x, 0), X, "activation:Relu"),
    Case(activations.fuse_relu6, lambda x: jnp.minimum(jnp.maximum(x, 0), 6), X, "activation:Relu6"),
    Case(activations.fuse_gated_activation, jax.nn.gelu, X, "activation:GeluTanh"),
    Case(activations.fuse_piecewise_activation, jax.nn.leaky_relu, X, "leaky_relu"),
    Case(activations.fuse_softmax, jax.nn.softmax, X, "softmax"),
    Case(dot_general.fold_broadcast_into_dot, lambda q, k: q @ k.repeat(2, 0), make_inputs((4, 3, 8), (2, 8, 5)),
         "reshape[2,2,3,8] dot_general[2,2,3,5] reshape[4,3,5]"),
    Case(dot_general.fuse_axis_resize, lambda x: jax.image.resize(x, (2, 6, 4), "linear"), CUBE,
         "resize_axis[2,6,4] transpose[6,2,4] transpose[2,6,4]"),
    Case(dot_general.merge_axis_resizes, lambda x: jax.image.resize(x, (1, 16, 16, 16), "linear"), IMAGE,
         "resize_bilinear[1,16,16,16]"),
    Case(dot_general.lower_resize_axis, lambda x: jax.image.resize(x, (2, 6, 4), "linear"), CUBE,
         "Reshape[2,1,3,4] ResizeBilinear[2,1,6,4] Reshape[2,6,4]"),
    Case(horizontal.fuse_horizontally, lambda x: [jnp.sin(x @ WEIGHTS), jnp.sin(x @ (WEIGHTS + 1))], X,
         "linear[4,16] sin slice[4,8] slice"),
    Case(split_depthwise.split_depthwise_conv, lambda x: convolve(x, (1, 7), "VALID", groups=16), IMAGE,
         "pad[1,8,5,16] conv2d[1,8,2,16] pad[1,8,5,16] conv2d[1,8,2,16] add"),

    Case(linear_conv.fuse_bias_add, lambda x: x @ WEIGHTS + VECTOR, X, "linear"),
    Case(linear_conv.fuse_output_scale, lambda x: x @ WEIGHTS * VECTOR, X, "linear"),
    Case(linear_conv.fuse_activation, lambda x: jax.nn.relu(x @ WEIGHTS), X, "linear:Relu"),
    Case(linear_conv.move_relu_before_max_pool, lambda x: jax.nn.relu(max_pool(convolve(x))), IMAGE,
         "conv2d:Relu max_pool2d[1,4,4,16]"),
    Case(linear_conv.fuse_padding, pad_and_convolve, IMAGE, "conv2d"),
    Case(linear_conv.fuse_sequence_padding, convolve_causally, CUBE, "reshape[2,1,3,4] conv2d reshape[2,3,4]"),
    Case(linear_conv.sink_norm_scale, lambda x, y: (x * (lax.rsqrt(y) * VECTOR)) @ WEIGHTS, make_inputs((4, 8), (4, 1)),
         "rsqrt[4,1] mul[4,8] linear"),
    Case(linear_conv.fold_mean_into_bias, lambda x: normalize(convolve(x)), IMAGE,
         "conv2d square mean[1,1,1,16] rsqrt mul[1,8,8,16] mean[1,1,1,16] mul sub add[1,8,8,16]"),
    Case(linear_conv.fuse_mean, lambda x: x.mean(1, keepdims=True), X, "mean[4,1]"),
    Case(linear_conv.fuse_input_affine, lambda x: (x * VECTOR) @ WEIGHTS, X, "linear"),
    Case(linear_conv.move_linear_before_gather, lambda x: x[np.arange(16) * 7 % 11 % 4] @ WEIGHTS, X,
         "linear take[16,8]"),
    Case(linear_conv.split_conv_of_concat, lambda x: convolve(jnp.concatenate([x, jnp.sin(x)], 3)), IMAGE,
         "conv2d sin conv2d add"),

    Case(hoist.unroll_scan, lambda x: lax.scan(lambda y, _: (jnp.sin(y), None), x, length=3)[0], X, "sin sin sin"),
    Case(hoist.convert_matmul_to_linear, scan_layers, X, "linear linear"),
    Case(hoist.eliminate_induction_variables, count_steps, STEPS,
         "slice[1,8] reshape[8] graph_scan{convert_element_type[] mul[8] add tanh}"),
    Case(hoist.reassociate_loop_invariants, scan_masks, make_inputs((200, 8), (200, 8), dtype=bool),
         "slice[1,8] reshape[8] and[200,8] graph_scan[8]{and}"),
    Case(hoist.hoist_from_scan, scan_rows(lambda c, x: (jnp.tanh(c + x @ WEIGHTS), None)), STEPS,
         "slice[1,8] reshape[8] linear[200,8] graph_scan[8]{add tanh}"),
    Case(hoist.sink_scan_epilogue, scan_rows(lambda c, x: (c + x, c @ WEIGHTS)), STEPS,
         "slice[1,8] reshape[8] graph_scan{add} linear[200,8]"),
    Case(hoist.remove_dead_loop_results, lambda xs: scan_rows(lambda c, x: (c + x, jnp.sin(c)))(xs)[0], STEPS,
         "slice[1,8] reshape[8] graph_scan{add}"),
    Case(hoist.hoist_from_while, iterate_until_large, make_inputs((), ()), "abs graph_while{lt}{add}"),
    Case(exactness.preserve_exact_results, lambda x: jnp.floor(x.sum(1) / 8), X,
         "reduce_sum[4] fusion_barrier mul floor"),

    Case(fold_reshapes.merge_reshapes, lambda x: jax.image.resize(x, (2, 6, 4), "linear").reshape(48), CUBE,
         "Reshape[2,1,3,4] ResizeBilinear[2,1,6,4] Reshape[48]"),
    Case(fold_reshapes.remove_scalar_reshape, lambda x, y: x + y.reshape(()), make_inputs((4, 8), (1,)), "AddV2"),
    Case(fold_reshapes.move_reshape_before_gather, lambda x: x[1].reshape(2, 4), X,
         "Reshape[4,2,4] GatherNd[2,4]", "tfjs"),
    Case(small_tensors.convert_logical_op_to_select, lambda x, y: ~x & y, MASKS, "SelectV2"),
    Case(small_tensors.convert_slice_to_gather, lambda x: x[1:3], MASKS[:1], "GatherV2[2,8]"),
    Case(fold_unit_dims.sink_reshape_through_elementwise, lambda x: jnp.tanh(x @ WEIGHTS) @ WEIGHTS, X,
         "Reshape[1,1,4,8] FusedConv2D Tanh FusedConv2D Reshape[4,8]", "tfjs"),
    Case(fold_unit_dims.sink_reshape_through_reduction, lambda x: (x @ WEIGHTS).mean(1, keepdims=True), X,
         "Reshape[1,1,4,8] FusedConv2D Mean[1,1,4,1] Reshape[4,1]", "tfjs"),
    Case(fold_unit_dims.sink_reshape_through_concat, lambda x, y: jnp.vstack([x @ WEIGHTS, y @ WEIGHTS]), XY,
         "Reshape[1,1,4,8] FusedConv2D Reshape FusedConv2D ConcatV2[1,1,8,8] Reshape[8,8]", "tfjs"),
    Case(fold_unit_dims.expand_gather_rank, lambda x: x[1], X, "GatherNd[1,1,1,8] Reshape[8]", "tfjs"),
    Case(fold_unit_dims.move_reshape_before_unary_op, lambda x: [x.reshape(32), abs(x).reshape(32)], X,
         "Reshape[32] Abs", "tfjs"),
    Case(fold_unit_dims.convert_and_not_to_less, lambda x, y: x & ~y, MASKS, "Less", "tfjs"),
]
# fmt: on
