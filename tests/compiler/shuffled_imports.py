"""Imports the compiler's modules in the order that the seed in argv gives, and prints graphs for every target."""

import importlib
import random
import sys
from pathlib import Path

import equinox
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

ROOT = Path(__file__).parents[2]
# These have rules in more than one module.
FUNCTIONS = [
    lambda x: (special.erf(x), special.erfc(x), special.gammaln(x), jnp.tan(x), jnp.log1p(x), jnp.expm1(x)),
    lambda x: (jnp.arctan2(x, x.T), jax.nn.gelu(x, approximate=False), jax.nn.relu(x), jax.nn.softmax(x)),
    lambda x: equinox.error_if(x, x.sum() < 0, "negative"),
    lambda x: [f(y) for y in (x, x.astype(np.int32), x > 0) for f in (jnp.sum, jnp.max, jnp.abs, lambda y: y * y)],
    lambda x: (jnp.exp(x * 1j), x.astype(jnp.bfloat16) ** 2, x[::-1, 1:] @ x[1:], jnp.cumsum(x, 1), jnp.sort(x)),
]

if __name__ == "__main__":
    files = [file.relative_to(ROOT) for file in ROOT.glob("noxla/**/*.py") if file.parent.name != "tf"]
    files += [file.relative_to(ROOT / "rules") for file in ROOT.glob("rules/noxla_rules/**/*.py")]
    modules = sorted(".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files)
    random.Random(sys.argv[1]).shuffle(modules)
    for module in modules:
        importlib.import_module(module)
    from noxla.compiler import TARGETS, compile_jaxpr

    for function in FUNCTIONS:
        for target in TARGETS.values():
            print(compile_jaxpr(jax.make_jaxpr(function)(np.ones((4, 4), np.float32)), target))
