"""TF.js passes some kernel arguments through float32. An int32 above 2**24 must not be rounded on the way."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_matches_jax, sample_integers

LARGE = 2**31 - 1
X = sample_integers(2**31 - 60, 2**31 - 1, 3, 6)
FUNCTIONS = {
    "pad": lambda x, fill: (jnp.pad(x, 1, constant_values=fill), jnp.pad(x, (0, 2), constant_values=2**24 + 1)),
    "interior_pad": lambda x, fill: lax.pad(x, fill, [(1, 0, 1), (-1, 2, 2)]),
    "unsigned_pad": lambda x, fill: jnp.pad(x.astype(np.uint32), 1, constant_values=np.uint32(2**31 + 1)),
    "fill": lambda x, fill: (jnp.full((x.shape[0], 700), fill), jnp.full((x.shape[0], 700), LARGE - 2)),
    "broadcast": lambda x, fill: jnp.broadcast_to(x[..., None], (*x.shape, 300)),
    "min_pool": lambda x, fill: lax.reduce_window(x, LARGE, lax.min, (2, 2), (1, 1), [(2, 1), (1, 2)]),
    "max_pool": lambda x, fill: lax.reduce_window(-x, -LARGE, lax.max, (2, 2), (1, 1), [(2, 1), (1, 2)]),
    "cumulative": lambda x, fill: (lax.cummin(x, 1), lax.cummax(-x, 1), jnp.cumsum(x, 1)),
    "reductions": lambda x, fill: (x.min(1), x.max(1), x.sum(1), x.argmax(1), x.argmin(1)),
    "clip": lambda x, fill: (jnp.clip(x, LARGE - 40, LARGE - 20), jnp.where(x > LARGE - 30, x, fill)),
    "sort": lambda x, fill: (jnp.sort(x), lax.top_k(x, 3)[0], x[:, ::-2]),
    "gather_fill": lambda x, fill: x.at[:, x[0] % 9].get(mode="fill", fill_value=LARGE - 4),
    "scatter": lambda x, fill: (x.at[:, x[0, 0] % 6].set(fill), x.at[:, x[0] % 6].min(x - 5)),
    "range": lambda x, fill: jnp.arange(x.shape[0]) + (LARGE - 99),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_large_values_are_exact(name):
    others = [(X[:2], np.int32(-(2**24) - 1))]
    assert_matches_jax(FUNCTIONS[name], X, np.int32(LARGE), shapes=["b + 1, 6", None], also=others, targets="tfjs")


def test_the_portable_target_pads_exactly():
    assert_matches_jax(FUNCTIONS["pad"], X, np.int32(LARGE), targets="portable")
