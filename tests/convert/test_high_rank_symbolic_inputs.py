"""Inputs above rank 4 with several symbolic axes, which the run-time shape check passes through."""

import jax.numpy as jnp
import pytest

from support import assert_matches_jax, export_and_load, sample_integers, sample_normal


@pytest.mark.parametrize(
    ("function", "spec", "first_shape", "second_shape"),
    [
        (lambda clips: clips.mean(1), "b, t, 4, 4, 3", (2, 3, 4, 4, 3), (1, 5, 4, 4, 3)),
        (lambda x: (x.max((1, 3)), jnp.ones(x.shape)), "a, b, c, 2 * d, e, 2", (2, 3, 1, 4, 2, 2), (1, 2, 3, 2, 1, 2)),
    ],
)
def test_float_inputs(function, spec, first_shape, second_shape):
    assert_matches_jax(function, sample_normal(*first_shape), shapes=spec, also=[(sample_normal(*second_shape),)])


def test_integer_and_boolean_inputs():
    def create_arguments(*shape):
        return sample_integers(-9, 9, *shape), sample_normal(*shape) > 0

    first, second = create_arguments(2, 3, 2, 2, 2), create_arguments(3, 1, 2, 2, 2)
    assert_matches_jax(
        lambda x, mask: (x * mask).sum(1), *first, shapes="b, t, ...", also=[second], targets=("tflite", "tfjs")
    )


def test_an_invalid_shape_still_fails(tmp_path):
    run = export_and_load(lambda x: x + 1, (sample_normal(2, 3, 3, 2, 2),), "tfjs", tmp_path, "b, n, n, 2, 2")
    with pytest.raises(RuntimeError, match=r"TF\.js failed"):
        run(sample_normal(2, 4, 1, 2, 2))
