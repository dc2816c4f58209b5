import os
import random
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import ALL_TARGETS, assert_matches_jax, get_op_types, sample_normal

NHWC = ("NHWC", "HWIO", "NHWC")


def create_random_convolution(seed):
    """Return a convolution with random attributes from all that JAX allows, and its two operands."""
    rng = random.Random(seed)
    rank = rng.choice([1, 1, 2, 2, 2, 3])

    def choose_per_axis(*choices):
        return [rng.choice(choices) for _ in range(rank)]

    def choose_layout(shape):
        spec = rng.sample(range(rank + 2), rank + 2)
        return tuple(spec), [shape[spec.index(axis)] for axis in range(rank + 2)]

    features, batches = rng.choice([(1, 1), (1, 1), (2, 1), (3, 1), (1, 2)])
    inputs, outputs = rng.choice([1, 1, 3]), features * batches * rng.choice([1, 2])
    x_spec, x_shape = choose_layout([batches * rng.choice([1, 2]), features * inputs, *choose_per_axis(5, 6, 7)])
    kernel_spec, kernel_shape = choose_layout([outputs, inputs, *choose_per_axis(1, 2, 3)])
    options = {
        "window_strides": choose_per_axis(1, 1, 2, 3),
        "padding": choose_per_axis((0, 0), (1, 1), (0, 1), (2, 0), (-1, 2), (4, -1)),
        "lhs_dilation": choose_per_axis(1, 2, 3) if rng.random() < 0.3 else None,
        "rhs_dilation": choose_per_axis(1, 2) if rng.random() < 0.5 else None,
        "dimension_numbers": lax.ConvDimensionNumbers(x_spec, kernel_spec, choose_layout(x_shape)[0]),
        "feature_group_count": features,
        "batch_group_count": batches,
    }
    return (
        lambda x, k: lax.conv_general_dilated(x, k, **options),
        sample_normal(*x_shape),
        sample_normal(*kernel_shape, seed=1),
    )


def evaluate_with_gradients(fn, *args):
    y, vjp_fn = jax.vjp(fn, *args)
    return y, vjp_fn(y)


def check_random_convolutions(seeds, target):
    """Even seeds have constant kernels. Odd seeds take the kernel as an input, and return both gradients too."""
    cases = {seed: create_random_convolution(seed) for seed in seeds}

    def fn(operands):
        return [
            evaluate_with_gradients(conv, *operands[seed]) if seed % 2 else conv(operands[seed][0], kernel)
            for seed, (conv, _, kernel) in cases.items()
        ]

    assert_matches_jax(fn, {seed: case[1:] for seed, case in cases.items()}, targets=target)


def test_any_layout_padding_stride_dilation_and_groups():
    check_random_convolutions(range(14), ALL_TARGETS)


@pytest.mark.exhaustive
@pytest.mark.parametrize("first_seed", range(20, 420, 20))
def test_many_random_convolutions(first_seed):
    check_random_convolutions(range(first_seed, first_seed + 20), ALL_TARGETS)


def conv(x, kernel, strides=(1, 1), padding="SAME", **options):
    return lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=NHWC, **options)


def test_depthwise_with_unequal_strides_or_dilation():
    def fn(x):
        return [
            conv(x, sample_normal(3, 2, 1, 4 * multiplier), feature_group_count=4, **options)
            for multiplier in (1, 2)
            for options in ({"strides": (1, 2)}, {"strides": (3, 2)}, {"rhs_dilation": (2, 3)})
        ]

    assert_matches_jax(fn, sample_normal(2, 8, 9, 4))
    assert_matches_jax(
        lambda x: conv(x, sample_normal(1, 3, 1, 4), (1, 2), feature_group_count=4), sample_normal(2, 1, 9, 4)
    )


def test_depthwise_without_onednn():
    """TensorFlow chooses its kernels when it is imported, by the processor."""
    test = f"{__file__}::{test_depthwise_with_unequal_strides_or_dilation.__name__}"
    subprocess.check_call([sys.executable, "-m", "pytest", "-q", test], env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"})


def test_symbolic_image_sizes():
    kernel = sample_normal(3, 3, 2, 2)

    def fn(x):
        return [
            conv(x, kernel, (2, 3)),
            conv(x, kernel, (2, 2), ((1, 1), (2, 0))),
            conv(x, kernel, (2, 1), rhs_dilation=(2, 2)),
            conv(x, kernel[:, :, :1], (2, 2), feature_group_count=2),
            lax.conv_transpose(x, kernel, (2, 2), "SAME"),
            lax.conv_transpose(x, kernel[:2, :1], (3, 2), "VALID"),
            evaluate_with_gradients(lambda x, k: conv(x, k), x, jnp.asarray(kernel) * x[0, 0, 0, 0]),
        ]

    assert_matches_jax(
        fn,
        sample_normal(2, 5, 6, 2),
        shapes=["b, h, w, 2"],
        also=[(sample_normal(1, 1, 1, 2),), (sample_normal(3, 4, 9, 2),)],
    )


def test_gradients_of_strided_convolution_with_symbolic_sizes():
    def fn(x, kernel):
        return evaluate_with_gradients(lambda x, k: conv(x, k, (2, 1)), x, kernel)

    also = [(sample_normal(1, h, 4, 2), sample_normal(3, 2, 2, 3)) for h in (2, 6)]
    assert_matches_jax(
        fn, sample_normal(2, 4, 4, 2), sample_normal(3, 2, 2, 3), shapes=["b, 2*h, 4, 2", None], also=also
    )


def test_symbolic_channels_kernels_and_depth():
    def fn(x, kernel):
        volume = lax.conv(x[:, None], sample_normal(2, 1, 2, 2, 2), (2, 1, 1), "SAME")
        channels = x.shape[-1]
        depthwise = conv(x, kernel[:, :, :, :1].mT, feature_group_count=channels)
        return conv(x, kernel), depthwise, volume, jax.vmap(lambda x: conv(x[None], x[:2, :2, :, None]))(x)

    def create_operands(batch, height, taps, channels, outputs):
        return sample_normal(batch, height, 4, channels), sample_normal(taps, 2, channels, outputs)

    shapes, also = ["b, h + 1, 4, c", "k, 2, c, o"], [create_operands(1, 2, 1, 1, 1), create_operands(3, 4, 2, 2, 5)]
    assert_matches_jax(fn, *create_operands(2, 5, 3, 3, 2), shapes=shapes, also=also)


def test_empty_operands_and_results():
    def fn(x):
        return [
            conv(x[:0], sample_normal(2, 2, 2, 3)),
            conv(x[..., :0], sample_normal(2, 2, 0, 3)),
            conv(x[:, :0], sample_normal(2, 2, 2, 3), padding=((2, 1), (0, 0))),
            conv(x, sample_normal(5, 5, 2, 3), padding="VALID"),
        ]

    assert_matches_jax(fn, sample_normal(1, 3, 3, 2), targets=("tflite", "tensorflow"))


@pytest.mark.parametrize("target", ["tflite", "tfjs"])
def test_transposed_convolution_is_one_small_convolution(target):
    def fn(x):
        return lax.conv_transpose(x, sample_normal(4, 4, 3, 5), (2, 2), "SAME")

    assert get_op_types(fn, sample_normal(1, 8, 8, 3), target=target).count("FusedConv2D") == 1
    assert_matches_jax(fn, sample_normal(1, 8, 8, 3), targets=target)


def test_nan_reaches_only_the_windows_that_hold_it():
    x = sample_normal(1, 6, 6, 2)
    x[0, 2, 3, 1] = np.nan
    assert_matches_jax(
        lambda x: (conv(x, sample_normal(2, 3, 2, 2)), conv(x, sample_normal(3, 3, 1, 2), feature_group_count=2)), x
    )


def test_an_image_that_is_all_padding():
    def fn(x):
        return conv(x[:, 1:], sample_normal(2, 1, 2, 3), padding=((2, 1), (0, 0))) + sample_normal(3)

    assert_matches_jax(fn, sample_normal(1, 1, 3, 2), targets="tfjs")
    assert_matches_jax(
        fn, sample_normal(1, 4, 3, 2), shapes=["1, n, 3, 2"], also=[(sample_normal(1, 1, 3, 2),)], targets="tfjs"
    )


def test_a_long_causal_depthwise_kernel_on_a_short_sequence():
    def fn(x):
        return conv(x, sample_normal(1, 15, 1, 512), padding=((0, 0), (14, 0)), feature_group_count=512)

    assert_matches_jax(fn, sample_normal(1, 1, 3, 512), targets=("tflite", "tfjs"))
    assert_matches_jax(
        fn, sample_normal(1, 1, 20, 512), shapes=["1, 1, n, 512"], also=[(sample_normal(1, 1, 2, 512),)], targets="tfjs"
    )


def test_same_padding_with_a_stride_that_skips_elements():
    assert_matches_jax(lambda x: conv(x, sample_normal(3, 1, 2, 3), (1, 3)), sample_normal(1, 5, 5, 2))
