"""Internal primitives: the canonical forms that decompositions produce and that the passes rewrite."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jax.core import ShapedArray, max_dim
from jax.extend.core import Primitive

from noxla_rules.ops.traits import get_op_def
from noxla_rules.value import Array, Dim, Operand, Shape, Value, is_static

type Padding = Sequence[tuple[Dim, Dim]]


class CoreOp(Primitive):
    def __init__(self, name: str) -> None:
        get_op_def(name)
        super().__init__(name)


def define_op(name: str, shape_rule: Callable[..., Shape]) -> Callable[..., Value]:
    """Define a primitive with one result, of its first operand's dtype. `shape_rule` has the primitive's signature."""
    primitive = CoreOp(name)
    primitive.def_abstract_eval(
        lambda *operands, **params: ShapedArray(tuple(shape_rule(*operands, **params)), operands[0].dtype)
    )
    return primitive.bind


size_p = Primitive("size")
size_p.def_abstract_eval(lambda *, dim: ShapedArray((), np.dtype(np.int32)))


# exact_cast_p.bind(x, new_dtype=...): floats that the narrower type is known to hold. Rounding would flush subnormals.
exact_cast_p = CoreOp("exact_cast")
exact_cast_p.def_abstract_eval(lambda x, *, new_dtype: ShapedArray(x.shape, new_dtype))


def dim_as_value(dim: Dim) -> Operand:
    """Return a static or symbolic dimension as an int32 scalar."""
    return np.int32(dim) if is_static(dim) else size_p.bind(dim=dim)


def get_dilated_size(dim: Dim, dilation: Dim) -> Dim:
    """Return the length of an axis whose elements are `dilation` apart."""
    return dim if dilation == 1 else max_dim((dim - 1) * dilation + 1, 0)


def count_windows(dim: Dim, window: Dim, stride: int, padding: tuple[Dim, Dim], dilation: int = 1) -> Dim:
    """Return the number of window positions along one axis."""
    return max_dim((dim + sum(padding) - (window - 1) * dilation - 1) // stride + 1, 0)


def _infer_same_shape(x: Array, **params: object) -> Shape:
    return x.shape


def _infer_matmul_shape(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Shape:
    return (*a.shape[:-2], a.shape[-1 if transpose_a else -2], b.shape[-2 if transpose_b else -1])


def _infer_conv2d_shape(
    x: Array, kernel: Array, bias: Array, *, strides: Shape, padding: Padding, dilation: Shape, activation: str | None
) -> Shape:
    spatial = map(count_windows, x.shape[1:3], kernel.shape[:2], strides, padding, dilation)
    return (x.shape[0], *spatial, kernel.shape[3])


def _infer_pool2d_shape(x: Array, *, window: Shape, strides: Shape, padding: Padding) -> Shape:
    return (x.shape[0], *map(count_windows, x.shape[1:3], window, strides, padding), x.shape[3])


# activation(x @ weights + bias), for x[..., K], constant weights[K, N] and bias[N]. Floats only.
linear = define_op("linear", lambda x, weights, bias, *, activation: (*x.shape[:-1], weights.shape[1]))

# A batch of float matrix products. The operands have the same batch shape.
matmul = define_op("matmul", _infer_matmul_shape)

# activation(convolution + bias), for floats x[N, H, W, C], kernel[h, w, C / groups, O] and bias[O].
# `padding` is ((top, bottom), (left, right)), never negative.
conv2d = define_op("conv2d", _infer_conv2d_shape)

# Pooling of floats x[N, H, W, C]. Padding counts as -inf.
max_pool2d = define_op("max_pool2d", _infer_pool2d_shape)

# x[N, H, W, C] resampled to `size` = (H', W'), with half-pixel centers and no antialiasing.
resize_bilinear = define_op("resize_bilinear", lambda x, *, size: (x.shape[0], *size, x.shape[3]))

# Softmax over the last axis.
softmax = define_op("softmax", _infer_same_shape)

# `kind` is "Relu", "Relu6", "Elu", "HardSwish", "GeluTanh" or "GeluErf".
activation = define_op("activation", _infer_same_shape)

# x where it is positive, else slope * x.
leaky_relu = define_op("leaky_relu", _infer_same_shape)

# x[indices] along `axis`, for int32 indices of any shape that are all in range.
take = define_op("take", lambda x, indices, *, axis: (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _infer_mean_shape(x: Array, *, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))


# The mean of floats over `axes`, which are kept with size 1.
mean = define_op("mean", _infer_mean_shape)


def get_broadcast_shape(*operands: Operand) -> Shape:
    """JAX's own function rejects a dimension such as b * (n - 1), which it cannot prove is not negative."""
    axes = itertools.zip_longest(*(reversed(x.shape) for x in operands), fillvalue=1)
    return tuple(next((dim for dim in dims if dim != 1), 1) for dims in axes)[::-1]


# (x - y) ** 2 of floats.
squared_difference = define_op("squared_difference", get_broadcast_shape)

# broadcast_select(if_true, if_false, predicate): a select whose operands broadcast, as those of `add` do.
broadcast_select = define_op("broadcast_select", get_broadcast_shape)
