"""Converting each real dtype to its storage dtype, and rejecting the 64-bit values that a target cannot represent."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray

from noxla.frontend.storage_types import get_storage_dtype
from noxla.ir.builder import build_graph, get_builder
from noxla.ir.graph import UNSUPPORTED_OP, Graph, get_subgraphs, make_input
from noxla.passes.legalize.types import floats, integers
from noxla.passes.legalize.types.utils import collect_dtypes, get_op_kind, interpret_with_locations
from noxla_rules.context import get_target
from noxla_rules.errors import LoweringError, UnsupportedError
from noxla_rules.ops.traits import OpKind
from noxla_rules.value import (
    CONSTANT,
    Array,
    Node,
    Value,
    get_dtype_range,
    get_range,
    is_float,
    is_in_range,
    is_integer,
)

_USE_32_BITS = "Use 32-bit types, or convert to TensorFlow, which has 64-bit ones."


def _get_legal_dtype(dtype: np.dtype) -> np.dtype:
    legal_dtypes = get_target().dtypes
    return dtype if dtype in legal_dtypes else get_storage_dtype(dtype, np.dtype(np.int64) in legal_dtypes)


def _is_demoted(x: Value) -> bool:
    return bool(x.dtype.itemsize > _get_legal_dtype(x.dtype).itemsize)


def _get_stored_range(x: Value) -> tuple[int, int] | None:
    """Return the range of `x` if its storage dtype holds its value, and not only its bits."""
    return get_range(x) if is_integer(x) and is_in_range(x, *get_dtype_range(_get_legal_dtype(x.dtype))) else None


def _is_representable(x: Value) -> bool:
    return not _is_demoted(x) or 0 in x.shape or _get_stored_range(x) is not None


def _make_demotion_error(x: Value) -> LoweringError:
    detail = ", and these values are not known to fit in int32" if is_integer(x) else ""
    return LoweringError(f"The target has no {x.dtype}{detail}.", _USE_32_BITS)


def convert_to_storage_dtypes(graph: Graph) -> Graph:
    """Return `graph` on the target's dtypes."""
    used = {x for node in graph.nodes for x in node.inputs}
    # No node has a source location to report for an unused input or a constant output.
    unlocated = [(f"input {index}", x) for index, x in enumerate(graph.inputs) if x not in used]
    unlocated += [(f"output {index}", y) for index, y in enumerate(graph.outputs) if y.node.primitive is CONSTANT]
    for name, x in unlocated:
        if not _is_representable(x):
            header = f'cannot convert {name} ({x.aval.str_short()}) for target "{get_target().name}".'
            raise UnsupportedError(f"{header}\n  {_make_demotion_error(x).reason}\n  {_USE_32_BITS}")
    return _convert_graph(graph, truncated={x for x in graph.inputs if not _is_representable(x)})


def _convert_graph(graph: Graph, truncated: set[Value]) -> Graph:
    """`truncated` holds the inputs and constants whose values their storage dtype may change."""
    if collect_dtypes(graph) <= get_target().dtypes:
        return graph

    def visit_node(node: Node, operands: list[Value]) -> Sequence[Value]:
        avals = [ShapedArray(y.shape, _get_legal_dtype(y.dtype)) for y in node.outputs]
        try:
            results = [get_builder().stage_value(y) for y in _convert_node(node, operands, avals, truncated)]
        except LoweringError as error:
            return get_builder().reject(error, operands, avals)
        for new, old in zip(results, node.outputs):
            if bounds := _get_stored_range(old):
                new.bounds = max(bounds[0], get_range(new)[0]), min(bounds[1], get_range(new)[1])
        return results

    def compute_outputs(*inputs: Value) -> list[Value]:
        return [
            get_builder().reject(_make_demotion_error(old), [], [new.aval])[0] if old in truncated else new
            for new, old in zip(interpret_with_locations(graph, inputs, visit_node), graph.outputs)
        ]

    inputs = [make_input(x.shape, _get_legal_dtype(x.dtype), _get_stored_range(x)) for x in graph.inputs]
    return build_graph(compute_outputs, inputs)


def _convert_node(
    node: Node, operands: list[Value], avals: list[ShapedArray], truncated: set[Value]
) -> Sequence[Array]:
    if node.primitive is UNSUPPORTED_OP:
        raise node.params["error"]
    if node.primitive is CONSTANT:
        truncated.update(y for y in node.outputs if not _is_representable(y))
        with np.errstate(over="ignore"):
            return [node.params["value"].astype(avals[0].dtype, copy=False)]
    if illegal_dtypes := [x.dtype for x in (*node.inputs, *node.outputs) if x.dtype not in get_target().dtypes]:
        if node.is_constant and any(map(_is_demoted, node.inputs)) and all(map(_is_representable, node.outputs)):
            return [y.get_constant().astype(aval.dtype) for y, aval in zip(node.outputs, avals)]
        _check_demotion(node, operands, truncated)
    if graphs := {name: _convert_graph(x, set()) for name, x in node.params.items() if isinstance(x, Graph)}:
        return node.bind(*operands, **graphs)
    if not illegal_dtypes:
        return get_builder().copy(node, operands)
    dtype, storage_dtype = node.outputs[0].dtype, avals[0].dtype
    match node.op:
        case "convert_element_type":
            return [_convert_element_type(operands[0], node.inputs[0].dtype, dtype)]
        case "exact_cast":
            return operands
        case "iota":
            return [_convert_element_type(node.bind(dtype=storage_dtype)[0], storage_dtype, dtype)]
        case "bitcast_convert_type":
            return node.bind(*operands, new_dtype=storage_dtype)
    if floats.is_small_float(illegal_dtypes[0]):
        return floats.emulate_op(node, operands)
    return integers.emulate_op(node, operands, illegal_dtypes[0])


def _check_demotion(node: Node, operands: Sequence[Value], truncated: set[Value]) -> None:
    """Reject an op whose 64-bit values a 32-bit storage dtype would change."""
    for old, new in zip(node.inputs, operands):
        if _is_demoted(old) and new.node.primitive is UNSUPPORTED_OP:
            get_builder().location = new.node.location  # report the first rejected op once, and not its users
            raise new.params["error"]
    preserves_values = get_op_kind(node) in (OpKind.DATA_MOVEMENT, OpKind.COMPARISON) or any(get_subgraphs(node))
    changed = [x for x in node.inputs if x in truncated]
    changed += [y for y in node.outputs if not _is_representable(y) and (is_float(y) or not preserves_values)]
    # The results of these ops depend on the bit width.
    if node.op in ("clz", "population_count", "shift_right_logical", "bitcast_convert_type"):
        changed += [
            x for x in node.inputs if _is_demoted(x) and (node.op != "shift_right_logical" or get_range(x)[0] < 0)
        ]
    if changed:
        raise _make_demotion_error(changed[0])


def _convert_element_type(x: Array, old_dtype: np.dtype, new_dtype: np.dtype) -> Array:
    storage_dtype = _get_legal_dtype(new_dtype)
    if jnp.issubdtype(new_dtype, jnp.integer):
        if is_float(x):
            return integers.convert_from_float(x, new_dtype, storage_dtype)
        return integers.convert_to_integer(x, old_dtype, new_dtype, storage_dtype)
    if new_dtype == np.bool_:
        return lax.convert_element_type(x, new_dtype)
    if not is_float(x):
        is_small = max(map(abs, get_range(x))) <= 2 << jnp.finfo(new_dtype).nmant
        is_exact = is_small and not integers.may_use_sign_bit(x, old_dtype)
        x = integers.convert_to_float(x, old_dtype, storage_dtype)
        if is_exact:
            return x
    x = lax.convert_element_type(x, storage_dtype)  # as in XLA, a float64 is rounded twice
    return floats.round_to_small_float(x, new_dtype) if floats.is_small_float(new_dtype) else x
