"""Pallas kernels in interpret mode, which JAX itself runs as a loop of ordinary operations over the grid."""

from typing import Any


def interpret_pallas_call(*operands: Any, interpret: Any, **params: Any) -> Any:
    """Compute a `pallas_call` in JAX code. Return None unless it has `interpret=True`."""
    from jax._src.pallas import hlo_interpreter  # importing Pallas is slow, and most programs do not use it

    return hlo_interpreter.pallas_call_hlo_interpret(*operands, **params) if interpret is True else None
