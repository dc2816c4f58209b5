"""Recording writes to state in a jaxpr, and reporting them.

A marker is a `name` equation. It has the source location, and is still there when `jax.jit` reuses a cached trace
and the Python code does not run.
"""

import jax
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import ClosedJaxpr, jaxprs_in_params

from noxla_rules.errors import Problem, UnsupportedError
from noxla_rules.internals.state import eliminate_dead_code
from noxla_rules.location import Location

_WRITE_PREFIX, _SEED_READ_PREFIX = "noxla_state_write:", "noxla_seed_read:"

_STATE_EXPLANATION = (
    "The function updates this variable, as a stateful RNN or a layer in training mode does, "
    "and a converted function keeps no state.",
    "Use inference mode, or pass the state in and out: with stateless_call or an RNN's initial_state and "
    "return_state in Keras, and with apply in Flax Linen.",
)
_SEED_EXPLANATION = (
    "The function draws from a Keras SeedGenerator, as Dropout does in training mode. "
    "A converted function keeps no state, so every call would draw the same numbers.",
    "Call the model with training=False, pass the variables in and out with stateless_call, "
    "or use jax.random with a key argument.",
)


def mark_write(variable_description: str) -> None:
    checkpoint_name(0, _WRITE_PREFIX + variable_description)


def mark_seed_read(seed: jax.Array, variable_description: str) -> jax.Array:
    """Return `seed`, marked so that a write to its variable is allowed if no output depends on it."""
    return checkpoint_name(seed, _SEED_READ_PREFIX + variable_description)


def _find_markers(jaxpr: ClosedJaxpr, prefix: str, caller: Location | None = None) -> dict[str, Location]:
    """Return the first source location of each marker with `prefix`, by variable description."""
    markers: dict[str, Location] = {}
    for equation in jaxpr.eqns:
        if equation.primitive.name == "name" and equation.params["name"].startswith(prefix):
            markers.setdefault(equation.params["name"].removeprefix(prefix), Location(equation, caller))
        for body in jaxprs_in_params(equation.params):
            for variable, location in _find_markers(body, prefix, Location(equation, caller)).items():
                markers.setdefault(variable, location)
    return markers


def check_no_state_writes(jaxpr: ClosedJaxpr, target_name: str) -> None:
    """Raise an UnsupportedError that lists each variable that the traced function writes to."""
    if not (writes := _find_markers(jaxpr, _WRITE_PREFIX)):
        return
    live_seeds = _find_markers(eliminate_dead_code(jaxpr), _SEED_READ_PREFIX)
    unused_seeds = _find_markers(jaxpr, _SEED_READ_PREFIX).keys() - live_seeds.keys()
    problems = tuple(
        Problem(
            f"the update of {variable}",
            target_name,
            str(location),
            *(_SEED_EXPLANATION if variable in live_seeds else _STATE_EXPLANATION),
        )
        for variable, location in writes.items()
        if variable not in unused_seeds
    )
    if problems:
        raise UnsupportedError("\n".join(map(str, problems)), problems)
