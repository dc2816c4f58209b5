"""Floats of under 32 bits, which are stored in float32 and rounded after each op."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from noxla.passes.legalize.types.utils import get_op_kind
from noxla_rules.errors import LoweringError
from noxla_rules.ops.traits import OpKind
from noxla_rules.primitives.math.precision import round_to_dtype
from noxla_rules.value import Array, Node

# The results of these ops are representable in the dtype of their operands.
_EXACT_OPS = ("neg", "abs", "sign", "floor", "ceil", "round", "rem")


def is_small_float(dtype: np.dtype) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating)) and dtype.itemsize < 4


def emulate_op(node: Node, operands: Sequence[Array]) -> Sequence[Array]:
    """op(x: float16) -> round_to_dtype(op(x: float32), float16)."""
    if node.op == "reduce_precision" and node.params["exponent_bits"] >= jnp.finfo(node.outputs[0].dtype).nexp:
        results = node.bind(*operands, exponent_bits=8)  # the exponent range is not reduced, so subnormals are kept
    else:
        results = node.bind(*operands)
    is_exact = node.op in _EXACT_OPS or (node.op == "activation" and node.params["kind"] in ("Relu", "Relu6"))
    if is_exact or get_op_kind(node) in (OpKind.DATA_MOVEMENT, OpKind.COMPARISON):
        return results
    return [
        round_to_small_float(y, old.dtype) if is_small_float(old.dtype) else y for y, old in zip(results, node.outputs)
    ]


def round_to_small_float(x: Array, dtype: np.dtype) -> Array:
    """Round a float32 or float64 array to the nearest value of `dtype`, with ties to even."""
    with np.errstate(all="ignore"):
        nan, minus_one = np.array([np.nan, -1], np.float32).astype(dtype).astype(np.float32)
    if not np.isnan(nan) or minus_one != -1:
        raise LoweringError(f"noxla cannot round to {dtype}.", "Use a float type that has NaN and a sign.")
    return round_to_dtype(x, dtype=dtype)
