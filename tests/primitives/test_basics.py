import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_matches_jax, sample_integers, sample_normal


def test_dense_layer():
    weights, bias = sample_normal(5, 7), sample_normal(7, seed=1)
    assert_matches_jax(
        lambda x: jax.nn.relu(x @ weights + bias), sample_normal(3, 5), shapes=["b, ..."], also=[(sample_normal(1, 5),)]
    )


def test_size_as_a_value():
    assert_matches_jax(
        lambda x: x.sum(0) / x.shape[0], sample_normal(3, 5), shapes=["b, ..."], also=[(sample_normal(8, 5),)]
    )


@pytest.mark.parametrize(
    "equation",
    ["ij,jk->ik", "bqhd,bkhd->bhqk", "ij,ij->i", "i,j->ij", "abij,abjk->baki", "abcij,abcjk->abcik", "i,i->"],
)
def test_einsum(equation):
    sizes = dict(zip("abcijkqhd", [2, 3, 2, 4, 5, 6, 3, 2, 7]))
    x, y = (
        sample_normal(*(sizes[axis] for axis in term), seed=len(term)) for term in equation.split("->")[0].split(",")
    )
    assert_matches_jax(
        lambda x, y: [jnp.einsum(equation, a, b) for a, b in ((x, y), (x, np.asarray(Y)), (np.asarray(X), y))],
        (X := x),
        (Y := y),
    )


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.bool_])
def test_data_movement_at_rank_eight(dtype):
    def fn(x):
        padded = lax.pad(x, np.ones((), dtype), [(1, -1, 1), *[(0, 0, 0)] * 6, (-1, 2, 0)])
        broadcast = jnp.broadcast_to(x[:, :1, :, :1, :, :1], x.shape)
        return x.transpose(7, 5, 3, 1, 6, 4, 2, 0), padded, x[::-1, :, 1:, ..., ::2], jnp.concatenate([x, broadcast], 3)

    assert_matches_jax(fn, sample_integers(0, 2 if dtype == np.bool_ else 99, 2, 2, 3, 2, 2, 2, 2, 3, dtype=dtype))


def test_arithmetic_and_reductions_at_rank_eight():
    def fn(x):
        return x + x[:1, :, :1, :, :1, :, :1], x.sum((0, 2, 4, 6)), x.max((1, 7)), x.argmax(3), jnp.where(x > 0, x, 2)

    assert_matches_jax(fn, sample_normal(2, 2, 3, 2, 2, 2, 2, 3))


def test_extrema_keep_nan_and_infinities():
    x = np.array([[5, np.nan, 1], [np.inf, -np.inf, 0], [-np.inf] * 3, [2, 7, 7], [np.inf, np.nan, np.nan]], np.float32)

    def fn(x):
        return x.max(1), x.min(1), x.argmax(1), x.argmin(1), jnp.maximum(x, x[::-1]), jnp.minimum(1, x), jax.nn.relu(x)

    assert_matches_jax(fn, x)


def test_rsqrt_at_special_values():
    assert_matches_jax(lax.rsqrt, np.array([0, np.inf, -1, 4, 1e-30, np.nan], np.float32))


def test_empty_arrays():
    assert_matches_jax(
        lambda x, y: (x + 1, x.sum(0), x.T @ x, jnp.concatenate([x, y]), jnp.pad(x, 1)),
        sample_normal(0, 3),
        sample_normal(2, 3),
    )


def test_results_that_are_inputs_constants_or_repeats():
    assert_matches_jax(lambda x, unused: (x, x, jnp.ones(3), x + 1, x + 1), sample_normal(2), sample_normal(3))


def test_loop_that_swaps_its_carries():
    def fn(n, a, b):
        return lax.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + s[2], s[1], s[1]), (0, a, b, b))

    assert_matches_jax(
        fn,
        np.int32(6),
        sample_normal(3),
        sample_normal(3, seed=1),
        also=[(np.int32(0), sample_normal(3), sample_normal(3, seed=1))],
    )


def test_loop_under_vmap_uses_a_symbolic_size():
    def fn(x):
        return jax.vmap(lambda v: lax.while_loop(lambda v: v < 20, lambda v: v * 2 + x.shape[0], v))(jnp.abs(x))

    assert_matches_jax(fn, sample_normal(3), shapes=["b"], also=[(sample_normal(1),), (sample_normal(6),)])


def test_switch_clamps_its_index():
    def fn(index, x):
        return lax.switch(index, [jnp.sin, lambda x: x * 2, lambda x: x, jnp.ones_like], x)

    assert_matches_jax(fn, np.int32(0), sample_normal(3), also=[(np.int32(i), sample_normal(3)) for i in (-1, 1, 2, 9)])
