"""Validating the arguments of a call to a model. The runtimes accept wrong shapes, and return incorrect results."""

from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from edge_export.report import format_shape
from edge_export.signature.entry_point import EntryPoint, HostArray, Port
from edge_export.signature.example_inputs import convert_to_array, make_example
from noxla.frontend.shape_specs import solve_dim_values
from noxla_rules.value import is_key, is_static


def flatten_arguments(entry: EntryPoint, args: Sequence[object], kwargs: Mapping[str, object]) -> list[HostArray]:
    """Return the leaves of a call's arguments, converted to the exported dtypes."""
    if kwargs:
        bound = entry.signature.bind(*args, **kwargs) if entry.signature else None
        if bound is None or bound.kwargs:
            raise TypeError(f"The exported model does not take {', '.join(bound.kwargs if bound else kwargs)} by name.")
        args = bound.args
    try:
        leaves = entry.in_tree.flatten_up_to(tuple(args))
    except ValueError:
        expected = entry.in_tree.unflatten(port.name for port in entry.inputs)
        raise TypeError(f"The arguments must have the structure of the example: {expected!r:.500}") from None
    arrays = list(map(_convert_leaf, leaves, entry.inputs))
    solve_dim_values(entry.inputs, [x.shape for x in arrays])
    return arrays


def _convert_leaf(leaf: object, port: Port) -> HostArray:
    leaf = np.asarray(leaf) if isinstance(leaf, (list, tuple)) else leaf
    actual = make_example(leaf, port.name)
    if actual.contents is None or not _can_cast(actual.dtype, port.dtype):
        raise TypeError(
            f"The input {port.name} must be an array of {port.dtype}, and is {leaf!r:.60} ({actual.dtype})."
        )
    if len(actual.shape) != len(port.shape) or any(is_static(a) and a != b for a, b in zip(port.shape, actual.shape)):
        raise ValueError(
            f"The input {port.name} must have shape {format_shape(port.shape)}, and has {format_shape(actual.shape)}."
        )
    array = convert_to_array(actual.contents, port.dtype)
    if jnp.issubdtype(port.dtype, np.integer) and not np.array_equal(array, actual.contents):
        raise ValueError(f"The input {port.name} has values that do not fit in {port.dtype}.")
    return array


def _can_cast(source: DTypeLike, destination: DTypeLike) -> bool:
    """Return whether the cast keeps the kind or moves up in the order bool, integer, float, complex."""
    if is_key(source) or is_key(destination):
        return bool(source == destination)
    kinds = (np.bool_, np.integer, np.floating, np.complexfloating)
    ranks = [[jnp.issubdtype(dtype, kind) for kind in kinds].index(True) for dtype in (source, destination)]
    return ranks[0] <= ranks[1]
