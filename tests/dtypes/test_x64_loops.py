"""64-bit loop carries on targets without int64: narrowed if they provably fit in int32, and rejected otherwise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import noxla
from support import assert_matches_jax, lower_function, sample_normal

pytestmark = pytest.mark.usefixtures("x64")
X = sample_normal(6)


def run_while(condition, step, start, x):
    """Return the last value of an int64 carry, and a float that depends on the trip count."""
    return lax.while_loop(lambda s: condition(*s), lambda s: (step(s[0]), jnp.sin(s[1]) + 1), (start, x))


def sum_counter(x, n):
    def step(state):
        index, total, x = state
        return index + 1, total + index * 3, x + x[index % 6]

    return lax.while_loop(lambda state: state[0] < 40, step, (0, 7, x))


def nest_loops(x, n):
    def step(state):
        inner_count, x = run_while(lambda i, _: i < state[0], lambda i: i + 2, 0, state[2])
        return state[0] + 1, state[1] + inner_count, x

    return lax.while_loop(lambda state: state[0] < 5, step, (0, 0, x))


def count_positives(x, n):
    return lax.scan(lambda count, value: (count + (value > 0), count), 0, jnp.tile(x, 8))


def branch_on_counter(x, n):
    def step(index):
        return lax.cond(x[0] > 0, lambda: index + 1, lambda: index + 2)

    return run_while(lambda i, _: i < 9, step, 0, x)


FITTING = {
    "constant_limit": lambda x, n: run_while(lambda i, _: i < 5, lambda i: i + 1, 0, x),
    "argument_limit": lambda x, n: run_while(lambda i, _: i < n, lambda i: i + 1, 0, x),
    "countdown": lambda x, n: run_while(lambda i, _: i > 0, lambda i: i - 1, n.astype(np.int64), x),
    "early_exit": lambda x, n: run_while(lambda i, x: (x.min() < 1.9) & (i <= 100), lambda i: i + 3, 0, x),
    "negated_exit": lambda x, n: run_while(lambda i, x: ~((i >= 7) | (x.min() > 1.9)), lambda i: i + 1, 0, x),
    "inequality": lambda x, n: run_while(lambda i, _: i != 5, lambda i: i + 1, 0, x),
    "doubling": lambda x, n: run_while(lambda i, _: i < 1000, lambda i: i * 2, 1, x),
    "no_iterations": lambda x, n: run_while(lambda i, _: i < 5, lambda i: i + 1, 8, x),
    "vmap": lambda x, n: jax.vmap(lambda x: run_while(lambda i, x: (i < 9) & (x < 1.9), lambda i: i + 1, 0, x))(x),
    "indexing": lambda x, n: lax.fori_loop(0, n.astype(np.int64), lambda i, y: y + x[i], x),
    "modular": lambda x, n: lax.scan(lambda state, _: ((state * 75 + 74) % 65537, state), 1, length=48),
    "sum": sum_counter,
    "nested": nest_loops,
    "conditional_count": count_positives,
    "branch": branch_on_counter,
}

OVERFLOWING = {
    "inclusive_limit": lambda x, n: run_while(lambda i, _: i <= n, lambda i: i + 1, 0, x),
    "large_step": lambda x, n: run_while(lambda i, _: i < n, lambda i: i + 2, 0, x),
    "no_limit": lambda x, n: run_while(lambda _, x: x.min() < 1.9, lambda i: i + 1, 0, x),
    "either_condition": lambda x, n: run_while(lambda i, x: (i < 5) | (x.min() < 1.9), lambda i: i + 1, 0, x),
    "skipped_limit": lambda x, n: run_while(lambda i, _: i != 5, lambda i: i + 2, 0, x),
    "wrong_direction": lambda x, n: run_while(lambda i, x: (i < 5) & (x.min() < 1.9), lambda i: i - 1, 0, x),
    "large_start": lambda x, n: run_while(lambda i, _: i > 0, lambda i: i // 2, 2**40, x)[1],
    "large_sum": lambda x, n: lax.fori_loop(0, 100_000, lambda i, total: total + i, 0) > n,
    "product": lambda x, n: lax.fori_loop(0, 400, lambda i, product: product * 3, n.astype(np.int64)) > 0,
}


@pytest.mark.parametrize("name", FITTING)
def test_a_carry_that_fits_is_narrowed(name):
    assert_matches_jax(FITTING[name], X, np.int32(4), also=[(-X, np.int32(0))], targets="tflite")


@pytest.mark.parametrize("name", OVERFLOWING)
def test_a_carry_that_may_overflow_is_rejected(name):
    with pytest.raises(noxla.UnsupportedError, match="not known to fit in int32"):
        lower_function(OVERFLOWING[name], X, np.int32(4))


def test_a_symbolic_trip_count():
    def sum_elements(x):
        return lax.fori_loop(0, x.shape[0], lambda i, total: total + x[i], np.float32(0))

    assert_matches_jax(sum_elements, X, shapes="n", also=[(sample_normal(9),)], targets=("tflite", "tfjs"))
