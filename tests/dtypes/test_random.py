"""jax.random gives JAX's own draws."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random

from support import ALL_TARGETS, assert_matches_jax, get_op_types, sample_normal

RAW_KEY = np.array([0xDEADBEEF, 0x80000001], np.uint32)
FILE_TARGETS = ["tflite", "tfjs"]
exhaustive = partial(pytest.param, marks=pytest.mark.exhaustive)
EXACT = {"rtol": 0, "atol": 0}


def apply_key_operations(key, number):
    return {
        "split": random.split(key, (2, 3)),
        "fold_in": random.fold_in(key, number),
        "seed": random.key(number, impl=random.key_impl(key)),
        "bits": [random.bits(key, (3, 5), dtype) for dtype in (np.uint8, np.uint32)],
    }


def test_raw_keys_give_the_same_bits():
    others = [(np.zeros(2, np.uint32), np.int32(0)), (~np.zeros(2, np.uint32), np.int32(2**31 - 1))]
    assert_matches_jax(apply_key_operations, RAW_KEY, np.int32(-5), also=others)


@pytest.mark.parametrize(
    "impl", ["rbg", "unsafe_rbg", "philox4x32", exhaustive("philox2x32"), exhaustive("threefry4x32"), "threefry2x32"]
)
def test_each_generator_gives_the_same_bits(impl):
    assert_matches_jax(
        apply_key_operations, random.fold_in(random.key(7, impl=impl), 1), np.int32(-5), targets=FILE_TARGETS
    )


def test_non_partitionable_threefry_matches_jax():
    with jax.threefry_partitionable(False):
        assert_matches_jax(apply_key_operations, RAW_KEY, np.int32(3), targets=FILE_TARGETS)


@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
def test_bit_generator_carries_its_counter(algorithm):
    def generate_bits(state):
        return lax.rng_bit_generator(state, (3, 5), np.uint16, algorithm)

    assert_matches_jax(
        generate_bits, np.array([1, 0xFFFFFFFF, 0xFFFFFFFE, 0xFFFFFFFF], np.uint32), targets=FILE_TARGETS
    )


@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
def test_bit_generator_lays_out_a_symbolic_shape_by_its_parity(algorithm):
    def generate_bits(state, x):
        return [lax.rng_bit_generator(state, (*x.shape, *rest), np.uint32, algorithm) for rest in [(), (3,), (5, 4)]]

    state = np.arange(4, dtype=np.uint32)
    assert_matches_jax(
        generate_bits,
        state,
        sample_normal(2),
        shapes=[None, "n"],
        also=[(state, sample_normal(n)) for n in (1, 3, 7)],
        targets=FILE_TARGETS,
    )


def test_uniform_draws_are_exact():
    def draw_samples(key):
        floats = [random.uniform(key, (500,), dtype) for dtype in (jnp.float32, jnp.float16, jnp.bfloat16)]
        return floats, random.bernoulli(key, 0.3, (500,))

    assert_matches_jax(draw_samples, RAW_KEY, **EXACT)


def test_integer_draws_are_exact():
    def draw_samples(key, limit):
        return random.randint(key, (50,), -3, limit), random.permutation(key, 50), random.choice(key, 9, (50,))

    assert_matches_jax(
        draw_samples,
        RAW_KEY,
        np.int32(1000),
        also=[(RAW_KEY, np.int32(2**31 - 1)), (RAW_KEY, np.int32(-3))],
        targets=FILE_TARGETS,
    )


def test_samplers_without_loops():
    def draw_samples(key, logits):
        samplers = (
            random.normal,
            random.exponential,
            random.gumbel,
            random.laplace,
            random.logistic,
            random.rademacher,
        )
        results = {f.__name__: f(key, logits.shape) for f in samplers}
        truncated = random.truncated_normal(key, -1, 2, logits.shape)
        return results | {"truncated": truncated, "categorical": random.categorical(key, logits)}

    assert_matches_jax(draw_samples, random.key(1), sample_normal(40, 5))


REJECTION_SAMPLERS = {
    "gamma": random.gamma,
    "poisson": random.poisson,
    "loggamma": random.loggamma,
    "beta": lambda key, x: random.beta(key, x, x[::-1]),
    "dirichlet": random.dirichlet,
    "t": lambda key, x: random.t(key, x + 1, x.shape),
    "binomial": lambda key, x: random.binomial(key, jnp.ceil(x), 0.4),
    "gamma gradient": lambda key, x: jax.grad(lambda x: random.gamma(key, x).sum())(x),
}


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("gamma", FILE_TARGETS),
        ("poisson", FILE_TARGETS),
        *(exhaustive(name, ALL_TARGETS) for name in REJECTION_SAMPLERS),
    ],
)
def test_rejection_samplers(name, targets):
    assert_matches_jax(REJECTION_SAMPLERS[name], RAW_KEY, np.geomspace(0.2, 90, 12, dtype=np.float32), targets=targets)


def test_draws_of_a_symbolic_shape():
    def add_noise(key, keys, x):
        return x + random.normal(key, x.shape), jax.vmap(partial(random.bits, shape=(2,)))(keys)

    def create_inputs(batch, length):
        return RAW_KEY, random.split(RAW_KEY, batch), sample_normal(batch, length)

    assert_matches_jax(
        add_noise, *create_inputs(3, 4), shapes=(None, "b, 2", "b, n"), also=[create_inputs(1, 1), create_inputs(2, 7)]
    )


def test_keys_advance_through_a_loop():
    def random_walk(key, steps):
        def step(_, state):
            key, subkey = random.split(state[0])
            return key, state[1] + random.uniform(subkey, (3,))

        return lax.fori_loop(0, steps, step, (key, jnp.zeros(3)))

    assert_matches_jax(random_walk, random.key(2), np.int32(4), also=[(random.key(3), np.int32(0))])


def test_64_bit_draws_in_tensorflow(x64):
    def draw_samples(seed):
        key = random.key(seed)
        return random.bits(key, (9,), np.uint64), random.uniform(key, (9,)), random.randint(key, (9,), 0, 2**50)

    assert_matches_jax(draw_samples, np.int64(-(2**40) - 3), targets=["portable", "tensorflow"], **EXACT)


def test_32_bit_draws_export_with_x64_on(x64):
    def draw_samples(key, seed):
        return random.normal(random.split(key)[1], (5,), np.float32), random.bits(random.key(seed), (5,), np.uint32)

    assert_matches_jax(draw_samples, RAW_KEY, np.int32(-3), targets=FILE_TARGETS)


def test_a_constant_key_is_hashed_at_export():
    assert get_op_types(lambda x: x + random.uniform(random.split(random.key(0))[1], x.shape), sample_normal(8)) == [
        "AddV2"
    ]
