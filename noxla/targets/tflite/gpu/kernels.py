"""Workarounds for single ops. A float op that XNNPACK runs keeps a form that XNNPACK accepts."""

import jax
import numpy as np

from noxla.targets.tflite.gpu.utils import CPU_ONLY_RANK, MAX_GPU_RANK, is_stored, make_non_constant
from noxla_rules.context import get_node, get_result_type
from noxla_rules.ops.tf_ops import emit_op, emit_reshape, pack_int32
from noxla_rules.registry import RuleTable
from noxla_rules.value import Array, Replacement, Shape, Value, get_splat_value, is_float, is_in_range, is_static

rewrite = RuleTable()

# The accelerator converts a scalar operand to a float, and float16 holds every integer up to this magnitude.
_MAX_EXACT_SCALAR = 1 << 11
_COMMUTATIVE_OPS = ("AddV2", "Mul", "Maximum", "Minimum", "Equal", "NotEqual", "BitwiseXor", "LogicalAnd", "LogicalOr")
_NON_COMMUTATIVE_OPS = ("Sub", "Less", "LessEqual", "FloorDiv", "FloorMod", "RightShift")


def _rebind_with_non_constant(index: int) -> Replacement:
    """Return the current op with a copy of operand `index`, or None if that operand is not a constant."""
    node = get_node()
    operands = list(node.inputs)
    if not is_stored(operands[index]):
        return None
    operands[index] = make_non_constant(operands[index])
    return node.bind(*operands)


def _broadcast_to(x: Value, shape: Shape) -> Array:
    return x if x.shape == shape else emit_op("BroadcastTo", x, pack_int32(shape), shape=shape)


@rewrite("DynamicUpdateSlice")
def legalize_dynamic_update_slice(x: Value, update: Value, starts: Value, *, results: object) -> Replacement:
    """DynamicUpdateSlice(x, update, starts) -> DynamicUpdateSlice(x, update, int64(starts) or max(starts, 0)).

    Below rank 4 the GPU kernel applies `starts` to the wrong axes, which corrupts the stacked outputs of a scan.
    It aborts on a constant `x` or `update`, and does not clamp a negative start.
    """
    if is_stored(starts) or starts.dtype == np.int64 or x.ndim > MAX_GPU_RANK:
        return None
    if x.ndim < MAX_GPU_RANK or is_stored(x) or is_stored(update) or starts is update:
        with jax.enable_x64(True):
            return get_node().bind(x, update, emit_op("Cast", starts, dtype=np.int64))
    if is_in_range(starts, 0, np.iinfo(np.int32).max):
        return None
    clamped = emit_op("Maximum", starts, np.int32(0))
    clamped.bounds = (0, np.iinfo(np.int32).max)
    return get_node().bind(x, update, clamped)


@rewrite(*_COMMUTATIVE_OPS, *_NON_COMMUTATIVE_OPS)
def copy_integer_constant(x: Value, y: Value, **_: object) -> Replacement:
    """op(x, constant) -> op(x, Reshape(constant)), for int32 and bool.

    The accelerator rounds a constant of one element to a float. It takes a larger constant as the second operand
    whatever its position, and aligns it with the leading axes of an operand of another rank.
    """
    if is_float(x) or is_stored(x) == is_stored(y):
        return None
    index, constant = (0, x) if is_stored(x) else (1, y)
    if constant.size == 1:
        is_correct = abs(int(constant.get_constant().item())) <= _MAX_EXACT_SCALAR
    else:
        is_correct = x.ndim == y.ndim and (index == 1 or get_node().op in _COMMUTATIVE_OPS)
    return None if is_correct else _rebind_with_non_constant(index)


@rewrite("Reshape", "StridedSlice", "Pad", "PadV2", "ResizeBilinear", "TopKV2")
def copy_constant_with_computed_parameter(x: Value, *parameters: Value, **_: object) -> Replacement:
    """op(constant, computed shape) -> op(Reshape(constant), computed shape).

    The accelerator requires one non-constant operand, assumes that it is the first, and aborts otherwise.
    """
    is_accepted = get_result_type().ndim <= MAX_GPU_RANK and sum(not is_stored(y) for y in parameters) == 1
    return _rebind_with_non_constant(0) if is_accepted else None


@rewrite("FusedConv2D", "FusedDepthwiseConv2D")
def run_convolution_with_computed_kernel_on_cpu(x: Value, kernel: Value, bias: Value, **_: object) -> Replacement:
    """conv(x, computed kernel, bias) -> conv(x, kernel, Reshape(bias)): three non-constant operands are declined.

    With a computed kernel, the accelerator ignores groups, and crashes on a depth multiplier.
    """
    return None if is_stored(kernel) else _rebind_with_non_constant(2) or _rebind_with_non_constant(0)


@rewrite("Cumsum", when=is_float)
def run_cumsum_on_cpu(x: Value, axis: Value, *, exclusive: bool, reverse: bool, results: object) -> Replacement:
    """Cumsum(x, axis) -> Cumsum(x, Reshape(axis)).

    The accelerator ignores `exclusive` and `reverse`, and below rank 4 it maps axis 0 to the wrong dimension.
    """
    is_correct = not exclusive and not reverse and (x.ndim == MAX_GPU_RANK or get_splat_value(axis) != 0)
    return None if is_correct else _rebind_with_non_constant(1)


@rewrite("ReverseV2")
def run_last_axis_reverse_on_cpu(x: Value, axes: Value, *, results: object) -> Replacement:
    """ReverseV2(x, [last]) -> ReverseV2(x, Reshape([last])). The GPU kernel is correct only for multiples of 4."""
    is_last_axis = x.ndim > 1 and get_splat_value(axes) == x.ndim - 1
    return _rebind_with_non_constant(1) if is_last_axis else None


@rewrite("ArgMax")
def run_argmax_on_cpu(x: Value, axis: Value, **_: object) -> Replacement:
    """ArgMax(x, axis) -> ArgMax(x, Reshape(axis)). The GPU kernel returns incorrect indices for negative values."""
    return _rebind_with_non_constant(1)


@rewrite("PadV2")
def run_nonzero_pad_on_cpu(x: Value, paddings: Value, fill: Value, **_: object) -> Replacement:
    """PadV2(x, paddings, fill) -> PadV2(x, Reshape(paddings), fill).

    In addition to the bugs of Pad, `fill` is printed into the shader, which does not compile if it is infinite.
    """
    return _rebind_with_non_constant(1) if is_stored(fill) else None


@rewrite("Pad")
def legalize_pad(x: Value, paddings: Value, *, results: object) -> Replacement:
    """Pad(x[n, w, c]) -> Reshape(Pad(x[n, 1, w, c])), or else Pad(x, paddings) -> Pad(x, Reshape(paddings)).

    At rank 3 the accelerator pads the wrong axes, and its int32 shader does not compile. It declines other ranks.
    """
    if not is_stored(paddings) or x.ndim not in ((3,) if is_float(x) else (3, 4)):
        return None
    shape = get_result_type().shape
    if not is_float(x) or sum(not is_static(dim) for dim in shape) > 1:
        return _rebind_with_non_constant(1)
    (padded,) = get_node().bind(
        emit_reshape(x, (x.shape[0], 1, *x.shape[1:])),
        np.insert(paddings.get_constant(), 1, 0, axis=0),
        results=(((shape[0], 1, *shape[1:]), x.dtype),),
    )
    return emit_reshape(padded, shape)


@rewrite("Bitcast", "Sin", "Cos", "Log", "Pow", "FloorMod", when=lambda x, *others: is_float(x) or not others)
def run_elementwise_op_on_cpu(*operands: Value, **_: object) -> Replacement:
    """op(x) -> Reshape(op(x[1, 1, 1, 1, n])). Operands are broadcast first: LiteRT 1.4 cannot do that at rank 5.

    - Bitcast: the shader does not compile when another op is fused into it.
    - Sin and Cos: a shader's may be off by 2 ** -11, and by more outside [-pi, pi].
    - Log and Pow: a shader's are undefined unless `x` is positive, and Pow(2, y) is computed as Pow(y, 2).
    - FloorMod of floats: it is computed as x - floor(x / y) * y, which is not exact.
    """
    result = get_result_type()
    if result.ndim >= CPU_ONLY_RANK:
        return None
    flat_shape = (*[1] * MAX_GPU_RANK, result.size)
    flat_operands = [emit_reshape(_broadcast_to(x, result.shape), flat_shape) for x in operands]
    (flat_result,) = get_node().bind(*flat_operands, results=((flat_shape, result.dtype),))
    return emit_reshape(flat_result, result.shape)
