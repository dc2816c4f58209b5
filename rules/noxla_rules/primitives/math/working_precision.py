"""Constants that depend on whether the runtime computes a float32 graph in float32 or in float16."""

from typing import NamedTuple

import numpy as np
from jax import lax

from noxla_rules.context import get_target
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.registry import lowering
from noxla_rules.value import Array, Value, scalar_like

# Less than 1 in float32, and exactly 1 once rounded to float16.
ALMOST_ONE = 1 - 2.0**-13


class WorkingPrecision(NamedTuple):
    """`is_float16` is a tensor of ones if the runtime computes in float16, and of zeros otherwise.

    It derives from a run-time operand, since a runtime may fold constants in float32 and compute the rest in float16.
    The methods emit TF ops, so only a `lowering` can use them.
    """

    is_float16: Array

    @classmethod
    def detect(cls, x: Array) -> WorkingPrecision:
        """Return the precision of the ops that read `x`. The flag may be NaN where `x` is."""
        almost_one = scalar_like(x, ALMOST_ONE)
        return cls(lax.floor(emit_op("Minimum", emit_op("Maximum", x, almost_one), almost_one)))

    def select(self, in_float32: float, in_float16: float) -> Array:
        """Return the constant for the working precision. Requires 0 <= `in_float32` <= `in_float16`."""
        flag = self.is_float16
        scaled = flag if in_float16 == 1 else lax.mul(flag, scalar_like(flag, in_float16))
        return emit_op("Maximum", scaled, scalar_like(flag, in_float32))


_select_constant = core.define_op("select_by_precision", lambda x, **constants: x.shape)


@lowering("select_by_precision")
def lower_select_by_precision(x: Value, *, in_float32: float, in_float16: float) -> Array:
    return WorkingPrecision.detect(x).select(in_float32, in_float16)


def select_by_precision(x: Array, default: float, in_float16: float) -> Array:
    """Return `in_float16` if the ops that read the real array `x` run in float16, and else the smaller `default`.

    The result is a scalar or has the shape of `x`. A decomposition may use it too.
    """
    if not get_target().quirks.may_compute_in_float16:
        return scalar_like(x, default)
    return _select_constant(x, in_float32=float(default), in_float16=float(in_float16))


def get_epsilon(x: Array) -> Array:
    """Return the machine epsilon of the ops that read the real array `x`."""
    return select_by_precision(x, float(np.finfo(x.dtype).eps), float(np.finfo(np.float16).eps))
