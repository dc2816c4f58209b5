"""Removes ops on empty arrays, on which the runtimes' kernels throw or return undefined results."""

import numpy as np
from jax import lax

from noxla_rules.ops.tf_ops import TFOp
from noxla_rules.value import Array, Node, Replacement, Value, is_static

_IDENTITY_ELEMENTS = {"reduce_sum": 0, "reduce_prod": 1, "reduce_or": 0, "reduce_xor": 0, "reduce_and": -1}
_SUMMING_OPS = ("dot_general", "conv_general_dilated", "matmul", "reduce_window_sum")


def is_empty(x: Value) -> bool:
    return 0 in x.shape


def fold_empty_tensors(node: Node) -> Replacement:
    """op(x) -> empty constant, concatenate(x, empty) -> x, and reduce(empty) -> broadcast(identity element).

    pad(empty, fill) -> broadcast(fill), and dynamic_update_slice(x, empty) -> x.
    """
    if isinstance(node.primitive, TFOp) or not node.outputs:
        return None
    result = node.outputs[0]
    if all(map(is_empty, node.outputs)):
        is_canonical = node.op == "reshape" and node.inputs[0].op == "constant"
        if is_canonical or not all(isinstance(y.dtype, np.dtype) for y in node.outputs):
            return None
        return [_make_empty_like(y) for y in node.outputs]
    if not any(map(is_empty, node.inputs)):
        return None
    if node.op == "concatenate":
        return lax.concatenate([x for x in node.inputs if not is_empty(x)], node.params["dimension"])
    if node.op == "pad":
        return lax.broadcast(node.inputs[1], result.shape)
    if node.op in _IDENTITY_ELEMENTS or node.op in _SUMMING_OPS:
        return lax.broadcast(np.array(_IDENTITY_ELEMENTS.get(node.op, 0)).astype(result.dtype), result.shape)
    if node.op == "dynamic_update_slice":
        return node.inputs[0]
    return None


def _make_empty_like(result: Value) -> Array:
    shape, dtype = result.shape, result.dtype
    return np.zeros(shape, dtype) if is_static(shape) else lax.reshape(np.zeros(0, dtype), shape)
