"""Results that JAX computes exactly, or within bounds, lead to JAX's decisions."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_matches_jax, get_op_types, sample_normal

TARGETS = ["tflite", "tfjs"]
INTEGERS = np.arange(4200, dtype=np.float32)


def test_roots_and_powers_of_integers():
    def fn(x, k):
        roots = [
            jnp.sqrt(x),
            x**0.5,
            jnp.abs(lax.complex(3 * k, 4 * k)),
            jnp.hypot(3 * k, 4 * k),
            jnp.cbrt(k[:200] ** 3),
        ]
        roots += [jnp.sqrt(jnp.maximum(x - 1, 0)), k[:100] ** 3]
        return [(jnp.ceil(y), y.astype(np.int32)) for y in roots]

    k = INTEGERS % 800
    assert_matches_jax(fn, k**2, k, targets=[*TARGETS, "portable"], rtol=0, atol=0)


def test_fractional_powers_of_squares():
    assert_matches_jax(lambda x: jnp.ceil(x**1.5), INTEGERS[:200] ** 2, targets=TARGETS, rtol=0, atol=0)


def test_square_root_is_correctly_rounded():
    x = np.concatenate([np.exp(sample_normal(5000) * 8), np.float32([0, np.inf, -1, np.nan, 2.0**-120, 2.0**126])])
    assert_matches_jax(lambda x, root: jnp.sqrt(x) == root, x, np.asarray(jnp.sqrt(x)), targets=TARGETS)


def test_logarithms_of_powers():
    def fn(tens, twos):
        return [jnp.floor(jnp.log10(tens)), jnp.ceil(jnp.log2(twos)), jnp.ceil(lax.rsqrt(twos**2) * twos)]

    tens = np.float32([0, np.inf, -1, *10.0 ** np.arange(-3, 10)])
    assert_matches_jax(fn, tens, np.float32(2.0 ** np.arange(-20, 20)), targets=TARGETS, rtol=0, atol=0)


@pytest.mark.parametrize("repeats", [1, 600])
def test_special_values(repeats):
    def fn(zero, one):
        values = [jnp.cos(zero), jnp.exp(zero), jnp.log(one) + 1, jnp.sin(one * (np.pi / 2)), -jnp.cos(one * np.pi)]
        values += [jnp.tanh(one * 9), jax.nn.sigmoid(zero) * 2, jax.nn.sigmoid(one * 20), -jnp.expm1(one * -30)]
        angles = [jnp.arcsin(one), jnp.arccos(zero), jnp.arccos(-one) / 2, jnp.arctan2(one, one) * 2]
        return [y == 1 for y in values] + [y == np.float32(np.pi / 2) for y in angles]

    assert_matches_jax(fn, np.zeros(8 * repeats, np.float32), np.ones(8 * repeats, np.float32), targets=TARGETS)


def test_bounded_functions_stay_in_the_domain_of_their_consumers():
    def fn(x):
        sine, cosine = jnp.sin(x + np.pi / 2), jnp.cos(x)
        results = [jnp.arcsin(sine), jnp.arccos(-cosine), jnp.sqrt(1 - cosine**2), jnp.log1p(-sine)]
        results += [
            jnp.arctanh(jnp.tanh(x * 2e4)),
            jnp.log(1 - jax.nn.sigmoid(x * 1e5)),
            jnp.sqrt(jnp.expm1(x * 4e4) + 1),
        ]
        return [jnp.isnan(y) for y in results]

    assert_matches_jax(fn, np.linspace(-1e-3, 1e-3, 4097, dtype=np.float32), targets=TARGETS)


@pytest.mark.parametrize("shapes", [None, ["_, h, w, _"]])
def test_averages_of_equal_integers(shapes):
    def fn(x):
        box = lax.conv(x.transpose(0, 3, 1, 2), np.ones((1, 4, 3, 3), np.float32), (1, 1), "VALID") / 36
        averages = [nn.avg_pool(x, (5, 5)), nn.avg_pool(x, (3, 3)), x.mean((1, 2)), x.mean(2), box]
        return [(y == x.max(), jnp.floor(y)) for y in averages]

    test_inputs = [(np.full((1, 7, 41, 4), value, np.float32),) for value in (1, 3, 7, 200, 255)]
    assert_matches_jax(fn, *test_inputs[0], also=test_inputs[1:], shapes=shapes, targets=TARGETS, rtol=0, atol=0)


def test_exactness_crosses_loops_and_branches():
    def fn(x):
        def step(carry, row):
            return (jnp.sqrt(row), carry[0]), jnp.ceil(carry[1])

        _, carried = lax.scan(step, (x[0], x[0]), x)
        stacked = lax.map(lambda row: jnp.sqrt(4 * row), x)
        branch = lax.cond(x[0, 0] > 0, lambda: jnp.sqrt(x / 4), lambda: x)
        operand = lax.cond(x[0, 0] > 0, jnp.ceil, jnp.floor, jnp.sqrt(x * 16))
        count = lax.while_loop(lambda s: (s[1] > 7) & (s[0] < 9), lambda s: (s[0] + 1, jnp.sqrt(s[1])), (0, x[0, 0]))[0]
        return carried, jnp.ceil(stacked), jnp.ceil(branch * 2), operand, count

    assert_matches_jax(fn, np.tile(np.float32([49, 169, 196]), (200, 1)), targets=TARGETS, rtol=0, atol=0)


def test_decisions_after_a_network_leave_it_fused():
    def apply_network(x):
        x = nn.avg_pool(jnp.sqrt(jnp.abs(x)), (3, 3)) @ sample_normal(8, 8)
        x = x + jnp.tanh(jax.nn.standardize(x)) @ sample_normal(8, 8, seed=1)
        return jax.nn.standardize(x).mean((1, 2))

    x = sample_normal(1, 8, 8, 8)
    fused = sorted(get_op_types(apply_network, x))
    assert sorted(get_op_types(lambda x: apply_network(x) > 0.5, x)) == sorted([*fused, "Less"])
    assert get_op_types(lambda x: jax.nn.relu(nn.avg_pool(x, (3, 3))), x) == ["FusedDepthwiseConv2D"]
