"""What JAX knows about how a primitive is compiled."""

import inspect
from collections.abc import Callable
from typing import Any

from jax._src.interpreters import mlir
from jax.extend.core import Primitive


def get_jax_definition(primitive: Primitive) -> Callable[..., Any] | None:
    """Return the JAX function that defines `primitive` through `mlir.lower_fun`, or None."""
    for table in (mlir._lowerings, mlir._platform_specific_lowerings["cpu"]):
        rule = getattr(table.get(primitive), "rule", None)
        if getattr(rule, "__qualname__", "") == "lower_fun.<locals>.f_lowered":
            return inspect.getclosurevars(rule).nonlocals["fun"]  # type: ignore[arg-type]
    return None
