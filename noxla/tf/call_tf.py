"""Equations that TensorFlow runs: `jax2tf.call_tf`, and with `enable_xla` those that have no lowering."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxprs_in_params

from noxla.compiler import compile_jaxpr
from noxla.frontend import storage_types
from noxla.frontend.jaxpr_importer import CALL_PRIMITIVES, override_equations
from noxla.frontend.storage_types import from_numeric, get_storage_type, to_numeric
from noxla.ir.graph import Graph
from noxla.targets.base import Target
from noxla.tf.tensors import from_storage, get_tensor_spec, to_storage
from noxla_rules.errors import LoweringError, UnsupportedError
from noxla_rules.internals.shapes import get_constraints, get_dim_variables
from noxla_rules.internals.state import discharge_refs, find_external_ref_write
from noxla_rules.location import Location
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_multi_result_op
from noxla_rules.registry import Rule
from noxla_rules.value import Array, Operand, Value

_READ_ONLY_OPS = {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"}
# These are stateful only because of the ops in their functions.
_FUNCTIONAL_OPS = {"StatefulPartitionedCall", "While", "If", "Case"}
_JAX_OPS = storage_types.ArrayOps(lax.real, lax.imag, lax.complex, jnp.stack, lax.convert_element_type)


def compile_with_tf_calls(jaxpr: ClosedJaxpr, target: Target, enable_xla: bool) -> Graph:
    """Like `compile_jaxpr`, but the graph has extra leading outputs, which keep the calls with side effects live."""
    target = replace(target, ops={**target.ops, "TensorFlowCall": target.ops["Reshape"]})
    if find_external_ref_write(jaxpr) is None:
        jaxpr = discharge_refs(jaxpr)  # before the loop, so that each attempt imports the same equations
    calls = list(_find_tf_calls(jaxpr))
    has_writes = any(_get_stateful_ops(equation) - _READ_ONLY_OPS for equation, _ in calls)
    tokens: list[Value] = []
    overrides = {id(eq): _make_tf_call_rule(eq, is_nested, tokens if has_writes else None) for eq, is_nested in calls}
    while True:
        tokens.clear()
        try:
            with override_equations(overrides, tokens):
                return compile_jaxpr(jaxpr, target)
        except UnsupportedError as error:
            rejected = [source.equation for source in error.sources if enable_xla and isinstance(source, Location)]
            rules = {id(eq): rule for eq in rejected if id(eq) not in overrides and (rule := _make_xla_rule(eq, jaxpr))}
            if not rules:
                raise
            overrides |= rules


def _find_tf_calls(jaxpr: ClosedJaxpr, is_nested: bool = False) -> Iterator[tuple[JaxprEqn, bool]]:
    """Yield each `call_tf` equation, and whether it is inside a loop or a branch."""
    for equation in jaxpr.eqns:
        if equation.primitive.name == "call_tf":
            yield equation, is_nested
        for body in jaxprs_in_params(equation.params):
            yield from _find_tf_calls(body, is_nested or equation.primitive.name not in CALL_PRIMITIVES)


def _get_stateful_ops(equation: JaxprEqn) -> set[str]:
    graph = equation.params["function_flat_tf"].get_concrete_function(*equation.params["args_flat_sig_tf"]).graph
    definition = graph.as_graph_def()
    nodes = [*definition.node, *(node for function in definition.library.function for node in function.node_def)]
    return {op for op in {node.op for node in nodes} if graph.op_def_for_type(op).is_stateful} - _FUNCTIONAL_OPS


def _make_tf_call_rule(equation: JaxprEqn, is_nested: bool, tokens: list[Value] | None) -> Rule:
    """`tokens` collects a token for each call whose order matters. It is None if no call writes any state."""

    def import_tf_call(*operands: Value) -> list[Array]:
        is_ordered = tokens is not None and _get_stateful_ops(equation)
        if is_ordered and is_nested:
            raise LoweringError(
                "Its TensorFlow function has state, which cannot be kept in order inside a loop or a branch.",
                "Call it outside the loop, or pass the state through arguments and results.",
            )
        token, results = _emit_tf_call(equation.params["callable_flat_tf"], operands, equation)
        if tokens is not None and is_ordered:
            tokens.append(token)
        return results

    return import_tf_call


def _make_xla_rule(equation: JaxprEqn, jaxpr: ClosedJaxpr) -> Rule | None:
    """Return a rule that runs `equation` as one XLA op, or None if JAX cannot export it either."""
    from jax.experimental import jax2tf

    # The parameters may use dimension variables that no operand has, so an empty array is passed for each variable.
    dims, operand_count = get_dim_variables(jaxpr.in_avals), len(equation.invars)
    avals = [*(atom.aval for atom in equation.invars), *(jax.core.ShapedArray((0, dim), bool) for dim in dims)]

    def bind_equation(*args: Array) -> list[Array]:
        operands = [from_numeric(x, aval.dtype, _JAX_OPS) for x, aval in zip(args, avals[:operand_count])]
        with equation.ctx.manager:
            results = equation.primitive.bind(*operands, **equation.primitive.get_bind_params(equation.params))
        return list(map(to_numeric, jax.tree.leaves(results)))

    specs = [jax.eval_shape(to_numeric, jax.ShapeDtypeStruct(aval.shape, aval.dtype)) for aval in avals]
    try:
        exported = jax.export.export(jax.jit(bind_equation))(*specs)
    except NotImplementedError, ValueError:
        return None
    converted = jax2tf.convert(
        exported.call,
        polymorphic_shapes=[str(spec.shape) for spec in specs],
        polymorphic_constraints=[text for text, _, _ in get_constraints(jaxpr.in_avals)],
        with_gradient=False,
    )

    def call_xla_module(*tensors: tf.Tensor) -> list[tf.Tensor]:
        return converted(*tensors[:operand_count], *(tf.fill([0, dim], False) for dim in tensors[operand_count:]))

    return lambda *operands: _emit_tf_call(call_xla_module, [*operands, *map(core.dim_as_value, dims)], equation)[1]


def _emit_tf_call(
    function: Callable[..., Sequence[tf.Tensor]], operands: Sequence[Operand], equation: JaxprEqn
) -> tuple[Value, list[Array]]:
    """Call `function` on tensors of JAX's dtypes. Return a token that depends on the call, and `equation`'s results."""
    specs, avals = [get_tensor_spec(x) for x in operands], [variable.aval for variable in equation.outvars]
    result_types = [get_storage_type(aval.shape, aval.dtype) for aval in avals]

    def call_on_storage_types(*tensors: tf.Tensor) -> list[tf.Tensor]:
        outputs = function(*map(from_storage, tensors, specs))
        return [to_storage(tf.convert_to_tensor(y), dtype) for y, (_, dtype) in zip(outputs, result_types)]

    inputs = [storage_types.to_storage(to_numeric(x), get_storage_type((), x.dtype)[1], _JAX_OPS) for x in operands]
    token, *outputs = emit_multi_result_op(
        "TensorFlowCall", np.int32(0), *inputs, results=[((), np.int32), *result_types], function=call_on_storage_types
    )
    return token, [storage_types.from_storage(y, aval.dtype, _JAX_OPS) for y, aval in zip(outputs, avals)]
