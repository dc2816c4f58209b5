"""Importing a jaxpr as a graph, with every call inlined."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

import jax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var
from jax.sharding import Mesh
from jax.tree_util import PyTreeDef

from noxla.frontend import custom_primitives
from noxla.frontend.state import call_without_state_writes
from noxla.frontend.state.markers import check_no_state_writes
from noxla.ir.builder import build_graph, get_builder
from noxla.ir.graph import Graph, make_input
from noxla_rules.context import get_target
from noxla_rules.errors import LoweringError
from noxla_rules.internals.pallas import interpret_pallas_call
from noxla_rules.internals.state import discharge_refs, find_external_ref_write
from noxla_rules.location import Location
from noxla_rules.registry import Rule, inline
from noxla_rules.value import Value

CALL_PRIMITIVES = (
    "jit",
    "eval_jaxpr",
    "remat2",
    "custom_jvp_call",
    "custom_vjp_call",
    "composite",
    "xla_metadata_call",
)
# Equations inside these are the user's. Those inside any other primitive get that primitive's location.
_USER_CODE_PRIMITIVES = {
    *(*CALL_PRIMITIVES, "while", "scan", "cond", "custom_linear_solve", "shard_map", "custom_partitioning"),
    *("custom_vmap_call", "linear_call", "remat_opt", "run_state"),
}

_equation_overrides: ContextVar[Mapping[int, Rule]] = ContextVar(
    "noxla_equation_overrides", default=MappingProxyType({})
)
_effect_tokens: ContextVar[Sequence[Value]] = ContextVar("noxla_effect_tokens", default=())
# The user's decompositions that are being imported. Inside one, its own primitive gets the next rule.
_active_decompositions: ContextVar[tuple[Rule, ...]] = ContextVar("noxla_active_decompositions", default=())


def trace_function(
    function: Callable[..., object], specs: Sequence[jax.ShapeDtypeStruct]
) -> tuple[ClosedJaxpr, PyTreeDef]:
    """Return the closed jaxpr of a function of arrays, and the structure of its result."""
    # JAX caches traces by function, and would miss a change in what the function closes over.
    traced = jax.jit(lambda *args: call_without_state_writes(function, *args)).trace(*specs).lojax
    return traced.jaxpr, traced.out_tree


def import_jaxpr(jaxpr: ClosedJaxpr) -> Graph:
    check_no_state_writes(jaxpr, get_target().name)
    inputs = [make_input(variable.aval.shape, variable.aval.dtype) for variable in jaxpr.invars]
    graph = build_graph(lambda *args: _inline_stateful_jaxpr(jaxpr, *args), inputs)
    return Graph(graph.inputs, (*_effect_tokens.get(), *graph.outputs))


def _inline_stateful_jaxpr(jaxpr: ClosedJaxpr, *args: Value) -> Sequence[Value]:
    if (write := find_external_ref_write(jaxpr)) is None:
        return inline_jaxpr(discharge_refs(jaxpr), *args)
    error = LoweringError(
        "It writes to a reference from outside the function, and a converted function keeps no state.",
        "Pass the state in as an argument, and return the new state.",
    )
    results = _reject_equation(error, args, jaxpr.out_avals)
    for y in results:
        y.node.location = Location(write, get_builder().location)
    return results


def _reject_equation(error: LoweringError, operands: Sequence[Value], avals: Sequence[ShapedArray]) -> Sequence[Value]:
    return get_builder().reject(error, operands, [ShapedArray(aval.shape, aval.dtype) for aval in avals])


@contextmanager
def override_equations(rules: Mapping[int, Rule], tokens: Sequence[Value]) -> Iterator[None]:
    """Import each equation whose `id` is in `rules` with that rule.

    The values that the rules append to `tokens` become the graph's first outputs, so that they are live.
    """
    with _equation_overrides.set(rules), _effect_tokens.set(tokens):
        yield


def inline_jaxpr(jaxpr: ClosedJaxpr, *args: object) -> list[Value]:
    """Add a jaxpr's equations to the graph that is being built."""
    builder = get_builder()
    caller = builder.location
    is_user_code = not builder.is_rewriting and (
        caller is None or caller.equation.primitive.name in _USER_CODE_PRIMITIVES
    )
    env = dict(zip([*jaxpr.constvars, *jaxpr.invars], map(builder.stage_value, [*jaxpr.consts, *args]), strict=True))

    def read_atom(atom: Var | Literal) -> Value:
        return builder.stage_value(atom.val) if isinstance(atom, Literal) else env[atom]

    for equation in jaxpr.eqns:
        if is_user_code:
            builder.location = Location(equation, caller)
        results = _import_equation(equation, [read_atom(atom) for atom in equation.invars])
        env.update(zip(equation.outvars, results, strict=True))
    builder.location = caller
    return [read_atom(atom) for atom in jaxpr.outvars]


def _import_equation(equation: JaxprEqn, operands: list[Value]) -> Sequence[Value]:
    builder, primitive = get_builder(), equation.primitive
    avals = [variable.aval for variable in equation.outvars]
    if override := _equation_overrides.get().get(id(equation)):
        try:
            return list(map(builder.stage_value, jax.tree.leaves(builder.call(override, *operands))))
        except LoweringError as error:
            return _reject_equation(error, operands, avals)
    for decomposition in () if builder.is_rewriting else custom_primitives.get_user_decompositions(primitive):
        if decomposition not in _active_decompositions.get():
            with _active_decompositions.set((*_active_decompositions.get(), decomposition)):
                if (results := _inline_decomposition(decomposition, equation, operands)) is not None:
                    return results
    if definition := custom_primitives.get_library_definition(primitive):
        return _inline_decomposition(definition, equation, operands) or ()
    if (
        primitive.name == "pallas_call"
        and (results := _inline_decomposition(interpret_pallas_call, equation, operands)) is not None
    ):
        return results
    if custom_primitives.is_foreign(primitive):
        advice = f"Describe it in JAX with @noxla.decomposition({primitive.name!r})."
        return _reject_equation(LoweringError("It is another library's primitive.", advice), operands, avals)
    if primitive.name.startswith("random_"):
        with equation.ctx.manager:  # it records how threefry lays out its bits
            return builder.apply(primitive, operands, equation.params, avals)
    return builder.apply(primitive, operands, equation.params, avals)


def _inline_decomposition(function: Rule, equation: JaxprEqn, operands: list[Value]) -> Sequence[Value] | None:
    """Import `equation` as `function(*operands, **params)`, or return None if `function` does."""
    jaxpr, tree = trace_function(lambda *args: function(*args, **equation.params), [x.aval for x in equation.invars])
    if tree == jax.tree.structure(None):
        return None
    actual, expected = jaxpr.out_avals, [variable.aval for variable in equation.outvars]
    if [(aval.shape, aval.dtype) for aval in actual] != [(aval.shape, aval.dtype) for aval in expected]:
        raise TypeError(f"The decomposition of {equation.primitive.name} gives {actual}, and must give {expected}.")
    return _inline_stateful_jaxpr(jaxpr, *operands)


@inline(*CALL_PRIMITIVES)
def inline_call(*operands: Value, **params: object) -> list[Value]:
    """The parameters other than the body are hints to XLA, or derivatives, which are taken before this point."""
    return inline_jaxpr(params["jaxpr" if "jaxpr" in params else "call_jaxpr"], *operands)


@inline("custom_partitioning")
def inline_custom_partitioning(*operands: Value, call: ClosedJaxpr, **partitioning: object) -> list[Value]:
    return inline_jaxpr(call, *operands)


@inline("shard_map")
def inline_shard_map(*operands: Value, jaxpr: ClosedJaxpr, mesh: Mesh, **placement: object) -> list[Value]:
    if mesh.size > 1:
        raise LoweringError(
            f"It is written for {mesh.size} devices, and a converted function runs on one.",
            "Convert it under a mesh of one device.",
        )
    return inline_jaxpr(jaxpr, *operands)
