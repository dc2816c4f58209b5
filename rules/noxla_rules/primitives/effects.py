"""Effects, the tokens that order them, and arrays whose contents are unspecified."""

import jax.numpy as jnp
import numpy as np

from noxla_rules.registry import inline
from noxla_rules.value import Array, Shape, Value


@inline("debug_print", "debug_callback", "inspect_sharding", "dce_sink", "check")
def remove_debug_effect(*operands: Value, **params: object) -> list[Array]:
    """These have no results. A `check` that `checkify` has not converted to a value is a `debug_check`."""
    return []


@inline("create_token", "after_all")
def inline_token(*tokens: Value) -> Array:
    return np.zeros(0, bool)


@inline("tie")
def remove_tie(dependency: Value, x: Value) -> Array:
    return x


@inline("empty", "empty2")
def inline_empty(
    *, dtype: np.dtype, shape: Shape = (), out_sharding: object = None, memory_space: object = None
) -> Array:
    return jnp.zeros(shape, dtype)
