"""Rewrites that reassociate keep the values that JAX obtains from constant and large-mean inputs."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_matches_jax, get_op_types, lower_function, sample_integers, sample_normal

TARGETS = ["tflite", "tfjs"]
NHWC = ("NHWC", "HWIO", "NHWC")


def normalize_instances(x, epsilon=1e-12):
    return (x - x.mean((1, 2), keepdims=True)) * lax.rsqrt(x.var((1, 2), keepdims=True) + epsilon) + 0.5


@pytest.mark.parametrize("size", [8, 96])
def test_norms_of_a_constant_image_keep_their_bias(size):
    def fn(x):
        parameters = {"params": {"scale": sample_normal(8), "bias": sample_normal(8, seed=1)}}
        norms = [nn.GroupNorm(2), nn.InstanceNorm(), nn.LayerNorm()]
        pooled = nn.avg_pool(x, (2, 2), (2, 2))
        return [normalize_instances(x), normalize_instances(pooled), *(norm.apply(parameters, x) for norm in norms)]

    constants = [(np.full((1, size, size, 8), value, np.float32),) for value in (200, -3, 0)]
    assert_matches_jax(fn, sample_normal(1, size, size, 8), also=constants, targets=TARGETS)


def test_a_shift_that_cancels_an_offset_is_not_folded_into_a_bias():
    def fn(x, variance):
        unrelated = jnp.square(variance).mean(keepdims=True)
        return [
            (x / jnp.sqrt(variance) - 32) @ sample_normal(4, 8),
            (x * lax.rsqrt(unrelated) - 16) @ sample_normal(4, 8, seed=1),
        ]

    assert_matches_jax(fn, 64 + sample_normal(3, 4) / 1000, np.full((3, 1), 4, np.float32), targets=TARGETS)


def test_stencils_cancel_a_large_mean_exactly():
    stencil = np.float32([1, -2, 1]).reshape(1, 3, 1, 1) * np.ones(4, np.float32)
    differences = np.float32([[1, 0], [-1, 1], [0, -1], [0, 0]])

    def fn(x):
        curvature = lax.conv_general_dilated(x, stencil, (1, 1), "VALID", None, None, NHWC, 4)
        return [curvature / 0.3 + 0.01, x @ differences + 0.01, (x @ (2 * differences)) * 0.7]

    assert_matches_jax(fn, sample_integers(0, 9, 1, 4, 16, 4).astype(np.float32) + 1e6, targets=TARGETS)


def test_a_large_shift_is_added_after_the_layer():
    assert_matches_jax(
        lambda x: x @ (sample_normal(1024, 4) / 1000) + 4096, sample_normal(8, 1024), targets=TARGETS, rtol=0, atol=5e-4
    )


def test_a_norm_between_trained_layers_stays_fused():
    def fn(x):
        return nn.GroupNorm(2).apply(
            {"params": {"scale": sample_normal(16), "bias": sample_normal(16)}}, x @ sample_normal(8, 16)
        )

    full_size_ops = [
        node.op for node in lower_function(fn, sample_normal(1, 16, 16, 8)).nodes if node.outputs[0].size == 16**3
    ]
    assert full_size_ops == ["FusedMatMul", "Square", "Mul", "AddV2"]
    ops = get_op_types(
        lambda x: (
            nn.LayerNorm().apply({"params": {"scale": sample_normal(8), "bias": sample_normal(8)}}, x)
            @ sample_normal(8, 4)
        ),
        sample_normal(32, 8),
    )
    assert ops[-2:] == ["Mul", "FusedMatMul"]
