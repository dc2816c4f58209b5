"""Verification accepts a rounding tie in floats computed from integers or keys, and still rejects wrong results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

import edge_export
import noxla
from support import sample_integers

IMAGE = sample_integers(0, 256, 1, 64, 64, 3, dtype=np.uint8)


def create_substituted_primitive(reference, replacement):
    """Return a function that is `reference` in JAX and `replacement` in an exported model."""
    primitive = Primitive("substituted")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(reference, multiple_results=False))
    noxla.decomposition(primitive)(replacement)
    return primitive.bind


def resize(image):
    return jax.image.resize(image.astype(np.float32), (1, 96, 96, 3), "linear")


add_rounding_error = create_substituted_primitive(lambda x: x, lambda x: x * np.float32(1 + 2**-22))
TIES = {
    "resize": (lambda x: jnp.round(resize(x)).astype(np.uint8), IMAGE),
    "truncation": (lambda x: resize(x).astype(np.uint8), IMAGE),
    "scan": (lambda x: lax.map(lambda x: jnp.round(resize(x)), x[None]), IMAGE),
    "cond": (lambda x: lax.cond(x.max() > 0, lambda: jnp.round(resize(x)), lambda: 0 * resize(x)), IMAGE),
    "while": (
        lambda x: lax.while_loop(lambda y: y.max() > 200, lambda y: jnp.floor(add_rounding_error(y * -0.1)), x * 1.0),
        IMAGE,
    ),
    "scaling": (lambda x: jnp.floor(add_rounding_error(x * np.float32(-0.1))), IMAGE),
    "uniform": (lambda key: add_rounding_error(jax.random.uniform(key, (9999,)) * 9999).astype(int), jax.random.key(0)),
    "normal": (lambda key: jnp.round(jax.random.normal(key, (9999,)) * 9999).astype(int), jax.random.key(0)),
}


@pytest.mark.parametrize("name", TIES)
def test_a_tie_is_accepted(name, tmp_path):
    function, example = TIES[name]
    model = edge_export.to_tflite(function, (example,), tmp_path / "model")
    assert 0 < np.mean(model(example) != jax.jit(function)(example)) < 0.2


round_half_up = create_substituted_primitive(jnp.round, lambda x: jnp.floor(x + 0.5))
ERRORS = {
    "exact_tie": (lambda x: round_half_up(x * np.float32(0.5)).astype(int), IMAGE),
    "exact_root": (
        lambda x: create_substituted_primitive(jnp.ceil, lambda x: jnp.floor(x) + 1)(jnp.sqrt(x * 1.0)).astype(int),
        IMAGE,
    ),
    "biased_rounding": (
        lambda x: create_substituted_primitive(jnp.round, lambda x: jnp.round(x + 0.05))(resize(x)).astype(int),
        IMAGE,
    ),
    "truncated_samples": (
        lambda key: create_substituted_primitive(jnp.round, jnp.floor)(jax.random.normal(key, (99,)) * 9).astype(int),
        jax.random.key(0),
    ),
}


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_is_rejected(name, tmp_path):
    function, example = ERRORS[name]
    with pytest.raises(edge_export.VerificationError, match="differs in"):
        edge_export.to_tflite(function, (example,), tmp_path / "model")
