"""Random programs match JAX's results, whichever rewrites they trigger."""

import random

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from passes.blocks import BLOCKS, CANCELING_BLOCKS
from support import assert_matches_jax, sample_normal

X = sample_normal(2, 8, 8, 16)
CONSTANT, OFFSET = np.full(X.shape, 2, np.float32), X / 4 + 2
LARGE_CONSTANT, LARGE_MEAN = np.full(X.shape, 200, np.float32), np.round(X * 2) + 4096
SEEDS = st.integers(0, 1 << 16)
DETERMINISTIC = settings(deadline=None, database=None, derandomize=True, suppress_health_check=list(HealthCheck))


def build_program(steps):
    def fn(x):
        extra_outputs = []
        for block, seed in steps:
            rng = random.Random(seed)

            def maybe_output(y, rng=rng):
                extra_outputs.extend([y] * (rng.random() < 0.2))
                return y

            x = block(rng, x, maybe_output)
        return x, extra_outputs

    return fn


def check_program(steps, target, is_symbolic, inputs=()):
    assert_matches_jax(
        build_program(steps),
        X,
        shapes=["b, ..."] if is_symbolic else None,
        also=[(x,) for x in inputs],
        targets=target,
        rtol=5e-4,
    )


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.__name__)
@settings(DETERMINISTIC, max_examples=10)
@given(SEEDS, st.sampled_from(["tflite", "tfjs"]), st.booleans())
def test_a_pattern_or_its_negative_case(block, seed, target, is_symbolic):
    check_program([(block, seed)], target, is_symbolic, [CONSTANT, OFFSET])


@pytest.mark.parametrize("block", CANCELING_BLOCKS, ids=lambda block: block.__name__)
@settings(DETERMINISTIC, max_examples=12)
@given(SEEDS, st.sampled_from(["tflite", "tfjs"]), st.booleans())
def test_a_pattern_that_cancels_a_large_mean(block, seed, target, is_symbolic):
    check_program([(block, seed)], target, is_symbolic, [CONSTANT, OFFSET, LARGE_CONSTANT, LARGE_MEAN])


@pytest.mark.parametrize("count", [12, pytest.param(1000, marks=[pytest.mark.exhaustive, pytest.mark.timeout(3600)])])
def test_chains_of_patterns(count):
    @settings(DETERMINISTIC, max_examples=count)
    @given(st.lists(st.tuples(st.sampled_from(BLOCKS), SEEDS), min_size=2, max_size=4), st.data())
    def check_chain(steps, data):
        check_program(steps, data.draw(st.sampled_from(["tflite", "tfjs", "portable"])), data.draw(st.booleans()))

    check_chain()
