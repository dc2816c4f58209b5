"""Any axis may be symbolic. Each case is exported once, and run at three sizes on every target."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_matches_jax, sample_normal

KERNEL, LAYOUT = sample_normal(3, 4, 2), ("NWC", "WIO", "NWC")


def conv(x, stride=1, **options):
    return lax.conv_general_dilated(x[None], KERNEL, (stride,), dimension_numbers=LAYOUT, **options)


def compute_indices(x):
    return (jnp.abs(x[:, 0]) * 5).astype(np.int32) - 2


# Functions of x[n, 4].
DIFFERENTIABLE = {
    "same convolution": lambda x: conv(x, padding="SAME"),
    "transposed convolution": lambda x: lax.conv_transpose(x[None], KERNEL, (2,), "SAME"),
    "pooling": lambda x: lax.reduce_window(x, -np.inf, lax.max, (3, 1), (2, 1), "SAME"),
    "symbolic window": lambda x: lax.reduce_window(x, 0.0, lax.add, (x.shape[0], 1), (1, 1), "VALID"),
    "cumulative": lambda x: jnp.cumsum(x, 0) + lax.cumsum(x, 0, reverse=True),
    "sort": lambda x: jnp.sort(x, 0),
    "top_k": lambda x: lax.top_k(x.T, 1)[0],
    "scan": lambda x: lax.scan(lambda c, row: (jnp.tanh(c + row),) * 2, x[0], x, reverse=True)[1],
    "pad": lambda x: lax.pad(x, 1.0, [(x.shape[0], 1, 2), (-1, 0, 0)]),
    "pad at the edge": lambda x: jnp.pad(x, ((2, 1), (0, 0)), "edge"),
    "gather": lambda x: x[compute_indices(x)] + jnp.take(x, compute_indices(x), 0, mode="fill", fill_value=3),
    "scatter": lambda x: x.at[compute_indices(x)].add(x),
    "dynamic slices": lambda x: lax.dynamic_update_slice(
        x, lax.dynamic_slice(x, (9, 1), (1, 2)), (compute_indices(x)[0], 0)
    ),
    "arange, eye and tril": lambda x: jnp.tril(x @ x.T) + jnp.eye(x.shape[0]) * jnp.arange(x.shape[0]),
    "repeat and tile": lambda x: jnp.repeat(x, 2, 0) + jnp.tile(x, (2, 1)),
    "roll and reverse": lambda x: jnp.roll(x, 2, 0) + x[::-1],
    "einsum": lambda x: jnp.einsum("ia,ja,jb->ib", x, x, x),
    "softmax": lambda x: jax.nn.softmax(x, 0) + jax.nn.logsumexp(x, 0),
    "linear resize": lambda x: jax.image.resize(x, (2 * x.shape[0], 6), "linear"),
    "resize to a fixed size": lambda x: jax.image.resize(x, (3, 4), "cubic"),
    "nearest resize": lambda x: jax.image.resize(x, (3 * x.shape[0], 4), "nearest"),
    "fft": lambda x: jnp.fft.fft(x, axis=0).real,
    "cond": lambda x: lax.cond(x.sum() > 0, lambda: x / x.shape[0], lambda: jnp.cos(x)),
    "strided slices": lambda x: jnp.concatenate([x[::2], x[1::2], x[-1:]]),
}
FORWARD_ONLY = {
    "strided convolution": lambda x: conv(x, 2, padding="SAME"),
    "other cumulative ops": lambda x: (jnp.cumprod(x, 0), lax.cummax(x, 0), lax.cumlogsumexp(x, 0)),
    "argsort and argmax": lambda x: (
        jnp.argsort(x, 0),
        x.argmax(0),
        jnp.searchsorted(jnp.sort(x[:, 0]), x[:, 1], method="compare_all"),
    ),
    "random numbers": lambda x: (
        jax.random.normal(jax.random.key(1), x.shape),
        jax.random.bits(jax.random.key(2), x.shape),
    ),
    "nonzero": lambda x: jnp.nonzero(x > 0, size=x.shape[0]),
    "sizes as values": lambda x: (x.shape[0] // 2 + x, x.shape[0] % 3 * x, jnp.array(x.shape)),
    "while": lambda x: lax.while_loop(lambda v: v.sum() < 50, lambda v: v * 2 + x.shape[0], jnp.abs(x)),
    "vmap of while": jax.vmap(lambda row: lax.while_loop(lambda v: v.sum() < 9, lambda v: v * 1.5 + 0.1, jnp.abs(row))),
    "fori_loop": lambda x: lax.fori_loop(0, x.shape[0], lambda i, total: total * 0.5 + x[i], x[0]),
    "one_hot and segments": lambda x: (
        jax.nn.one_hot(compute_indices(x), x.shape[0]),
        jax.ops.segment_max(x, compute_indices(x), 3),
    ),
}


def check_at_three_sizes(fn):
    assert_matches_jax(
        fn, sample_normal(5, 4), shapes=["n, 4"], also=[(sample_normal(1, 4, seed=1),), (sample_normal(38, 4, seed=2),)]
    )


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_forward_and_gradient(name):
    def fn(x):
        y, vjp_fn = jax.vjp(DIFFERENTIABLE[name], x)
        return y, vjp_fn(y * 0.5 + 1)

    check_at_three_sizes(fn)


@pytest.mark.parametrize("name", FORWARD_ONLY)
def test_forward(name):
    check_at_three_sizes(FORWARD_ONLY[name])


def test_empty_inputs_and_outputs_beside_a_checked_size():
    def fn(x, y, nothing):
        return x[:, :0], x + y, nothing

    args, other = [(sample_normal(b, 3), sample_normal(b, 3, seed=1), sample_normal(b, 0)) for b in (2, 5)]
    assert_matches_jax(fn, *args, shapes="b, ...", also=[other])
