"""Rejecting functions that update the state of a library's modules, while leaving those modules intact."""

from collections.abc import Callable

from noxla.frontend.state.flax_modules import protect_flax_modules
from noxla.frontend.state.keras_variables import intercept_keras_writes


def call_without_state_writes[T](function: Callable[..., T], *args: object) -> T:
    """Call `function` under a JAX trace. Each write to a module's state becomes a marker, and has no other effect."""
    with protect_flax_modules(function), intercept_keras_writes():
        return function(*args)
