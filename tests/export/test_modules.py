"""The module objects of neural network libraries, passed directly to the exporters."""

import equinox as eqx
import flax.linen as nn
import jax
import pytest
from flax import nnx

import edge_export
from support import assert_close, sample_normal


def test_flax_linen(tmp_path):
    module, x = nn.Sequential([nn.Dense(8), nn.LayerNorm()]), sample_normal(2, 4)
    bound = module.bind(module.init(jax.random.key(0), x))

    assert_close(edge_export.to_tflite(bound, (x,), tmp_path / "m")(x), bound(x))
    with pytest.raises(ValueError, match=r"module.bind\(variables\)"):
        edge_export.to_tflite(module, (x,), tmp_path / "m")


def test_flax_nnx(tmp_path):
    rngs, x = nnx.Rngs(0), sample_normal(3, 4)
    module = nnx.Sequential(nnx.Linear(4, 8, rngs=rngs), nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))

    with pytest.raises(Exception, match=r"Call model.eval\(\) first"):
        edge_export.to_tfjs(module, (x,), tmp_path / "m")
    module.eval()
    assert_close(edge_export.to_tfjs(module, (x,), tmp_path / "m", polymorphic_shapes="b, 4")(x[:1]), module(x[:1]))


def test_equinox(tmp_path):
    module, x = eqx.nn.MLP(4, 2, 8, 2, key=jax.random.key(0)), sample_normal(4)
    assert_close(edge_export.to_tflite(module, (x,), tmp_path / "m")(x), module(x))
