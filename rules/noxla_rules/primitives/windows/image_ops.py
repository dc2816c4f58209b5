"""Lowerings of `conv2d` and `resize_bilinear` to TensorFlow ops."""

from jax import lax
from jax.core import max_dim

from noxla_rules.context import get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op, pack_int32
from noxla_rules.primitives.windows.convolution import convolve_by_patches
from noxla_rules.registry import lowering
from noxla_rules.utils.windows import get_padding_name, make_windows, materialize_padding, to_nhwc
from noxla_rules.value import Array, Shape, Value, is_static, try_get_constant


def _materialize_constant(weights: Array) -> Array:
    """Evaluate `weights` if it is constant, even a broadcast: XNNPACK accepts only weights stored in the file."""
    constant = try_get_constant(weights)
    return weights if constant is None else constant


@lowering("conv2d")
def lower_conv2d(
    x: Array,
    kernel: Array,
    bias: Array,
    *,
    strides: Shape,
    padding: core.Padding,
    dilation: Shape,
    activation: str | None,
) -> Array:
    quirks = get_target().quirks
    dilation = tuple(1 if size == 1 else rate for size, rate in zip(kernel.shape, dilation))
    *_, input_channels, output_channels = kernel.shape
    group_count, shape = x.shape[3] // input_channels, get_result_type().shape
    is_depthwise = group_count != 1 and input_channels == 1
    is_irregular = is_depthwise and quirks.no_irregular_depthwise_convolution
    if is_irregular and strides[0] != strides[1]:
        # On an axis with one window position, as in a 1-D convolution, the stride has no effect.
        has_one_position = [
            dim == size and pads == (0, 0) for dim, size, pads in zip(x.shape[1:], kernel.shape, padding)
        ]
        strides = tuple(strides[1 - axis] if has_one_position[axis] else strides[axis] for axis in (0, 1))
    is_irregular = is_irregular and (strides[0] != strides[1] or max(dilation) > 1)
    windows = make_windows(kernel.shape[:2], strides, padding, dilation)
    if is_irregular or (max(strides) > 1 and max(dilation) > 1 and quirks.no_strides_with_dilation):
        y = lax.add(convolve_by_patches(x, kernel, windows, group_count), lax.reshape(bias, (1, 1, 1, output_channels)))
        return core.activation(y, kind=activation) if activation else y
    if group_count != 1 and not is_depthwise and quirks.no_grouped_convolution:
        params = {"strides": strides, "padding": padding, "dilation": dilation, "activation": activation}
        parts = [lax.split(y, [y.shape[-1] // group_count] * group_count, y.ndim - 1) for y in (x, kernel, bias)]
        return lax.concatenate([core.conv2d(*operands, **params) for operands in zip(*parts)], 3)
    padding_name = get_padding_name(x.shape[1:3], windows)
    # The wasm kernel does not write its output if the unpadded image is empty.
    is_nonempty = all(max_dim(dim, 1) == dim for dim in x.shape[1:3])
    if padding_name is None and not quirks.no_explicit_convolution_padding and is_static(padding) and is_nonempty:
        padding_name = "EXPLICIT"
    elif padding_name is None:
        x, _ = materialize_padding(x, windows, 0, first_axis=1)
    if is_depthwise:
        kernel = lax.reshape(kernel, (*kernel.shape[:2], group_count, output_channels // group_count))
    return emit_op(
        "FusedDepthwiseConv2D" if is_depthwise else "FusedConv2D",
        x,
        _materialize_constant(kernel),
        _materialize_constant(bias),
        shape=shape,
        strides=to_nhwc(strides),
        dilations=to_nhwc(dilation),
        padding=padding_name or "VALID",
        explicit_paddings=(0, 0, *padding[0], *padding[1], 0, 0) if padding_name == "EXPLICIT" else (),
        activation=activation,
    )


@lowering("resize_bilinear")
def lower_resize_bilinear(x: Value, *, size: Shape) -> Array:
    shape = get_result_type().shape
    return emit_op("ResizeBilinear", x, pack_int32(size), shape=shape, align_corners=False, half_pixel_centers=True)
