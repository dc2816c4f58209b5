"""Arithmetic on symbolic sizes that LiteRT evaluates in Prepare, before it allocates any tensor.

A shape operand that is computed during Invoke makes the op's result a dynamic tensor, which CompiledModel cannot bind
to a buffer and the GPU accelerator cannot compile. Prepare evaluates only SHAPE, GATHER, CONCATENATION, MUL, RESHAPE
and STRIDED_SLICE, so sums, differences and quotients come from shape inference on tensors with no elements:

    a + b               the width of concatenate(empty[0, a], empty[0, b])
    ceil((a - b) / s)   the width of empty[0, INT32_MAX][:, b:a:s], which is 0 if a <= b

Each empty tensor has four leading axes of size 0, of which one is shown. The GPU accelerator crashes on an empty
tensor, and declines one of rank 5.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jax import lax

from noxla.passes.legalize.dynamic_shapes import SizeEncoding
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.value import Array, Value

# A non-negative integer n: a Python int, or the int32 vector [0, 0, 0, 0, n], which is the shape of an empty tensor.
type Natural = int | Value

_WIDTH_AXIS = 4
_LEADING_ZEROS = (0,) * _WIDTH_AXIS
_WIDEST_EMPTY_TENSOR = np.empty((*_LEADING_ZEROS, np.iinfo(np.int32).max), np.int32)
# Prepare resizes the empty tensors, so the shapes that the graph declares for them only give their rank.
_EMPTY_TENSOR_SHAPE, _SUBGRAPH_OPERAND_SHAPE = (*_LEADING_ZEROS, 1), (*_LEADING_ZEROS, 1, 1)


def _to_vector(n: Natural) -> Array:
    return np.array([*_LEADING_ZEROS, n], np.int32) if isinstance(n, int) else n


def _emit_gather(vector: Array, indices: Array) -> Value:
    return emit_op("GatherV2", vector, indices, np.int32(0), shape=indices.shape)


def _emit_concat(*vectors: Array) -> Value:
    return emit_op("ConcatV2", *vectors, np.int32(0), shape=(sum(map(len, vectors)),))


def _emit_shape(x: Value) -> Value:
    return emit_op("Shape", x, shape=(x.ndim,), dtype=np.int32)


def _get_element(n: Natural, shape: tuple[int, ...]) -> Array:
    """Return `n` as an int32 tensor of `shape`, which has one element."""
    return np.full(shape, n, np.int32) if isinstance(n, int) else _emit_gather(n, np.full(shape, _WIDTH_AXIS, np.int32))


def _is_equal(n: Natural, constant: int) -> bool:
    return isinstance(n, int) and n == constant


def _add_naturals(a: Natural, b: Natural) -> Natural:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    if _is_equal(a, 0) or _is_equal(b, 0):
        return b if _is_equal(a, 0) else a
    parts = [
        np.empty((*_LEADING_ZEROS, n), np.int32)
        if isinstance(n, int)
        else emit_op("Reshape", np.empty(0, np.int32), n, shape=_EMPTY_TENSOR_SHAPE)
        for n in (a, b)
    ]
    return _emit_shape(emit_op("ConcatV2", *parts, np.int32(_WIDTH_AXIS), shape=_EMPTY_TENSOR_SHAPE))


def _multiply_naturals(a: Natural, b: Natural) -> Natural:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    if _is_equal(a, 0) or _is_equal(b, 1):
        return a
    if _is_equal(b, 0) or _is_equal(a, 1):
        return b
    return emit_op("Mul", _to_vector(a), _to_vector(b))


def _count_steps(start: Natural, stop: Natural, step: Natural = 1) -> Natural:
    """Return len(range(start, stop, step)), for a positive `step`."""
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        return len(range(start, stop, step))
    if _is_equal(stop, 0) or (_is_equal(start, 0) and _is_equal(step, 1)):
        return stop
    ones = np.ones(_WIDTH_AXIS, np.int32)
    strides = (
        np.array([*ones, step], np.int32) if isinstance(step, int) else _emit_concat(ones, _get_element(step, (1,)))
    )
    operands = (_WIDEST_EMPTY_TENSOR, _to_vector(start), _to_vector(stop), strides)
    return _emit_shape(emit_op("StridedSlice", *operands, shape=_EMPTY_TENSOR_SHAPE))


@dataclass(frozen=True, eq=False)
class PreparedInteger:
    """The integer `positive - negative`. Shape inference has no negative numbers."""

    positive: Natural
    negative: Natural = 0

    @classmethod
    def from_constant(cls, value: int) -> PreparedInteger:
        return cls(max(int(value), 0), max(-int(value), 0))

    @classmethod
    def from_axis(cls, x: Value, axis: int) -> PreparedInteger:
        """Return `x.shape[axis]`."""
        return cls(_emit_gather(_emit_concat(np.array([0], np.int32), _emit_shape(x)), _to_vector(axis + 1)))

    @classmethod
    def from_subgraph_operand(cls, operand: Value) -> PreparedInteger:
        """The inverse of `to_subgraph_operand`."""
        return cls(*(_emit_gather(_emit_shape(operand), _to_vector(axis)) for axis in (_WIDTH_AXIS, _WIDTH_AXIS + 1)))

    def to_subgraph_operand(self) -> Value:
        """Return an empty tensor whose shape holds the integer. A subgraph's Prepare sees only its inputs' shapes."""
        shape = _emit_concat(_to_vector(self.positive), _get_element(self.negative, (1,)))
        return emit_op("Reshape", np.empty(0, np.int32), shape, shape=_SUBGRAPH_OPERAND_SHAPE)

    def to_scalar(self, is_non_negative: bool) -> Array:
        """Return the integer as an int32 scalar. `is_non_negative` says that its sign need not be computed."""
        if is_non_negative:
            return _get_element(self.clamp_to_zero().positive, ())
        deficit = (-self).clamp_to_zero().positive
        candidates = _emit_concat(
            _get_element(self.clamp_to_zero().positive, (1,)), lax.mul(_get_element(deficit, (1,)), np.int32(-1))
        )
        is_negative = _count_steps(_count_steps(deficit, 1), 1)
        return _emit_gather(candidates, _get_element(is_negative, ()))

    def clamp_to_zero(self) -> PreparedInteger:
        """Return max(self, 0)."""
        return PreparedInteger(_count_steps(self.negative, self.positive))

    def __neg__(self) -> PreparedInteger:
        return PreparedInteger(self.negative, self.positive)

    def __add__(self, other: PreparedInteger) -> PreparedInteger:
        return PreparedInteger(
            _add_naturals(self.positive, other.positive), _add_naturals(self.negative, other.negative)
        )

    def __sub__(self, other: PreparedInteger) -> PreparedInteger:
        return self + -other

    def __mul__(self, other: PreparedInteger) -> PreparedInteger:
        return PreparedInteger(
            _add_naturals(
                _multiply_naturals(self.positive, other.positive), _multiply_naturals(self.negative, other.negative)
            ),
            _add_naturals(
                _multiply_naturals(self.positive, other.negative), _multiply_naturals(self.negative, other.positive)
            ),
        )

    def __floordiv__(self, divisor: PreparedInteger) -> PreparedInteger:
        """`divisor` is a nonzero constant, or is positive at run time."""
        if _is_equal(divisor.positive, 0):
            return -self // -divisor
        step = divisor.clamp_to_zero().positive
        # floor(d / step) is ceil((d - (step - 1)) / step) for d >= 0, and -ceil(-d / step) for d < 0.
        quotient = _count_steps(_add_naturals(self.negative, _count_steps(1, step)), self.positive, step)
        return PreparedInteger(quotient, _count_steps(self.positive, self.negative, step))

    def __mod__(self, divisor: PreparedInteger) -> PreparedInteger:
        return self - self // divisor * divisor


_ARITHMETIC: dict[str, Callable[..., PreparedInteger]] = {
    "constant": PreparedInteger.from_constant,
    "add": PreparedInteger.__add__,
    "mul": PreparedInteger.__mul__,
    "floordiv": PreparedInteger.__floordiv__,
    "mod": PreparedInteger.__mod__,
    # Products of differences would overflow int32, although their values fit.
    "assume_non_negative": PreparedInteger.clamp_to_zero,
    "max": lambda x, y: y + (x - y).clamp_to_zero(),
    "min": lambda x, y: x - (x - y).clamp_to_zero(),
}
PREPARE_ENCODING = SizeEncoding(
    _ARITHMETIC,
    PreparedInteger.from_axis,
    PreparedInteger.to_scalar,
    PreparedInteger.to_subgraph_operand,
    PreparedInteger.from_subgraph_operand,
)
