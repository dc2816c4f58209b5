"""A NaN or infinity in a depthwise convolution's input reaches only the outputs whose windows contain it."""

import jax
import numpy as np
import pytest
from jax import lax

from support import assert_close, assert_matches_jax, export_and_load, get_op_types, sample_normal

SIZES = [(1, 1), (1, 2), (2, 1), (1, 5), (2, 3), (7, 1), (2, 4), (4, 4), (3, 7), (1, 24), (7, 7), (1, 31), (3, 3)]


def convolve(x, kernel, stride=1, padding="SAME", dilation=1):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, (dilation,) * 2, layout, x.shape[3])


def make_image(height, width, channels):
    x = sample_normal(2, height, width, channels)
    x[0, 4, 7], x[1, 6, 16, 0], x[1, 0, 0] = np.nan, np.inf, -np.inf
    return x


def convolve_with_each_option(x, kernels):
    return [convolve(x, k, *option) for k in kernels for option in [(1, "SAME", 1), (2, "VALID", 1), (1, "SAME", 2)]]


@pytest.mark.parametrize(("channels", "multiplier"), [(8, 1), (1, 1), (3, 1), (4, 2)])
def test_constant_kernels(channels, multiplier):
    kernels = [sample_normal(*size, 1, channels * multiplier) for size in SIZES]
    assert_matches_jax(lambda x: convolve_with_each_option(x, kernels), make_image(10, 34, channels), targets="tflite")


@pytest.mark.parametrize(("channels", "multiplier"), [(8, 1), (1, 1), (3, 2)])
def test_computed_kernels(channels, multiplier, tmp_path):
    """These run in LiteRT's built-in op, which clamps a non-finite output. The other outputs must be unaffected."""
    x, kernels = make_image(10, 34, channels), [sample_normal(*size, 1, channels * multiplier) for size in SIZES]
    outputs = export_and_load(convolve_with_each_option, (x, kernels), "tflite", tmp_path)(x, *kernels)
    for actual, expected in zip(outputs, map(np.asarray, jax.jit(convolve_with_each_option)(x, kernels)), strict=True):
        assert_close(actual[np.isfinite(expected)], expected[np.isfinite(expected)])


@pytest.mark.parametrize("target", ["tflite", "tfjs", "portable"])
def test_symbolic_image_sizes(target):
    def fn(x):
        return [
            convolve(x, sample_normal(*size, 1, 4), stride) + 1
            for size in [(1, 1), (1, 2), (2, 3)]
            for stride in (1, 2)
        ]

    assert_matches_jax(fn, make_image(8, 18, 4), shapes=["b, h, w, _"], also=[(make_image(9, 21, 4),)], targets=target)


@pytest.mark.parametrize("size", [(3, 3), (5, 5), (1, 3), (2, 2)])
def test_regular_sizes_stay_one_op(size):
    assert get_op_types(lambda x: convolve(x, sample_normal(*size, 1, 8)), sample_normal(1, 9, 9, 8)) == [
        "FusedDepthwiseConv2D"
    ]
