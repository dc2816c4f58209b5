"""Expanding the compound dtypes: complex numbers into real and imaginary components, and PRNG keys into key data.

Each component has the shape of the original value, so a data-movement op is applied to each component unchanged.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from jax import lax
from jax.core import ShapedArray

from noxla.frontend.storage_types import get_packed_type
from noxla.ir.builder import build_graph, get_builder
from noxla.ir.graph import Graph, get_subgraphs, make_input
from noxla.passes.legalize.types.utils import collect_dtypes, get_op_kind, interpret_with_locations, make_dtype_error
from noxla_rules.ops.traits import OpKind
from noxla_rules.utils.shapes import broadcast_to
from noxla_rules.value import Array, Node, Value

type Components = tuple[Value, ...]


@functools.cache
def _is_compound(dtype: np.dtype) -> bool:
    return get_packed_type((), dtype)[0] != ()


def _get_component_types(x: Value) -> list[ShapedArray]:
    trailing_shape, dtype = get_packed_type((), x.dtype)
    return [ShapedArray(x.shape, dtype)] * math.prod(trailing_shape)


def _flatten_groups[T](groups: Iterable[Sequence[T]]) -> list[T]:
    return list(itertools.chain.from_iterable(groups))


def _group_components(components: Sequence[Value], originals: Sequence[Value]) -> list[Components]:
    remaining = iter(components)
    return [tuple(itertools.islice(remaining, len(_get_component_types(x)))) for x in originals]


def expand_compound_types(graph: Graph) -> Graph:
    """Return `graph` without complex numbers and keys. Its inputs and outputs have their packed types."""
    if not any(map(_is_compound, collect_dtypes(graph))):
        return graph
    expander = _Expander()
    first_use_locations = {x: node.location for node in reversed(graph.nodes) for x in node.inputs}

    def compute_outputs(*inputs: Value) -> list[Value]:
        args = []
        for packed, original in zip(inputs, graph.inputs):
            get_builder().location = first_use_locations.get(original)
            args.append(expander.unpack(packed, original))
        get_builder().location = None
        return list(map(expander.pack, interpret_with_locations(graph, args, expander.visit_node), graph.outputs))

    return build_graph(
        compute_outputs, [make_input(*get_packed_type(x.shape, x.dtype), x.bounds) for x in graph.inputs]
    )


class _Expander:
    """Rebuilds one graph on components."""

    def __init__(self) -> None:
        # The array that each tuple of components was sliced from, so that pack(unpack(x)) is x.
        self.packed_arrays: dict[tuple[int, ...], tuple[Components, Value]] = {}

    def unpack(self, packed: Value, original: Value) -> Components:
        if not _is_compound(original.dtype):
            return (packed,)
        count = len(_get_component_types(original))
        stacked = lax.reshape(packed, (*original.shape, count))
        components = tuple(lax.index_in_dim(stacked, index, original.ndim, keepdims=False) for index in range(count))
        self.packed_arrays[tuple(map(id, components))] = components, packed  # holding them keeps their ids unique
        return components

    def pack(self, components: Components, original: Value) -> Value:
        if not _is_compound(original.dtype):
            return components[0]
        if entry := self.packed_arrays.get(tuple(map(id, components))):
            return entry[1]
        stacked = lax.concatenate([lax.reshape(x, (*original.shape, 1)) for x in components], original.ndim)
        return lax.reshape(stacked, get_packed_type(original.shape, original.dtype)[0])

    def visit_node(self, node: Node, operands: list[Components]) -> list[Components]:
        builder = get_builder()
        compound_dtypes = [x.dtype for x in (*node.inputs, *node.outputs) if _is_compound(x.dtype)]
        if any(get_subgraphs(node)):
            return _expand_control_flow(node, operands)
        if not compound_dtypes:
            return [(y,) for y in builder.copy(node, _flatten_groups(operands))]
        if (components := self._expand_single_result_op(node, operands)) is not None:
            return [tuple(map(builder.stage_value, components))]
        avals = _flatten_groups(map(_get_component_types, node.outputs))
        error = make_dtype_error(node, compound_dtypes[0])
        return _group_components(builder.reject(error, _flatten_groups(operands), avals), node.outputs)

    def _expand_single_result_op(self, node: Node, operands: list[Components]) -> Sequence[Array] | None:
        result = node.outputs[0]
        types = _get_component_types(result)
        dtype = types[0].dtype

        def append_zero_imag(components: Sequence[Array]) -> Sequence[Array]:
            return [*components, lax.full(result.shape, 0, dtype)][: len(types)]

        match node.op:
            case "constant":
                return node.params["value"].real, node.params["value"].imag
            case "random_wrap":
                return self.unpack(operands[0][0], result)
            case "random_unwrap":
                return [self.pack(operands[0], node.inputs[0])]
            case "real" | "imag":
                return [operands[0][node.op == "imag"]]
            case "complex":
                return [broadcast_to(x, result.shape) for (x,) in operands]
            case "convert_element_type":
                return append_zero_imag([lax.convert_element_type(x, dtype) for x in operands[0]])
            case "iota":
                return append_zero_imag(node.bind(dtype=dtype))
            case "eq" | "ne":
                comparisons = [node.bind(*pair)[0] for pair in zip(*operands)]
                return [functools.reduce(lax.bitwise_and if node.op == "eq" else lax.bitwise_or, comparisons)]
        if get_op_kind(node) in (OpKind.DATA_MOVEMENT, OpKind.ADDITIVE) and len(node.outputs) == 1:
            # An index or a predicate has one component, which is used with every component of the data.
            return [node.bind(*(x[index % len(x)] for x in operands))[0] for index in range(len(types))]
        return None


def _expand_control_flow(node: Node, operands: list[Components]) -> list[Components]:
    params: dict[str, object] = {name: _expand_subgraph(x) for name, x in node.params.items() if isinstance(x, Graph)}
    if node.op == "graph_scan":
        num_consts, num_carry, counts = node.params["num_consts"], node.params["num_carry"], list(map(len, operands))
        params |= {"num_consts": sum(counts[:num_consts]), "num_carry": sum(counts[num_consts:][:num_carry])}
    return _group_components(node.bind(*_flatten_groups(operands), **params), node.outputs)


def _expand_subgraph(graph: Graph) -> Graph:
    """Return `graph` with a separate input or output for each component."""
    if not any(map(_is_compound, collect_dtypes(graph))):
        return graph
    inputs = [make_input(aval.shape, aval.dtype, x.bounds) for x in graph.inputs for aval in _get_component_types(x)]
    args = _group_components(inputs, graph.inputs)
    return build_graph(
        lambda *_: _flatten_groups(interpret_with_locations(graph, args, _Expander().visit_node)), inputs
    )
