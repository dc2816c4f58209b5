"""Builders for TensorFlow ops, which have TensorFlow's names, inputs and attributes.

A few are fused forms that each format encodes in its own way:

- `FusedMatMul(x, weights[K, N], bias[N])`
- `FusedConv2D(x, filter[H, W, I, O], bias[O])`
- `FusedDepthwiseConv2D(x, filter[H, W, C, M], bias[C * M])`

  All three take `activation`: None, "Relu" or "Relu6". The convolutions take the attributes of
  `Conv2D`: `strides`, `dilations`, `padding` and `explicit_paddings`.
- `Gelu(x)` with `approximate`, `HardSwish(x)`, `ReluN1To1(x)` and `DynamicUpdateSlice(x, update, start)`, as in TFLite.

`StatelessWhile` and `StatelessIf` hold graphs where TensorFlow holds functions.
"""

import functools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from numpy.typing import DTypeLike

from noxla_rules.errors import LoweringError
from noxla_rules.ops.core import dim_as_value, get_broadcast_shape
from noxla_rules.ops.traits import get_op_def
from noxla_rules.value import Array, Dim, Operand, Shape, Value, is_static


class TFOp(Primitive):
    """A primitive that stands for one TensorFlow op. Its `results` parameter holds the result types."""


@functools.cache
def _get_primitive(name: str) -> TFOp:
    get_op_def(name)
    primitive = TFOp(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *_, results, **attrs: [ShapedArray(*result) for result in results])
    return primitive


def emit_multi_result_op(
    name: str, *inputs: Operand, results: Sequence[tuple[Shape, DTypeLike]], **attrs: object
) -> list[Value]:
    """Emit an op with several results, each given as (shape, dtype)."""
    types = tuple((tuple(shape), np.dtype(dtype)) for shape, dtype in results)
    return _get_primitive(name).bind(*inputs, results=types, **attrs)


def emit_op(
    name: str, *inputs: Operand, shape: Sequence[Dim] | None = None, dtype: DTypeLike | None = None, **attrs: object
) -> Value:
    """Emit an op. By default the result has the data operand's dtype and the inputs' broadcast shape."""
    if shape is None:
        shape = get_broadcast_shape(*inputs)
    if dtype is None:
        dtype = inputs[get_op_def(name).data_operand].dtype
    return emit_multi_result_op(name, *inputs, results=[(tuple(shape), dtype)], **attrs)[0]


def pack_int32(values: Sequence[Dim | Operand]) -> Array:
    """Return an int32 vector of dimensions and int32 scalars. It is a constant if all are static."""
    if is_static(list(values)):
        if (largest := max(cast(Shape, values), default=0)) > np.iinfo(np.int32).max:
            raise LoweringError(
                f"It needs a size of {largest}, and sizes have 32 bits.", "Split it into smaller arrays."
            )
        return np.array(values, np.int32)
    scalars = [value if hasattr(value, "aval") else dim_as_value(cast(Dim, value)) for value in values]
    return lax.concatenate([lax.reshape(scalar, (1,)) for scalar in scalars], 0)


def emit_reshape(x: Array, shape: Sequence[Dim]) -> Value:
    """Emit a Reshape. A single symbolic dimension is written as -1, so that the shape stays a constant."""
    static = [dim for dim in shape if is_static(dim)]
    inferred = len(static) == len(shape) - 1 and math.prod(static) > 0
    sizes = [dim if is_static(dim) or not inferred else -1 for dim in shape]
    return emit_op("Reshape", x, pack_int32(sizes), shape=shape)
