"""Batches one op of a scan's body over all steps, along a new leading axis."""

from collections.abc import Sequence

from jax import lax

from noxla_rules.ops import core
from noxla_rules.ops.traits import ELEMENTWISE, REDUCTIONS
from noxla_rules.value import Array, Dim, Node, Value


def can_batch(node: Node, is_batched: Sequence[bool]) -> bool:
    """Return True if `emit_batched` supports `node`. `is_batched` marks the operands that differ between steps."""
    if node.op == "take":
        return not all(is_batched)
    if node.op == "linear":
        return not any(is_batched[1:])
    other_ops = ("reshape", "transpose", "slice", "concatenate", "broadcast_in_dim", "softmax", "mean")
    return node.op in ELEMENTWISE or node.op in REDUCTIONS or node.op in other_ops


def emit_batched(node: Node, operands: Sequence[Array], is_batched: Sequence[bool], length: Dim) -> Value:
    x, params, shape = operands[0], node.params, (length, *node.outputs[0].shape)

    def expand_rank(x: Array, has_batch_axis: bool) -> Array:
        batch_shape, step_shape = (x.shape[:1], x.shape[1:]) if has_batch_axis else ((1,), x.shape)
        return lax.reshape(x, (*batch_shape, *(step_shape or [1] * (len(shape) - 1))))

    if node.op in ELEMENTWISE:
        return node.bind(*map(expand_rank, operands, is_batched))[0]
    if "axes" in params:
        return node.bind(x, axes=tuple(axis + 1 for axis in params["axes"]))[0]
    match node.op:
        case "reshape":
            return lax.reshape(x, shape)
        case "broadcast_in_dim":
            return lax.broadcast_in_dim(expand_rank(x, True), shape, range(len(shape)))
        case "transpose":
            return lax.transpose(x, (0, *(axis + 1 for axis in params["permutation"])))
        case "slice":
            strides = params["strides"] and (1, *params["strides"])
            return lax.slice(x, (0, *params["start_indices"]), (length, *params["limit_indices"]), strides)
        case "concatenate":
            parts = [y if is_batched[i] else lax.broadcast(y, (length,)) for i, y in enumerate(operands)]
            return lax.concatenate(parts, params["dimension"] + 1)
        case "take" if is_batched[0]:
            return core.take(*operands, axis=params["axis"] + 1)
        case "take":
            axis = params["axis"]
            return lax.transpose(core.take(*operands, axis=axis), (axis, *range(axis), *range(axis + 1, len(shape))))
    return node.bind(*operands)[0]
