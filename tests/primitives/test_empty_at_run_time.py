"""A symbolic size may be 0 only at run time: `x[1:]` at n = 1, or an image that is smaller than a window."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_matches_jax, get_op_types, sample_normal

MATRIX, BIAS = sample_normal(4, 8, seed=1), sample_normal(8, seed=2)
KERNEL, DEPTHWISE_KERNEL = sample_normal(3, 3, 4, 4, seed=3), sample_normal(3, 3, 1, 4, seed=4)


def to_indices(x):
    return (jnp.abs(x) * 2).astype(np.int32)


def convolve(x, padding, stride=1, kernel=KERNEL):
    layout, group_count = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // kernel.shape[2]
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, None, None, layout, group_count)


def attend(x):
    weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", x, x))
    return jnp.einsum("bhqk,bkhd->bqhd", weights, x).sum(1)


def max_pool(x):
    return nn.max_pool(x, (2, 2), (2, 2))


# Functions of x[n, 4] and its tail y = x[1:].
ROW_FUNCTIONS = {
    "elementwise": lambda x, y: (jnp.tanh(y) * y + x[0], jnp.exp(y) / 2, jnp.maximum(y, x[0]), jnp.abs(y) ** 1.5),
    "sine": lambda x, y: jnp.sin(y),
    "select": lambda x, y: (jnp.where(y > 0, y, x[0]), (y > x[0]) & (y < 1), y.astype(np.int32) // 3),
    "sum": lambda x, y: (y.sum(), y.sum(0), y.sum(1), y.T.sum(1)),
    "mean": lambda x, y: (y.mean(0), y.mean(1), y.var()),
    "integer sum": lambda x, y: ((y != x[:-1]).sum(), to_indices(y).sum(0), to_indices(y).sum(1)),
    "product": lambda x, y: (y.prod(0), y.prod(1), to_indices(y).prod(0)),
    "maximum": lambda x, y: (jnp.tanh(y).max(0, initial=-5.0), y.min(initial=np.inf), y.max(1)),
    "exponential maximum": lambda x, y: jnp.exp(y).max(0, initial=-5.0),
    "integer maximum": lambda x, y: (to_indices(y).max(0, initial=-3), to_indices(y).min(initial=99)),
    "any and all": lambda x, y: ((y > 0).any(0), (y > 0).all(), (y > 0).any(1)),
    "argmax": lambda x, y: y.argmax(1),
    "softmax": lambda x, y: jax.nn.softmax(y, 1),
    "softmax of no elements": lambda x, y: jax.nn.softmax(y, 0),
    "logsumexp": lambda x, y: jax.nn.logsumexp(y, 0),
    "dense": lambda x, y: jax.nn.relu(y @ MATRIX + BIAS),
    "empty contraction": lambda x, y: y.T @ y,
    "empty rows and columns": lambda x, y: (y @ x.T, x @ y.T),
    "empty batch of products": lambda x, y: jnp.einsum("nab,nbc->nac", y.reshape(-1, 2, 2), y.reshape(-1, 2, 2)),
    "cumsum": lambda x, y: (jnp.cumsum(y, 0), jnp.cumsum(y, 1), jnp.cumsum(to_indices(y), 0)),
    "cummax": lambda x, y: (lax.cummax(y, 0), jnp.cumprod(y, 1)),
    "transpose and reverse": lambda x, y: (y.T, jnp.flip(y, 0), jnp.flip(y, 1)),
    "slice": lambda x, y: (lax.slice_in_dim(y, 1, 3, axis=1), lax.slice_in_dim(y, 0, 4, 2, axis=1), x[1::2]),
    "concatenate": lambda x, y: (jnp.concatenate([y, x]), jnp.concatenate([y, y], 1)),
    "pad": lambda x, y: (
        jnp.pad(y, 1),
        jnp.pad(y, ((0, 0), (1, 1)), constant_values=2),
        jnp.pad(y, 1, constant_values=3),
    ),
    "broadcast": lambda x, y: (jnp.broadcast_to(x[0], y.shape), jnp.ones_like(y), jnp.tile(y, (2, 2))),
    "arange": lambda x, y: jnp.arange(y.shape[0]),
    "gather at no indices": lambda x, y: (x[to_indices(y[:, 0])], jnp.asarray(MATRIX)[to_indices(y)]),
    "gather from no rows": lambda x, y: jnp.take(y, to_indices(x[0]), 1),
    "scatter add": lambda x, y: x.at[to_indices(y[:, 0])].add(y),
    "scatter set": lambda x, y: x.at[to_indices(y[:, 0]) * 0 + jnp.arange(y.shape[0])].set(y),
    "scatter max": lambda x, y: x.at[to_indices(y[:, 0])].max(y),
    "scatter into no rows": lambda x, y: y.at[:, to_indices(x[0, :1])].add(1.0),
    "update slice": lambda x, y: (lax.dynamic_update_slice(x, y, (to_indices(x[0, 0]), 0)), x.at[1:].set(2 * y)),
    "sort rows": lambda x, y: (jnp.sort(y, 1), lax.top_k(y, 2)),
    "sort columns": lambda x, y: jnp.sort(y, 0),
    "scan": lambda x, y: lax.scan(lambda state, row: (jnp.tanh(state + row),) * 2, x[0], y),
    "cond": lambda x, y: lax.cond(x[0, 0] > 0, lambda: y.sum(0), lambda: (y * y).sum(0) + 1),
    "convolution of no images": lambda x, y: convolve(y[:, None, None], "SAME"),
    "kernel gradient": lambda x, y: jax.grad(lambda k: convolve(y[:, None, None], "SAME", kernel=k).sum())(KERNEL),
    "single column": lambda x, y: (jnp.where(x[1:, 0] > 0, x[1:, 1], 2), jnp.broadcast_to(x[0, 0], y.shape[:1])),
    "pool of no images": lambda x, y: max_pool(y.reshape(-1, 2, 2, 1)),
    "fft": lambda x, y: jnp.fft.rfft(y).real,
    "random": lambda x, y: jax.random.uniform(jax.random.key(0), y.shape),
}
# Functions of x[1, h, w, 4].
IMAGE_FUNCTIONS = {
    "max pool": max_pool,
    "overlapping max pool": lambda x: nn.max_pool(x, (3, 3), (2, 2)),
    "average pool": lambda x: (nn.avg_pool(x, (2, 2), (2, 2)), nn.avg_pool(x, (3, 2))),
    "convolution": lambda x: (convolve(x, "VALID"), convolve(x, "VALID", 2)),
    "depthwise convolution": lambda x: convolve(x, "VALID", kernel=DEPTHWISE_KERNEL),
    "convolution of padding alone": lambda x: convolve(max_pool(x), [(2, 2), (2, 2)]),
    "transposed convolution": lambda x: lax.conv_transpose(max_pool(x), KERNEL, (2, 2), "SAME"),
    "network": lambda x: max_pool(jax.nn.relu(convolve(y := max_pool(x), "SAME") + y)).sum((1, 2)) @ MATRIX,
    "upsampling": lambda x: max_pool(x).repeat(2, 1).repeat(2, 2),
    "attention over patches": lambda x: attend(convolve(x, "VALID", 3).sum(2).reshape(1, -1, 2, 2)),
    "image gradient": jax.grad(lambda x: jnp.tanh(convolve(max_pool(x), "SAME")).sum()),
}


def check_row_function(name, **options):
    sizes = [(sample_normal(n, 4, seed=n),) for n in (1, 2, 1, 7)]
    assert_matches_jax(
        lambda x: ROW_FUNCTIONS[name](x, x[1:]), sample_normal(5, 4), shapes=["n, 4"], also=sizes, **options
    )


def check_image_function(name, **options):
    sizes = [(sample_normal(1, height, width, 4),) for height, width in ((1, 1), (2, 9), (9, 1), (3, 3), (6, 5))]
    assert_matches_jax(IMAGE_FUNCTIONS[name], sample_normal(1, 8, 8, 4), shapes=["1, h, w, 4"], also=sizes, **options)


@pytest.mark.parametrize("name", ROW_FUNCTIONS)
def test_no_rows(name):
    check_row_function(name, targets=("tflite", "tfjs"))


@pytest.mark.parametrize("name", IMAGE_FUNCTIONS)
def test_image_smaller_than_the_window(name):
    check_image_function(name, targets=("tflite", "tfjs", "portable"))


def test_a_network_pads_once_for_each_valid_window():
    def network(x):
        for _ in range(3):
            x = max_pool(jax.nn.relu(convolve(x, "SAME") + x))
        return x

    ops = get_op_types(network, sample_normal(1, 8, 8, 4), shapes=["1, h, w, 4"])
    assert ops.count("Pad") + ops.count("PadV2") == 3


def test_provably_positive_sizes_are_not_padded():
    ops = get_op_types(
        lambda x: convolve(max_pool(x), "SAME", 2), sample_normal(1, 8, 8, 4), shapes=["1, 2 * h, 2 * w, 4"]
    )
    assert not {"Pad", "PadV2", "StridedSlice"} & set(ops)
