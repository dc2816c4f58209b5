"""Finding the first equation at which a model diverges from JAX, by bisecting over prefixes of the function."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

import jax
from jax.extend.core import ClosedJaxpr

from edge_export.signature.entry_point import HostArray
from edge_export.verification.flat_jaxpr import CONTROL_FLOW_PRIMITIVES, Equation, FlatJaxpr
from noxla_rules.internals.tracing import get_scan_operand_counts

# Takes a jaxpr, value ids and arguments, and returns whether the model's values differ from JAX's.
type DivergenceTest = Callable[[FlatJaxpr, Sequence[int], Sequence[HostArray]], bool]


def find_first_divergence(jaxpr: FlatJaxpr, args: Sequence[HostArray], diverges: DivergenceTest) -> Equation | None:
    """Return an equation before which the model agrees with JAX, and after which it does not."""

    def has_diverged(index: int) -> bool:
        live_ids = jaxpr.list_live_values(index + 1)
        return bool(live_ids) and diverges(jaxpr, live_ids, args)

    index = bisect_left(range(len(jaxpr.equations)), True, key=has_diverged)
    if index == len(jaxpr.equations):
        return None
    equation = jaxpr.equations[index]
    is_static = not any(jax.export.is_symbolic_dim(dim) for aval in jaxpr.avals for dim in aval.shape)
    if is_static and equation.name in CONTROL_FLOW_PRIMITIVES:
        body, operands = _get_first_body_call(equation, jaxpr.evaluate(equation.inputs, args))
        return find_first_divergence(FlatJaxpr(body, equation.location), operands, diverges) or equation
    return equation


def _get_first_body_call(equation: Equation, operands: Sequence[HostArray]) -> tuple[ClosedJaxpr, Sequence[HostArray]]:
    """Return the body that a loop or a cond runs first, and its arguments."""
    params = equation.params
    if equation.name == "cond":
        return params["branches"][int(operands[0])], operands[1:]
    if equation.name == "while":
        return params["body_jaxpr"], operands[params["cond_nconsts"] :]
    xs_start = sum(get_scan_operand_counts(dict(params)))
    return params["jaxpr"], [*operands[:xs_start], *(xs[-1 if params["reverse"] else 0] for xs in operands[xs_start:])]
