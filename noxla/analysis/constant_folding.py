"""Constant folding.

Common primitives run in NumPy, because JAX would compile a kernel for each shape. Data movement
returns views, so weights are not copied until they are written.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive

from noxla_rules.internals.tracing import eval_context
from noxla_rules.value import CONSTANT, Node, Shape, Value

# A result with more elements than this is stored only if it is no larger than its operands.
_MAX_FOLDED_ELEMENTS = 1 << 14
# No larger result is computed from smaller operands, even for analysis.
_MAX_EVALUATED_ELEMENTS = 1 << 22


def can_evaluate(node_inputs: Sequence[Value], result_sizes: Sequence[int]) -> bool:
    return sum(result_sizes) <= max(_MAX_EVALUATED_ELEMENTS, sum(x.size for x in node_inputs))


def should_fold(node: Node) -> bool:
    """Return whether a constant node should become a stored constant, and not be computed when the model runs."""
    elements = sum(value.size for value in node.outputs)
    if node.op == "broadcast_in_dim" and elements > node.inputs[0].size:
        return False
    stored = sum(x.size for x in node.inputs if x.node.primitive is CONSTANT)
    return elements <= max(_MAX_FOLDED_ELEMENTS, stored)


def evaluate_node(root: Node) -> list[np.ndarray]:
    results: dict[Node, list[np.ndarray]] = {}
    stack = [root]
    while stack:
        node = stack[-1]
        if missing := [x.node for x in node.inputs if x.node not in results]:
            stack.extend(missing)
        elif stack.pop() not in results:
            results[node] = _evaluate_op(node, [results[x.node][x.index] for x in node.inputs])
    return results[root]


def _evaluate_op(node: Node, operands: list[np.ndarray]) -> list[np.ndarray]:
    if node.primitive is CONSTANT:
        return [node.params["value"]]
    result = node.outputs[0]
    with np.errstate(all="ignore"):
        if node.op in _OPS_WITH_PARAMS:
            return [np.asarray(_OPS_WITH_PARAMS[node.op](*operands, **node.params), result.dtype)]
        function = _EXACT_OPS.get(node.op) or _OPS_BY_DTYPE_KIND.get(result.dtype.kind, {}).get(node.op)
        if function and all(x.dtype.kind in "biuf" for x in operands) and node.params.get("out_dtype") is None:
            return [np.asarray(function(*operands), result.dtype)]
        if node.op == "convert_element_type" and _is_same_cast_in_numpy(operands[0], result.dtype):
            return [operands[0].astype(result.dtype)]
    with eval_context():
        return [np.asarray(y) for y in jax.jit(node.bind)(*operands)]


def _is_same_cast_in_numpy(x: np.ndarray, dtype: np.dtype) -> bool:
    """NumPy and JAX differ on floats that do not fit an integer type."""
    if dtype.kind in "iu" and x.dtype.kind == "f":
        return bool(((x > np.iinfo(dtype).min - 1) & (x < np.iinfo(dtype).max)).all())
    narrow_floats = ("bfloat16", "float16")
    return all(kind.kind in "biuf" or (kind.name in narrow_floats and dtype.kind == "f") for kind in (x.dtype, dtype))


def _evaluate_broadcast(x: np.ndarray, *, shape: Shape, broadcast_dimensions: Sequence[int], **_: object) -> np.ndarray:
    dims = dict(zip(broadcast_dimensions, x.shape))
    return np.broadcast_to(x.reshape([dims.get(axis, 1) for axis in range(len(shape))]), shape)


def _evaluate_reshape(x: np.ndarray, *, new_sizes: Shape, dimensions: Sequence[int] | None, **_: object) -> np.ndarray:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _evaluate_slice(x: np.ndarray, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _evaluate_iota(*, dtype: np.dtype, shape: Shape, dimension: int, **_: object) -> np.ndarray:
    return _evaluate_broadcast(np.arange(shape[dimension]).astype(dtype), shape=shape, broadcast_dimensions=[dimension])


def _evaluate_pad(x: np.ndarray, fill: np.ndarray, *, padding_config: Sequence[tuple[int, int, int]]) -> np.ndarray:
    for axis, (low, high, interior) in enumerate(padding_config):
        dim = max(x.shape[axis] * (interior + 1) - interior, 0) + low + high
        indices = low + np.arange(x.shape[axis]) * (interior + 1)
        is_in_bounds = (indices >= 0) & (indices < dim)
        padded = np.full((*x.shape[:axis], dim, *x.shape[axis + 1 :]), fill, x.dtype)
        padded[(slice(None),) * axis + (indices[is_in_bounds],)] = x.compress(is_in_bounds, axis)
        x = padded
    return x


def _evaluate_shift(x: np.ndarray, amount: np.ndarray, view: str, shift: Callable[..., Any]) -> np.ndarray:
    """NumPy, like JAX, shifts every bit out if `amount` is at least the bit width."""
    width = x.dtype.itemsize
    amount = np.minimum(amount.view(f"u{width}"), 8 * width).astype(f"{view}{width}")
    return np.asarray(shift(x.view(f"{view}{width}"), amount)).view(x.dtype)


def _evaluate_integer_div(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _evaluate_sum(x: np.ndarray, *, axes: Sequence[int], **_: object) -> np.ndarray:
    accumulator = x.dtype if x.dtype.kind in "iu" else np.complex128 if x.dtype.kind == "c" else np.float64
    return x.sum(tuple(axes), accumulator)


def _evaluate_activation(x: np.ndarray, *, kind: str) -> Any:
    with eval_context():
        return _ACTIVATIONS[kind](x)


def _evaluate_linear(x: np.ndarray, weights: np.ndarray, bias: np.ndarray, *, activation: str | None) -> np.ndarray:
    y = x @ weights + bias
    return y if activation is None else np.clip(y, 0, 6 if activation == "Relu6" else math.inf)


def _evaluate_matmul(a: np.ndarray, b: np.ndarray, *, transpose_a: bool, transpose_b: bool) -> np.ndarray:
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "Relu": jax.nn.relu, "Relu6": jax.nn.relu6, "Elu": jax.nn.elu, "HardSwish": jax.nn.hard_swish,
    "GeluTanh": jax.nn.gelu, "GeluErf": functools.partial(jax.nn.gelu, approximate=False),
}  # fmt: skip

_OPS_WITH_PARAMS: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _evaluate_broadcast,
    "reshape": _evaluate_reshape,
    "slice": _evaluate_slice,
    "iota": _evaluate_iota,
    "pad": _evaluate_pad,
    "broadcast_select": lambda if_true, if_false, predicate: np.where(predicate, if_true, if_false),
    "activation": _evaluate_activation,
    "linear": _evaluate_linear,
    "matmul": _evaluate_matmul,
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "rev": lambda x, *, dimensions: np.flip(x, tuple(dimensions)),
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "take": lambda x, indices, *, axis: np.take(x, indices, axis),
    "reduce_sum": _evaluate_sum,
    "reduce_and": lambda x, *, axes: np.bitwise_and.reduce(x, tuple(axes)),
    "reduce_or": lambda x, *, axes: np.bitwise_or.reduce(x, tuple(axes)),
    "mean": lambda x, *, axes: x.mean(axes, np.float64, keepdims=True),
}

_EXACT_OPS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs, "square": np.square,
    "max": np.maximum, "min": np.minimum, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "not": np.invert, "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "is_finite": np.isfinite,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
}  # fmt: skip

_FLOAT_OPS: dict[str, Callable[..., Any]] = {
    "div": np.divide, "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x), "exp": np.exp, "log": np.log, "sin": np.sin,
    "cos": np.cos, "tanh": np.tanh, "floor": np.floor, "ceil": np.ceil, "pow": np.power,
    "rem": np.fmod, "squared_difference": lambda x, y: np.square(x - y),
}  # fmt: skip

_INTEGER_OPS: dict[str, Callable[..., Any]] = {
    "div": _evaluate_integer_div,
    "rem": lambda x, y: np.where(y == 0, x, np.fmod(x, y)),
    "sign": np.sign,
    "shift_left": lambda x, amount: _evaluate_shift(x, amount, "u", np.left_shift),
    "shift_right_logical": lambda x, amount: _evaluate_shift(x, amount, "u", np.right_shift),
    "shift_right_arithmetic": lambda x, amount: _evaluate_shift(x, amount, "i", np.right_shift),
}
_OPS_BY_DTYPE_KIND = {"f": _FLOAT_OPS, "i": _INTEGER_OPS, "u": _INTEGER_OPS}


def has_evaluator(primitive: Primitive) -> bool:
    """Return whether `primitive` is a pure one of JAX, or an internal one that NumPy computes."""
    name = primitive.name
    return (
        name in _OPS_WITH_PARAMS
        or name in _FLOAT_OPS
        or (name not in _IMPURE_OPS and primitive in _get_pure_primitives())
    )


_IMPURE_OPS = {"rng_uniform", "create_token", "after_all", "dce_sink", "axis_index", "platform_index"}


@functools.cache
def _get_pure_primitives() -> frozenset[Primitive]:
    modules = (jax.lax, jax.lax.linalg)
    return frozenset(getattr(module, name) for module in modules for name in dir(module) if name.endswith("_p"))
