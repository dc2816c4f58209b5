"""The TF.js lowerings that apply only to large operands, or to operands with short rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_matches_jax, get_op_types, sample_integers, sample_normal

NHWC = ("NHWC", "HWIO", "NHWC")


def sample_with_special_values(*shape):
    x = sample_normal(*shape)
    x.flat[sample_integers(0, x.size, 5, seed=1)] = [np.nan, -np.nan, np.inf, -np.inf, -0.0]
    return x


def create_depthwise_conv(height, width, stride=1, dilation=1, padding="SAME"):
    kernel = sample_normal(height, width, 1, 8)
    return lambda x: lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, (dilation,) * 2, NHWC, 8)


# Each function, its operand, and the slow op that its lowering must not contain.
CASES = {
    "one channel": (lambda x: x[..., 1], sample_with_special_values(2, 48, 48, 3), "Slice"),
    "two channels": (lambda x: x[..., 1:3], sample_with_special_values(2, 48, 48, 5), "Slice"),
    "a half of each row": (lambda x: x[..., 16:], sample_with_special_values(2, 48, 48, 32), "Slice"),
    "a crop": (lambda x: x[:, 3:20, 5:28], sample_with_special_values(2, 32, 32, 8), "Slice"),
    "a crop of short rows": (lambda x: x[:, 3:40, 5:44], sample_with_special_values(2, 48, 48, 3), None),
    "one flag": (lambda x: (x > 0) & ~(x < 1)[1, 2], sample_normal(2, 9), "Slice"),
    "a cropping pad": (lambda x: lax.pad(x, 0.0, [(0, 0, 0), (-1, 2, 0), (1, -9, 0)]), sample_normal(2, 30, 64), None),
    "short rows joined": (
        lambda x: jnp.concatenate([x, -x[..., :1]], 3),
        sample_with_special_values(2, 16, 16, 3),
        None,
    ),
    "pairs interleaved": (lambda x: jnp.stack([-x[..., 1::2], x[..., ::2]], -1), sample_normal(2, 64, 64), None),
    "channels reversed": (lambda x: x[..., ::-1], sample_with_special_values(2, 16, 16, 3), "ReverseV2"),
    "rows reversed": (lambda x: x[:, ::-1, ::-1], sample_with_special_values(2, 16, 16, 8), "ReverseV2"),
    "a transpose in blocks": (lambda x: (x.mT, x[0].T), sample_with_special_values(2, 256, 70), None),
    "32-bit integers repeated": (
        lambda i: i[..., None] * np.arange(9),
        sample_integers(-(2**31), 2**31, 2, 40),
        "BroadcastTo",
    ),
    "a vector of channels": (
        lambda x: (x - sample_normal(3)) * x[0, 0, 0],
        sample_with_special_values(2, 48, 48, 3),
        None,
    ),
    "constant limits": (
        lambda x: (jnp.clip(x, -1, 0.5), lax.max(-2.0, x)),
        sample_with_special_values(2, 99),
        "Maximum",
    ),
    "extrema of rows": (lambda x: (x.max(1), x.min((1, 2))), sample_with_special_values(2, 32, 32, 16), "Max"),
    "pooling of many channels": (
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 10, 1), (1, 2, 1), "SAME"),
        sample_with_special_values(2, 12, 20_000),
        "AvgPool",
    ),
    "few rows times many": (lambda x: (x[:, :4, :64] @ x, x[:, :1, :64] @ x), sample_normal(2, 64, 300), None),
    "depthwise 7x7": (create_depthwise_conv(7, 7), sample_with_special_values(2, 30, 30, 8), None),
    "depthwise 5x3, strided": (create_depthwise_conv(5, 3, stride=2), sample_with_special_values(2, 30, 31, 8), None),
    "depthwise 2x7, dilated": (
        create_depthwise_conv(2, 7, dilation=2, padding="VALID"),
        sample_with_special_values(2, 30, 30, 8),
        None,
    ),
    "depthwise 1x15, causal": (
        create_depthwise_conv(1, 15, padding=[(0, 0), (14, 0)]),
        sample_with_special_values(2, 1, 300, 8),
        None,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_static_sizes(name):
    fn, x, slow_op = CASES[name]
    assert slow_op not in get_op_types(fn, x, target="tfjs")
    assert_matches_jax(fn, x, targets="tfjs")


@pytest.mark.parametrize("name", CASES)
def test_a_symbolic_batch(name):
    fn, x, _ = CASES[name]
    assert_matches_jax(
        fn, x, shapes=["b, ..."], constraints=["b >= 2"], also=[(np.concatenate([x, x[:1]]),)], targets="tfjs"
    )


@pytest.mark.parametrize("name", ["one channel", "short rows joined", "channels reversed"])
def test_an_empty_batch(name):
    fn, x, _ = CASES[name]
    assert_matches_jax(
        lambda x: fn(x) @ sample_normal(fn(x).shape[-1], 2), x, shapes=["b, ..."], also=[(x[:0],)], targets="tfjs"
    )


def test_the_steps_of_a_recurrent_cell_need_no_reshape():
    def fn(xs):
        def step(h, x):
            gate = jax.nn.sigmoid(x + h @ sample_normal(8, 8))
            return gate * h + jnp.tanh(h @ sample_normal(8, 8, seed=1)), h

        return lax.scan(step, xs[0], xs)[1]

    assert get_op_types(fn, sample_normal(50, 8), target="tfjs").count("Reshape") < 5
    assert_matches_jax(fn, sample_normal(50, 8), targets="tfjs")
