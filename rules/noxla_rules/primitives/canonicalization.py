"""No-op primitives and aliases of simpler ones. They are replaced as soon as they are traced."""

import itertools
from collections.abc import Sequence

import jax
import numpy as np
from jax import lax

from noxla_rules.ops import core
from noxla_rules.registry import inline
from noxla_rules.utils.shapes import get_dims, get_other_axes
from noxla_rules.value import Array, Dim, Replacement, Shape, Value


@inline("copy", "stop_gradient", "name", "device_put", "optimization_barrier", "stage")
@inline("sharding_constraint", "reshard", "layout_constraint", "relayout", "xla_metadata_value")
@inline("with_memory_space_constraint", "pvary", "random_clone")
def remove_identity(*operands: Value, **params: object) -> Sequence[Array]:
    return operands


@inline("dim_as_value")
def inline_dim_as_value(*, dim: Dim) -> Array:
    return lax.convert_element_type(core.dim_as_value(dim), jax.dtypes.canonicalize_dtype(np.int64))


@inline("add_any")
def inline_add_any(x: Value, y: Value) -> Array:
    return lax.add(x, y)


@inline("gt")
def canonicalize_gt(x: Value, y: Value) -> Array:
    return lax.lt_p.bind(y, x)


@inline("ge")
def canonicalize_ge(x: Value, y: Value) -> Array:
    return lax.le_p.bind(y, x)


@inline("squeeze")
def inline_squeeze(x: Value, *, dimensions: Sequence[int]) -> Array:
    return lax.reshape(x, get_dims(x.shape, get_other_axes(x.ndim, dimensions)))


@inline("reshape")
def inline_reshape(x: Value, *, new_sizes: Shape, dimensions: Sequence[int] | None, sharding: object) -> Replacement:
    if dimensions is None and sharding is None:
        return None
    return lax.reshape(x if dimensions is None else lax.transpose(x, dimensions), new_sizes)


@inline("broadcast_in_dim")
def canonicalize_broadcast(
    x: Value, *, shape: Shape, broadcast_dimensions: Sequence[int], sharding: object
) -> Replacement:
    """broadcast(x) -> broadcast(reshape(x)), so that a broadcast's operand is a scalar or has the result's rank."""
    dims = dict(zip(broadcast_dimensions, x.shape))
    expanded_shape = tuple(dims.get(axis, 1) for axis in range(len(shape)))
    is_sorted = list(broadcast_dimensions) == sorted(broadcast_dimensions)
    if expanded_shape != tuple(shape) and x.ndim in (0, len(shape)) and is_sorted and sharding is None:
        return None
    x = lax.reshape(lax.transpose(x, np.argsort(broadcast_dimensions)), expanded_shape)
    return x if expanded_shape == tuple(shape) else lax.broadcast_in_dim(x, shape, range(len(shape)))


@inline("convert_element_type")
def canonicalize_convert(x: Value, *, new_dtype: np.dtype, weak_type: bool, sharding: object) -> Replacement:
    if x.dtype == new_dtype:
        return x
    if weak_type or sharding is not None:
        return lax.convert_element_type_p.bind(x, new_dtype=new_dtype, weak_type=False, sharding=None)
    return None


@inline("split")
def inline_split(x: Value, *, sizes: Sequence[Dim], axis: int) -> list[Array]:
    offsets = list(itertools.accumulate(sizes, initial=0))
    return [lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in itertools.pairwise(offsets)]


@inline("stack")
def inline_stack(*parts: Value, axis: int) -> Array:
    return lax.concatenate([lax.expand_dims(x, [axis]) for x in parts], axis)


@inline("unstack")
def inline_unstack(x: Value, *, axis: int) -> list[Array]:
    return [lax.index_in_dim(x, index, axis, keepdims=False) for index in range(x.shape[axis])]


@inline("tile")
def inline_tile(x: Value, *, reps: Sequence[Dim]) -> Array:
    interleaved = [dim for pair in zip(reps, x.shape) for dim in pair]
    copies = lax.broadcast_in_dim(x, interleaved, range(1, 2 * x.ndim, 2))
    return lax.reshape(copies, [count * dim for count, dim in zip(reps, x.shape)])


@inline("platform_index")
def inline_platform_index(*, platforms: Sequence[Sequence[str] | None]) -> np.int32:
    """Select the default branch, which is written in portable JAX, or else the CPU's."""
    return np.int32(platforms.index(None) if None in platforms else ["cpu" in (p or ()) for p in platforms].index(True))
