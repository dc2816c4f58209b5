"""A function that updates state outside itself is rejected, and that state is unchanged."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import errors, nnx
from jax import lax

import edge_export
import noxla
from support import assert_close, sample_normal

X = sample_normal(3, 4)


@pytest.fixture(params=["to_tflite", "convert"])
def convert_function(request, tmp_path):
    if request.param == "convert":
        return lambda function: noxla.convert(function)(X)
    return lambda function: edge_export.to_tflite(function, (X,), tmp_path / "model", verify=False)


def test_keras_on_jax():
    """Runs in a subprocess, because other tests import Keras with the TensorFlow backend."""
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("keras_state_cases.py")]
    result = subprocess.run(command, env={**os.environ, "KERAS_BACKEND": "jax"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


class Counter(nnx.Module):
    def __init__(self):
        self.count = nnx.Variable(jnp.zeros(()))

    def __call__(self, x):
        self.count[...] += 1
        return x + self.count[...]


@pytest.mark.parametrize("wrap", [lambda module: module, nnx.jit], ids=["plain", "nnx.jit"])
@pytest.mark.parametrize(
    "create_module",
    [Counter, lambda: nnx.BatchNorm(4, rngs=nnx.Rngs(0)), lambda: nnx.Dropout(0.5, rngs=nnx.Rngs(0))],
    ids=["counter", "batch_norm", "dropout"],
)
def test_nnx_state(create_module, wrap, convert_function):
    module, call_module = create_module(), wrap(lambda module, x: module(x))
    with pytest.raises((errors.TraceContextError, ValueError), match="trace level"):
        convert_function(lambda x: call_module(module, x))
    np.testing.assert_array_equal(module(X), create_module()(X))


class Normalizer(nn.Module):
    @nn.compact
    def __call__(self, x, is_training=True, has_dropout=False):
        x = nn.BatchNorm(use_running_average=not is_training, name="norm")(x)
        return nn.Dropout(0.5, deterministic=not has_dropout, name="drop")(x)


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "variable 'batch_stats/norm/mean'"), ({"is_training": False, "has_dropout": True}, "stream 'drop/dropout'")],
)
def test_bound_linen_state(options, message, convert_function):
    def create_module():
        variables = Normalizer().init(jax.random.key(0), X)
        return Normalizer().bind(variables, mutable=["batch_stats"], rngs={"dropout": jax.random.key(1)})

    module, untouched = create_module(), create_module()
    with pytest.raises(noxla.UnsupportedError, match=message):
        convert_function(lambda x: module(x, **options))
    np.testing.assert_array_equal(module(X, **options), untouched(X, **options))
    jax.tree.map(np.testing.assert_array_equal, module.variables, untouched.variables)


def test_a_mutable_linen_collection_that_is_only_read_exports(tmp_path):
    module = Normalizer().bind(
        Normalizer().init(jax.random.key(0), X), mutable=True, rngs={"dropout": jax.random.key(1)}
    )
    model = edge_export.to_tflite(partial(module, is_training=False), (X,), tmp_path / "model")
    assert_close(model(X), X)


def test_equinox_state_is_an_explicit_argument(tmp_path):
    module, state = eqx.nn.make_with_state(eqx.nn.BatchNorm)(4, "batch", mode="batch")
    step = jax.vmap(module, (0, None), (0, None), axis_name="batch")
    model = edge_export.to_tflite(step, (X, state), tmp_path / "model")
    jax.tree.map(assert_close, model(X, state), jax.jit(step)(X, state))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda step: step,
        jax.jit,
        lambda step: lambda x: lax.map(step, x),
        lambda step: lambda x: lax.cond(x[0, 0] > 0, step, jnp.negative, x),
    ],
    ids=["plain", "jit", "scan", "cond"],
)
def test_ref_write(wrap, convert_function):
    total = jax.new_ref(jnp.zeros(()))

    def accumulate(x):
        total[...] += x.sum()
        return x

    with pytest.raises(noxla.UnsupportedError, match="writes to a reference"):
        convert_function(wrap(accumulate))
    assert total[...] == 0
