"""JAX's ambient state, and its mutable references."""

from typing import Any

import jax
from jax._src import config, core
from jax._src.interpreters import partial_eval, pxla
from jax._src.state import types

# A hashable summary of every config option that changes what a function traces to.
get_trace_config = config.trace_context
is_outside_transformations = core.trace_state_clean

_WRITES = (types.WriteEffect, types.AccumEffect)


def find_external_ref_write(jaxpr: core.Jaxpr) -> Any:
    """Return an equation that writes to a reference that a closed jaxpr closes over, or None."""
    external_refs = {variable for variable, const in zip(jaxpr.constvars, jaxpr.consts) if isinstance(const, core.Ref)}
    if not external_refs or not any(isinstance(effect, _WRITES) for effect in jaxpr.effects):
        return None
    return next(
        equation
        for equation in jaxpr.eqns
        if any(isinstance(effect, _WRITES) for effect in equation.effects)
        and any(isinstance(atom, core.Var) and atom in external_refs for atom in equation.invars)
    )


def eliminate_dead_code(jaxpr: core.Jaxpr) -> Any:
    """Return `jaxpr` without the equations that neither an output nor an effect depends on."""
    return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)[0]


def discharge_refs(jaxpr: core.Jaxpr) -> Any:
    """Return `jaxpr` without references. One that it closes over is read now, and must not be written."""
    if any(isinstance(const, core.Ref) for const in jaxpr.consts):
        with core.eval_context():
            contents = [const[...] if isinstance(const, core.Ref) else None for const in jaxpr.consts]

        def call_with_local_refs(*args: Any) -> Any:
            consts = [const if array is None else jax.new_ref(array) for const, array in zip(jaxpr.consts, contents)]
            return core.eval_jaxpr(jaxpr.jaxpr, consts, *args)

        return discharge_refs(jax.jit(call_with_local_refs).trace(*jaxpr.in_avals).lojax.jaxpr)
    if any(isinstance(effect, core.InternalMutableArrayEffect) for effect in jaxpr.effects):
        return pxla._discharge_internal_refs(jaxpr)
    return jaxpr
