"""Exporting the module objects of Flax and Keras as functions, without importing those libraries."""

import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeGuard


def _is_instance(value: object, module: str, name: str) -> TypeGuard[Any]:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def check_exportable(fun: object) -> None:
    """Raise if `fun` cannot be traced by JAX in its current state."""
    if not callable(fun):
        raise TypeError(f"fun must be a function or a module object, and is a {type(fun).__name__}.")
    if _is_instance(fun, "flax.linen", "Module") and fun.scope is None:
        raise ValueError("This Flax module has no weights. Export module.bind(variables).")
    if _is_instance(fun, "keras", "Layer"):
        if (backend := sys.modules["keras"].backend.backend()) != "jax":
            raise ValueError(f"Keras is running on {backend}. Set KERAS_BACKEND=jax before it is imported.")
        if not fun.built:
            raise ValueError("This Keras model has no weights yet. Build it, or call it once, before exporting it.")


def get_signature(fun: Callable[..., object]) -> inspect.Signature | None:
    try:
        return inspect.signature(fun.call if _is_instance(fun, "keras", "Layer") else fun)
    except TypeError, ValueError:  # A function that is implemented in C may have no signature.
        return None


def get_error_advice(error: Exception) -> str | None:
    """Return a hint for an error that a library raised while its module was traced."""
    if _is_instance(error, "flax.errors", "TraceContextError"):
        return (
            "The module changes its own state, and an exported model is stateless. Call model.eval() first, "
            "or pass the state in and out with nnx.split and nnx.merge."
        )
    return None
