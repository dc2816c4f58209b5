"""The values and nodes that rules see, and what is known about them at export time.

Inside the body of a `lax.while_loop` or `jax.vmap` that a rule itself wrote, operands are JAX's own tracers, and
nothing is known about them. The ops of that body are rewritten later.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive

from noxla_rules.internals.tracing import Trace, Tracer
from noxla_rules.location import Location

# A symbolic dimension has the arithmetic of an int, but cannot be converted to one: see `is_static`.
type Dim = int
type Shape = tuple[Dim, ...]
type Array = Value | np.ndarray
# What JAX's functions accept as an operand.
type ArrayLike = Array | np.generic | complex
# The same without Python's scalars, so that it has a shape and a dtype.
type Operand = Array | np.generic
# What a rule returns: the op's results, or None to decline.
type Replacement = Operand | Sequence[Operand] | None

CONSTANT = Primitive("constant")
_ALWAYS_VALID = Trace()


class Value(Tracer):
    """One result of a node. It is a JAX tracer, so rules compute with it in `jax.numpy`, and compare it with `is`."""

    __slots__ = ("bounds", "dtype", "index", "ndim", "node", "shape")
    __hash__ = object.__hash__

    def __init__(self, node: Node, index: int, aval: ShapedArray) -> None:
        self._trace, self._line_info, self.aval = _ALWAYS_VALID, None, aval
        self.shape: Shape = aval.shape
        self.dtype: np.dtype = aval.dtype
        self.node, self.index, self.ndim = node, index, len(aval.shape)
        # The inclusive range of an integer value, if it is tighter than its dtype's. Analyses may narrow it.
        self.bounds: tuple[int, int] | None = None

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.node.inputs

    @property
    def params(self) -> Mapping[str, Any]:
        return self.node.params

    @property
    def is_constant(self) -> bool:
        return self.node.is_constant

    def get_constant(self) -> np.ndarray:
        """Return the elements of a value that `is_constant`."""
        return self.node.evaluate(self.node)[self.index] if self.node.evaluate else self.params["value"]

    def __repr__(self) -> str:
        return f"{self.op}:{self.aval.str_short()}"


class Node:
    """One op. `evaluate` computes its results, if it is not a stored constant but depends only on those."""

    __slots__ = ("evaluate", "inputs", "is_constant", "location", "op", "outputs", "params", "primitive")

    def __init__(
        self,
        primitive: Primitive,
        inputs: Sequence[Value],
        params: Mapping[str, Any],
        avals: Sequence[ShapedArray],
        location: Location | None = None,
        evaluate: Callable[[Node], list[np.ndarray]] | None = None,
    ) -> None:
        self.primitive, self.params, self.location, self.evaluate = primitive, params, location, evaluate
        self.op: str = primitive.name
        self.inputs = tuple(inputs)
        self.is_constant = primitive is CONSTANT or evaluate is not None
        self.outputs = tuple(Value(self, index, aval) for index, aval in enumerate(avals))

    def bind(self, *operands: Operand, **changes: object) -> list[Value]:
        """Apply this node's op to other operands, in the current trace. `changes` overrides its parameters."""
        results = self.primitive.bind(*operands, **{**self.params, **changes})
        return list(results) if self.primitive.multiple_results else [results]


def scalar_like(x: Array, value: complex | np.generic | np.ndarray) -> np.ndarray:
    """Return `value` in the dtype of `x`. An integer wraps around."""
    if is_integer(x) and np.ndim(value) == 0:
        return np.array(int(np.real(value)) % (1 << 64), np.uint64).astype(x.dtype)
    return np.asarray(value, x.dtype)


def try_get_constant(x: Operand) -> np.ndarray | None:
    """Return the elements of `x`, or None if they depend on the model's inputs."""
    if isinstance(x, (np.ndarray, np.generic)):
        return np.asarray(x)
    return x.get_constant() if isinstance(x, Value) and x.is_constant else None


def get_splat_value(x: Operand) -> np.number | None:
    """Return the value that every element of `x` is known to have, or None."""
    while isinstance(x, Value) and x.op == "broadcast_in_dim":
        x = x.inputs[0]
    array = try_get_constant(x)
    if array is None or array.size == 0:
        return None
    first = array[(0,) * array.ndim]
    return first if array.size == 1 or (array[(-1,) * array.ndim] == first and (array == first).all()) else None


def get_scalar_constant(x: Value) -> np.number | None:
    """Return the value of a constant that has one element, or None."""
    return get_splat_value(x) if x.is_constant and x.size == 1 else None


def get_range(x: Array) -> tuple[int, int]:
    """Return the inclusive range of an integer or boolean operand."""
    return (x.bounds if isinstance(x, Value) else None) or get_dtype_range(x.dtype)


def is_in_range(x: Array, low: int, high: int) -> bool:
    minimum, maximum = get_range(x)
    return low <= minimum and maximum <= high


def get_dtype_range(dtype: np.dtype | type) -> tuple[int, int]:
    return (0, 1) if dtype == np.bool_ else (int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max))


def is_key(dtype: np.dtype) -> bool:
    return not isinstance(dtype, np.dtype) and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


# These accept further operands and ignore them, so that they serve as a rule's `when` condition.
def is_float(x: Array, *_: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


def is_float32_or_64(x: Array, *_: Array) -> bool:
    return x.dtype in (np.float32, np.float64)


def is_narrow_float(x: Array, *_: Array) -> bool:
    return is_float(x) and x.dtype.itemsize < 4


def is_complex(x: Array, *_: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.complexfloating))


def is_integer(x: Array, *_: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.integer))


def is_bool(x: Array, *_: Array) -> bool:
    return bool(x.dtype == jnp.bool_)


def is_static(dims: object) -> bool:
    """Return whether a dimension, or each one in a nested sequence, is a number and not symbolic."""
    return all(map(is_static, dims)) if isinstance(dims, (tuple, list)) else isinstance(dims, (int, np.integer))


def may_be_zero(dim: Dim) -> bool:
    """Return whether `dim` is symbolic and not provably positive, as n - 1 is."""
    return not is_static(dim) and jax.core.max_dim(dim, 1) != dim


def estimate_element_count(shape: Sequence[Dim]) -> int:
    """Return the element count for a cost estimate, with 16 for each symbolic dimension."""
    return math.prod(dim if is_static(dim) else 16 for dim in shape)
