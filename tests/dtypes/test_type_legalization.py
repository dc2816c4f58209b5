"""Dtypes that a target lacks, in data-movement ops, loops and branches."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from noxla import UnsupportedError
from support import assert_matches_jax, lower_function, sample_integers, sample_normal

FILE_TARGETS = ["tflite", "tfjs"]


def apply_data_movement(x, index):
    def step(carry, row):
        return row, carry

    return {
        "shuffled": jnp.concatenate([x.T, x.T[::-1]]).reshape(-1)[1::3],
        "picked": (x[index], x.at[index].set(x[0]), lax.dynamic_slice_in_dim(x, index[0], 2)),
        "chosen": lax.select(jnp.broadcast_to(index[0] > 0, x.shape), x, x[::-1]),
        "equal": x == x[0],
        "branch": lax.cond(index[0] > 0, lambda: x[0], lambda: x[1]),
        "loop": lax.fori_loop(0, index[0], lambda _, pair: pair[::-1], (x[0], x[1])),
        "scan": lax.scan(step, x[2], x),
    }


def sample_values(dtype_name):
    if dtype_name == "key":
        return jax.random.split(jax.random.key(0), (4, 3))
    if dtype_name == "complex64":
        return sample_normal(4, 3) + 1j * sample_normal(4, 3, seed=1)
    return (
        sample_normal(4, 3).astype(jnp.dtype(dtype_name))
        if "float" in dtype_name
        else sample_integers(0, 2**32, 4, 3, dtype=dtype_name)
    )


@pytest.mark.parametrize("dtype_name", ["uint32", "int8", "bfloat16", "complex64", "key"])
def test_data_movement_preserves_values(dtype_name):
    x = sample_values(dtype_name)
    assert_matches_jax(
        apply_data_movement, x, np.array([3, 1], np.int32), also=[(x, np.array([0, 2], np.int32))], rtol=0, atol=0
    )


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_narrow_floats_round_their_results(dtype):
    x, y = ((sample_normal(200, seed=seed) * 200).astype(dtype) for seed in range(2))
    assert_matches_jax(lambda x, y: (x + y, x * y, x - y, x < y, jnp.maximum(x, y), -x), x, y, rtol=0, atol=0)


@pytest.mark.parametrize("target", FILE_TARGETS)
@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: x + 1, np.int64),
        (lambda x: x, np.uint64),
        (lambda x: x[::-1] > 0, np.int64),
        (lambda x: x * 2, np.float64),
        (lambda x: x.real, np.complex128),
        (lambda x: (x.astype(np.int64) * x >> 32).astype(np.int32), np.int32),
        (lambda x: (x.astype(np.float64) + 1e-9 - x).astype(np.float32), np.float32),
        (lambda x: x.astype(np.int64), np.uint32),
        (lambda x: x.astype(np.uint64) > 5, np.int32),
        (lambda x: jnp.where(x, 2**40, 0), np.bool_),
        (lambda x: lax.fori_loop(0, x[0], lambda _, n: n * 3, np.int64(1)), np.int32),
    ],
)
def test_64_bit_values_are_rejected_and_never_narrowed(x64, target, function, dtype):
    with pytest.raises(UnsupportedError, match=r"has no (u?int|float)64"):
        lower_function(function, np.ones(3, dtype), target=target)


def test_32_bit_models_export_with_x64_on(x64):
    def model(x, ids):
        total = lax.fori_loop(0, 300, lambda i, total: total + x[i % 4], x[0])
        return x.argmax(1), x[ids] * 2.0, (x > 0).sum(), jnp.where(x > 0, x, 0.0), x.argsort(1), total, x.mean()

    assert_matches_jax(model, sample_normal(4, 3), sample_integers(-4, 4, 5))


def test_float64_keeps_its_precision_in_tensorflow(x64):
    x = np.random.default_rng(0).standard_normal(5)
    assert_matches_jax(lambda x, z: (x + 1e-12 - x, z * z + x), x, x + 1j / 3, targets=["portable", "tensorflow"])
