"""The Pallas primitives that remain in a kernel after JAX's interpreter has removed its references and its grid."""

import jax.numpy as jnp
from jax import lax

from noxla_rules.registry import inline
from noxla_rules.value import Array, Value


@inline("multiple_of")
def remove_alignment_hint(x: Value, *, values: object) -> Array:
    return x


@inline("reciprocal")
def inline_reciprocal(x: Value, *, approx: bool, full_range: bool) -> Array:
    """As in JAX's interpreter, `approx` computes in bfloat16 and `full_range` has no effect."""
    return lax.reciprocal(x.astype(jnp.bfloat16)).astype(x.dtype) if approx else lax.reciprocal(x)
