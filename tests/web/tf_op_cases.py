"""Each TensorFlow op of the tfjs target, in each configuration that the target allows, with its expected result."""

import itertools
from dataclasses import dataclass

import jax
import numpy as np
from jax import lax

from noxla.targets.tfjs.target import TFJS
from support import sample_integers, sample_normal


@dataclass
class Constant:
    """An operand that is a constant of the model. The others are its inputs."""

    array: np.ndarray


@dataclass
class Case:
    results: list
    operands: tuple
    attrs: dict


def create_case(result, *operands, **attrs):
    return Case(list(map(np.asarray, result if isinstance(result, tuple) else [result])), operands, attrs)


def create_int_constant(*values):
    return Constant(np.array(values, np.int32))


def create_scalar_constant(value, dtype=np.int32):
    return Constant(np.array(value, dtype))


def sample_array(dtype, *shape, seed=0):
    if dtype == np.float32:
        return sample_normal(*shape, seed=seed) * 3
    return (
        sample_integers(-4, 5, *shape, seed=seed)
        if dtype == np.int32
        else sample_integers(0, 2, *shape, seed=seed, dtype=bool)
    )


def get_dtypes(op):
    return sorted(TFJS.ops[op].dtypes, key=str)


def sample_operands(op):
    """Return a matrix and an array of maximum rank per dtype. Multiples of 4 select vectorized GPU kernels."""
    max_rank_shape = (2, 3, 2, 3, 2, 5)[-TFJS.get_max_rank(op) :]
    return [sample_array(dtype, *shape) for dtype in get_dtypes(op) for shape in ((3, 8), max_rank_shape)]


def make_unary_cases(function, domain=lambda x: x):
    return lambda op: [create_case(function(x), x) for x in map(domain, sample_operands(op))]


def make_binary_cases(function, left=lambda x: x, right=lambda y: y):
    def generate_cases(op):
        for x in sample_operands(op):
            for shape in [x.shape] if x.ndim == 2 else [(), (3, 1, 1, 5)[-x.ndim :][1:]]:
                a, b = left(x[..., :1, :1, :] if len(shape) > 2 else x), right(sample_array(x.dtype, *shape, seed=1))
                yield create_case(function(a, b), a, b)

    return generate_cases


def make_reduction_cases(function):
    def generate_cases(op):
        for x in sample_operands(op):
            for axes in [(0,), (0, 1)] if x.ndim == 2 else [(1,), (x.ndim - 1,), (0, 2)]:
                yield create_case(
                    function(x, axes, keepdims=True).astype(x.dtype), x, create_int_constant(*axes), keep_dims=True
                )

    return generate_cases


def make_cases(create):
    return lambda op: map(create, sample_operands(op))


def generate_cast_cases(op):
    for old, new in itertools.permutations(get_dtypes(op), 2):
        if new != np.bool_:  # the rules compare with zero
            yield create_case((x := sample_array(old, 3, 4, 5)).astype(new), x, DstT=new)


def generate_transpose_cases(op):
    for x in [*sample_operands(op), *(sample_array(dtype, 2, 3, 4) for dtype in get_dtypes(op))]:
        order = np.roll(range(x.ndim), 1)
        yield create_case(x.transpose(order), x, create_int_constant(*order))


def generate_cumsum_cases(op):
    for x, (axis, exclusive, reverse) in itertools.product(sample_operands(op), [(0, False, True), (-1, True, False)]):
        total = np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)
        result = (total - x * exclusive).astype(x.dtype)
        yield create_case(result, x, create_scalar_constant(axis % x.ndim), exclusive=exclusive, reverse=reverse)


def generate_select_cases(op):
    for x in sample_operands(op):
        shapes = [(x.shape, x.shape)] if x.ndim == 2 else [(x.shape[-1:], ()), ((), x.shape)]
        for mask, other in (
            (sample_array(bool, *first, seed=1), sample_array(x.dtype, *second, seed=2)) for first, second in shapes
        ):
            yield create_case(np.where(mask, x, other), mask, x, other)


def create_pad_case(x, *fill):
    paddings = np.array([(axis % 2, axis) for axis in range(x.ndim)], np.int32)
    return create_case(
        np.pad(x, paddings, constant_values=fill or 0),
        x,
        Constant(paddings),
        *(create_scalar_constant(y, x.dtype) for y in fill),
    )


def generate_concat_cases(op):
    for x in sample_operands(op):
        parts = [sample_array(x.dtype, *x.shape, seed=seed) for seed in range(20 if x.ndim == 2 else 2)]
        yield create_case(np.concatenate(parts, 1), *parts, create_scalar_constant(1))


def generate_gather_cases(op):
    for x in sample_operands(op):
        yield create_case(x[[1, 0, 1]], x, np.array([[1], [0], [1]], np.int32))
        yield create_case(x[(1,) * x.ndim], x, create_int_constant(*[1] * x.ndim))
        if x.ndim == 2:
            yield create_case(x[None, None, 2:3], x, Constant(np.full((1, 1, 1, 1), 2, np.int32)))


def create_scatter_case(x):
    rows, result = np.array([2, 0, 2], np.int32)[: len(x)], np.zeros((4, *x.shape[1:]), x.dtype)
    np.add.at(result, rows, x)
    return create_case(result, rows[:, None], x, create_int_constant(*result.shape))


def create_scatter_update_case(x):
    new, result = sample_array(x.dtype, 2, *x.shape[1:], seed=1), x.copy()
    result[[1, 0]] = new
    return create_case(result, x, np.array([[1], [0]], np.int32), new)


def generate_batch_matmul_cases(op):
    for batch, adj_x, adj_y in [((), False, False), ((3,), False, True), ((2, 3), True, False)]:
        x, y = sample_normal(*batch, 4, 7), sample_normal(*batch, 7, 8, seed=1)
        yield create_case(x @ y, x.mT if adj_x else x, y.mT if adj_y else y, adj_x=adj_x, adj_y=adj_y)


ACTIVATIONS = {None: lambda x: x, "Relu": lambda x: x.clip(0), "Relu6": lambda x: x.clip(0, 6)}


def generate_fused_matmul_cases(op):
    for (name, activation), (depth, width) in zip(ACTIVATIONS.items(), [(7, 5), (8, 12), (33, 1)]):
        x, weights, bias = (
            sample_normal(6, depth) * 3,
            sample_normal(depth, width, seed=1),
            sample_normal(width, seed=2),
        )
        yield create_case(activation(x @ weights + bias), x, Constant(weights), Constant(bias), activation=name)
    yield create_case(x @ weights + bias, x, weights, bias, activation=None)
    yield create_case(x @ weights, x, Constant(weights), Constant(0 * bias), activation=None)


def convolve(x, kernel, stride, padding, dilation=1, groups=1):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, (dilation,) * 2, layout, groups)


def generate_conv_cases(op):
    configs = [(3, 1, 1, "SAME", 4), (3, 2, 1, "SAME", 3), (1, 1, 1, "VALID", 8), (3, 1, 2, "SAME", 4)]
    configs += [(2, 2, 1, [(1, 0), (0, 2)], 4), (3, 1, 1, [(0, 2), (2, 1)], 4), (1, 1, 1, [(1, 0), (0, 1)], 4)]
    epilogues = [*zip(itertools.cycle(ACTIVATIONS), [1] * len(configs)), *[(None, 0)] * len(configs)]
    for (size, stride, dilation, padding, depth), (name, bias_scale) in zip(configs * 2, epilogues):
        groups, width = (depth, 1 + (depth == 3)) if "Depthwise" in op else (1, depth + 4)
        x, kernel = sample_normal(2, 8, 7, depth), sample_normal(size, size, depth, width, seed=1)
        bias = sample_normal(groups * width) * bias_scale
        y = convolve(x, kernel.reshape(size, size, depth // groups, -1), stride, padding, dilation, groups)
        is_named = isinstance(padding, str)
        yield create_case(
            ACTIVATIONS[name](y + bias),
            *(x, Constant(kernel), Constant(bias)),
            strides=(1, stride, stride, 1),
            dilations=(1, dilation, dilation, 1),
            padding=padding if is_named else "EXPLICIT",
            explicit_paddings=() if is_named else (0, 0, *padding[0], *padding[1], 0, 0),
            activation=name,
        )


def generate_pool_cases(op):
    x = sample_normal(2, 7, 8, 3) - 1
    for size, stride, padding in [(3, 2, "SAME"), (2, 2, "VALID"), (1, 2, "VALID")]:
        window = (1, size, size, 1), (1, stride, stride, 1), padding
        total, count = (lax.reduce_window(y, 0.0, lax.add, *window) for y in (x, np.ones_like(x)))
        result = lax.reduce_window(x, -np.inf, lax.max, *window) if op == "MaxPool" else total / count
        yield create_case(result, x, ksize=window[0], strides=window[1], padding=padding)


def generate_resize_cases(op):
    x = sample_normal(2, 5, 4, 3)
    for size in [(10, 8), (7, 3)]:
        result = jax.image.resize(x, (2, *size, 3), "linear", antialias=False)
        yield create_case(result, x, create_int_constant(*size), align_corners=False, half_pixel_centers=True)


def generate_division_cases(op):
    yield from make_binary_cases(
        np.floor_divide if op == "FloorDiv" else np.mod, right=lambda y: np.where(y == 0, 3, y)
    )(op)
    x, y = sample_integers(-(1 << 22), 1 << 22, 4000), sample_integers(1, 300, 4000, seed=1)
    yield create_case(x // y if op == "FloorDiv" else x % y, x, y)


def make_positive(x):
    return np.abs(x) + np.float32(0.1)


CASES = {
    "Abs": make_unary_cases(np.abs),
    "Neg": make_unary_cases(np.negative),
    "Floor": make_unary_cases(np.floor),
    "Ceil": make_unary_cases(np.ceil),
    "Round": make_unary_cases(np.round, lambda x: np.round(x * 4) / 4),
    "Exp": make_unary_cases(np.exp),
    "Log": make_unary_cases(np.log, make_positive),
    "Sqrt": make_unary_cases(np.sqrt, make_positive),
    "Rsqrt": make_unary_cases(lambda x: x**-0.5, make_positive),
    "Square": make_unary_cases(np.square),
    "Tanh": make_unary_cases(np.tanh, lambda x: x**3),
    "Sigmoid": make_unary_cases(jax.nn.sigmoid, lambda x: x**3),
    "Erf": make_unary_cases(lax.erf),
    "Relu": make_unary_cases(ACTIVATIONS["Relu"]),
    "Relu6": make_unary_cases(ACTIVATIONS["Relu6"]),
    "Elu": make_unary_cases(jax.nn.elu),
    "Softmax": make_unary_cases(jax.nn.softmax, lambda x: np.where(x < -5, -np.inf, x)),
    "LogicalNot": make_unary_cases(np.logical_not),
    "LeakyRelu": make_cases(lambda x: create_case(np.maximum(x, x / 4), x, alpha=0.25)),
    "ClipByValue": make_cases(
        lambda x: create_case(x.clip(-1, 2), x, create_scalar_constant(-1, x.dtype), create_scalar_constant(2, x.dtype))
    ),
    "AddV2": make_binary_cases(np.add),
    "Sub": make_binary_cases(np.subtract),
    "Mul": make_binary_cases(np.multiply),
    "RealDiv": make_binary_cases(np.divide),
    "Pow": make_binary_cases(np.power, right=np.round),
    "SquaredDifference": make_binary_cases(lambda x, y: (x - y) ** 2),
    "Maximum": make_binary_cases(np.maximum),
    "Minimum": make_binary_cases(np.minimum),
    "Less": make_binary_cases(np.less),
    "LessEqual": make_binary_cases(np.less_equal),
    "Equal": make_binary_cases(np.equal),
    "NotEqual": make_binary_cases(np.not_equal),
    "LogicalAnd": make_binary_cases(np.logical_and),
    "LogicalOr": make_binary_cases(np.logical_or),
    "FloorDiv": generate_division_cases,
    "FloorMod": generate_division_cases,
    "SelectV2": generate_select_cases,
    "Cast": generate_cast_cases,
    "Sum": make_reduction_cases(np.sum),
    "Mean": make_reduction_cases(np.mean),
    "Prod": make_reduction_cases(np.prod),
    "Max": make_reduction_cases(np.max),
    "Min": make_reduction_cases(np.min),
    "Any": make_reduction_cases(np.any),
    "All": make_reduction_cases(np.all),
    "Cumsum": generate_cumsum_cases,
    "ArgMax": make_cases(
        lambda x: create_case(
            x.argmax(-1).astype(np.int32), x, create_scalar_constant(x.ndim - 1), output_type=np.dtype("int32")
        )
    ),
    "TopKV2": make_cases(lambda x: create_case(tuple(lax.top_k(x, 3)), x, create_scalar_constant(3), sorted=True)),
    "Shape": lambda op: [create_case(np.int32([3, 5]), sample_array(dtype, 3, 5)) for dtype in get_dtypes(op)],
    "Reshape": make_cases(lambda x: create_case(x.reshape(-1, 1, 2), x, create_int_constant(-1, 1, 2))),
    "Transpose": generate_transpose_cases,
    "Slice": make_cases(
        lambda x: create_case(
            x[(slice(1, None),) * x.ndim], x, create_int_constant(*[1] * x.ndim), create_int_constant(*[-1] * x.ndim)
        )
    ),
    "ReverseV2": make_cases(lambda x: create_case(np.flip(x, 1), x, create_int_constant(1))),
    "Pad": make_cases(create_pad_case),
    "PadV2": make_cases(lambda x: create_pad_case(x, -np.inf if x.dtype == np.float32 else -7)),
    "ConcatV2": generate_concat_cases,
    "BroadcastTo": make_cases(
        lambda x: create_case(np.broadcast_to(x[:, :1], x.shape), x[:, :1], create_int_constant(*x.shape))
    ),
    "Fill": make_cases(
        lambda x: create_case(np.ones_like(x), create_int_constant(*x.shape), create_scalar_constant(1, x.dtype))
    ),
    "Range": lambda op: [
        create_case(
            np.arange(2, 9, dtype=np.int32),
            create_scalar_constant(2),
            create_scalar_constant(9),
            create_scalar_constant(1),
        )
    ],
    "GatherNd": generate_gather_cases,
    "ScatterNd": make_cases(create_scatter_case),
    "TensorScatterUpdate": make_cases(create_scatter_update_case),
    "BatchMatMulV2": generate_batch_matmul_cases,
    "FusedMatMul": generate_fused_matmul_cases,
    "FusedConv2D": generate_conv_cases,
    "FusedDepthwiseConv2D": generate_conv_cases,
    "MaxPool": generate_pool_cases,
    "AvgPool": generate_pool_cases,
    "ResizeBilinear": generate_resize_cases,
}
