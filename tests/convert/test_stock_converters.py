"""The portable target, through tf.lite.TFLiteConverter and tensorflowjs_converter."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_close, sample_integers, sample_normal
from support.stock_converters import (
    convert_with_tfjs_converter,
    convert_with_tflite_converter,
    create_tf_module,
    load_tf_module,
)

EDGE_VALUES = np.array(
    [0, -0.0, 1, -1, 0.5, -2.5, 1e-9, 1e-5, 7, 100, -100, 3e38, -3e38, np.inf, -np.inf, np.nan], "float32"
)
MASK = np.where(np.arange(16) % 3, 0, -np.inf).astype(np.float32)
PADDING = [(0, 0), (1, 1), (1, 1), (0, 0)]
WEIGHTS, BIAS, KERNEL, DEPTHWISE = (
    sample_normal(4, 300),
    sample_normal(300),
    sample_normal(3, 3, 4, 4),
    sample_normal(3, 3, 1, 4),
)
ACTIVATIONS = [getattr(jax.nn, name) for name in "relu relu6 elu silu gelu leaky_relu hard_swish sigmoid mish".split()]


def conv(x, kernel, **options):
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"), **options)


def rotate_carries(n, *carry):
    return lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, *c[2:], c[1]), (0, *carry))


# Functions of edge values `e`, a batch of images `x` and small integers `n`. Each is a pattern that a converter breaks.
CASES = {
    "infinite constants": lambda e, x, n: (
        jnp.isinf(e),
        jnp.isfinite(e),
        e == -jnp.inf,
        jnp.where(e > 0, e, -jnp.inf),
        jnp.pad(e, 1, constant_values=jnp.inf),
        jnp.where(e > 0, MASK, -MASK),
        jnp.full(3, -jnp.inf),
    ),
    "masked softmax": lambda e, x, n: jax.nn.softmax(x.reshape(x.shape[0], -1, 16) + MASK),
    "cancelling offsets": lambda e, x, n: [
        (x + offset) + -offset for offset in (12582912.0, BIAS[:4] * 1e8, x[0, 0, 0, 0] * 1e8)
    ],
    "times zero": lambda e, x, n: (e * 0, 0 / e, e - e),
    "negated comparisons": lambda e, x, n: (~(e < 1), ~(e >= 1), jnp.where(~(e <= 1), 1.0, 2.0), jnp.isnan(e)),
    "selects that look like relu": lambda e, x, n: (jnp.where(e > 0, e, 0), jnp.where(e < 0, 0, e), jax.nn.relu(e)),
    "extrema": lambda e, x, n: (jnp.maximum(e, e[::-1]), jnp.clip(e, -1, 1), e.max(), e[:-1].min(), jnp.argmax(e)),
    "l2 normalization": lambda e, x, n: [
        (small := x * 1e-3) * lax.rsqrt(jnp.square(small).sum(-1, keepdims=True) + 1e-4),
        small / jnp.sqrt((small**2).sum(-1, keepdims=True) + 1e-4),
    ],
    "roots of zero": lambda e, x, n: (lax.rsqrt(e), 2 / jnp.sqrt(e), e**-0.5),
    "functions near zero": lambda e, x, n: (jnp.expm1(e), jnp.log1p(e), jax.nn.softplus(e), lax.erf(e), jnp.sinh(e)),
    "rounding": lambda e, x, n: (e.astype(jnp.bfloat16).astype("float32"), lax.round(e), e.astype("int32")),
    "layers with tanh": lambda e, x, n: (jnp.tanh(x @ WEIGHTS + BIAS), jnp.tanh(conv(x, KERNEL) + BIAS[:4])),
    "layers with other activations": lambda e, x, n: [
        activation(layer)
        for index, activation in enumerate(ACTIVATIONS)
        for layer in (
            conv(x, KERNEL + index) + BIAS[:4],
            x @ sample_normal(4, 3, seed=index) + BIAS[:3],
            conv(x, DEPTHWISE + index, feature_group_count=4) + BIAS[:4],
        )
    ],
    "layers with two users": lambda e, x, n: [
        (layer, jax.nn.relu(layer), layer + BIAS[4:8])
        for kernel, groups in ((KERNEL, 1), (DEPTHWISE, 4))
        for layer in (conv(x, -kernel, feature_group_count=groups), conv(x, kernel / 2, feature_group_count=groups) + 1)
    ],
    "residuals without a bias": lambda e, x, n: [
        jax.nn.relu(x + conv(x, kernel * 3, feature_group_count=groups))
        for kernel, groups in ((KERNEL, 1), (DEPTHWISE, 4))
    ] + [conv(x, DEPTHWISE * 5, feature_group_count=4) + x, conv(x, KERNEL * 5) + x, x[0, 0] @ KERNEL[0, 0] + x[0, 1]],
    "transposed products": lambda e, x, n: (jax.nn.relu(x[0, 0] @ x[0, 1].T + BIAS[:4]), x @ x.swapaxes(2, 3)),
    "pooling": lambda e, x, n: lax.reduce_window(x - 9, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), PADDING),
    "repeated indices": lambda e, x, n: (e.at[n].set(5.0), e[:8].at[n].add(x[0, 0, 0]), e[:8].at[n].max(x[0, 0, 0])),
    "integers": lambda e, x, n: (n // -2, n % 3, n ^ 5, n << 29, jnp.abs(-n), n.astype("int8") * 100 > 0, jnp.sort(n)),
    "loops that swap": lambda e, x, n: (
        rotate_carries(n[0], e, e[::-1]), rotate_carries(n[0], e > 0, e < 0), rotate_carries(n[0], *n[:3])
    ),
    "scan": lambda e, x, n: lax.scan(lambda c, row: (jnp.tanh(c + row @ WEIGHTS + BIAS),) * 2, BIAS, x[:, 0, 0]),
    "branches": lambda e, x, n: lax.switch(n[0], [jnp.sin, lambda x: x, lambda x: jnp.where(x > 0, x, -jnp.inf)], x),
    "random numbers": lambda e, x, n: jax.random.uniform(jax.random.key(n[0]), (3,)),
}  # fmt: skip
INPUT_SETS = [
    (EDGE_VALUES, sample_normal(2, 4, 4, 4), np.array([3, 1, 1, 13], np.int32)),
    (EDGE_VALUES, sample_normal(1, 4, 4, 4), sample_integers(0, 3, 4)),
]


def run_all_cases(*args):
    return {name: case(*args) for name, case in CASES.items()}


@pytest.fixture(scope="module")
def module():
    return create_tf_module(run_all_cases, INPUT_SETS[0], [None, "b, ...", None])


@pytest.fixture(scope="module")
def expected():
    return [jax.jit(run_all_cases)(*inputs) for inputs in INPUT_SETS]


@pytest.fixture(scope="module", params=["tensorflow", "tflite", "tfjs"])
def results(request, module, expected, tmp_path_factory):
    converter = {"tflite": convert_with_tflite_converter, "tfjs": convert_with_tfjs_converter}.get(request.param)
    run = converter(module, tmp_path_factory.mktemp("stock")) if converter else load_tf_module(module)
    return [jax.tree.structure(expected[0]).unflatten(run(*inputs)) for inputs in INPUT_SETS]


@pytest.mark.parametrize("name", CASES)
def test_converters_preserve_semantics(name, results, expected):
    for actual, reference in zip(results, expected):
        jax.tree.map(assert_close, actual[name], reference[name])
