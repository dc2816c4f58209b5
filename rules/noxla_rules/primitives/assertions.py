"""Run-time assertions. The edge runtimes have no Assert, and the stock converters drop it."""

from collections.abc import Sequence

import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun

from noxla_rules.context import get_target
from noxla_rules.errors import LoweringError
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op, pack_int32
from noxla_rules.registry import inline, lowering
from noxla_rules.value import Array, Replacement, Value, get_splat_value, is_bool

# with_assertion(x, is_violated) returns `x` if the int32 scalar `is_violated` is 0. The run fails if it is 1.
with_assertion = core.define_op("with_assertion", lambda x, is_violated: x.shape)


def emit_assertion(is_violated: Array) -> Array:
    """Return a zero that no optimizer can fold, from an op that reports an error if `is_violated` is 1."""
    if not get_target().quirks.gather_skips_bounds_check:  # A gather keeps every shape static.
        return emit_op("GatherV2", np.zeros(1, np.int32), is_violated, np.int32(0), shape=())
    # Reshape is the only op that every TF.js backend checks. To fail, it receives two elements instead of one.
    zeros = emit_op("Range", np.int32(0), lax.add(is_violated, np.int32(1)), np.int32(1), shape=(1,))
    return emit_op("Reshape", zeros, np.zeros(0, np.int32), shape=())


@lowering("with_assertion")
def lower_with_assertion(x: Value, is_violated: Value) -> Array:
    if (constant := get_splat_value(is_violated)) is not None:
        if constant:
            raise LoweringError("This assertion fails for every input.")
        return x
    if x.ndim > get_target().get_max_rank("Sub"):
        # The inputs are checked after dynamic shapes are lowered, so these shape operands cannot be `size` nodes.
        flat = emit_op("Reshape", x, pack_int32([-1]), shape=(x.size,))
        sizes = emit_op("Shape", x, shape=(x.ndim,), dtype=np.int32)
        return emit_op("Reshape", with_assertion(flat, is_violated), sizes, shape=x.shape)
    zero = emit_assertion(is_violated)
    if is_bool(x):
        return lax.bitwise_and(x, lax.eq(zero, np.int32(0)))
    return lax.sub(x, lax.convert_element_type(zero, x.dtype))


@inline("cond", priority=1)
def inline_equinox_error_if(
    index: Value, *operands: Value, branches: Sequence[ClosedJaxpr], branches_platforms: object = None
) -> Replacement:
    """`equinox.error_if` is a branch to a callback that only raises. An assertion replaces it."""
    if len(branches) != 2 or not any(map(_is_equinox_raise, branches[1].eqns)):
        return None
    return [with_assertion(y, index) for y in jaxpr_as_fun(branches[0])(*operands)]


def _is_equinox_raise(equation: JaxprEqn) -> bool:
    function = getattr(equation.params.get("callback"), "callback_func", None)
    origin = getattr(function, "__module__", None), getattr(function, "__name__", None)
    return origin == ("equinox._errors", "raises")
