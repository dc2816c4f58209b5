"""Dot products whose operands are stored with block scales or structured sparsity."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import get_result_type
from noxla_rules.ops import core
from noxla_rules.registry import decomposition
from noxla_rules.utils.shapes import replace_axis
from noxla_rules.value import Array, Value


@decomposition("dot_general_ext")
def decompose_dot_general_ext(
    *operands: Value,
    dimension_numbers: lax.DotDimensionNumbers,
    precision: object,
    preferred_element_type: object,
    out_sharding: object,
    block_scaling_config: Sequence[tuple[str, lax.BlockScaling]],
    sparsity_config: Sequence[tuple[str, lax.StructuredSparsity]],
) -> Array:
    """The configurations refer to their arrays by index into `operands`."""
    sides: dict[str, Array] = dict(zip(("lhs", "rhs"), operands))
    contracting, result = dict(zip(sides, dimension_numbers[0])), get_result_type()
    for side, scaling in block_scaling_config:
        sides[side] = _dequantize(sides[side], scaling, contracting[side], operands)
    for side, sparsity in sparsity_config:
        sides[side] = _densify(sides[side], sparsity, operands[sparsity.indices])
    dtype = _promote_dtypes(result, *sides.values())
    x, y = (lax.convert_element_type(side, dtype) for side in sides.values())
    return lax.convert_element_type(lax.dot_general(x, y, dimension_numbers), result.dtype)


def _promote_dtypes(*arrays: Array) -> np.dtype:
    """Return a common dtype of at least 32 bits. JAX does not promote its 4-bit and 8-bit types implicitly."""
    is_64_bit = any(jnp.finfo(x.dtype).bits == 64 if x.dtype.kind in "fc" else x.dtype.itemsize == 8 for x in arrays)
    for kind, dtypes in ((jnp.complexfloating, ("complex64", "complex128")), (jnp.floating, ("float32", "float64"))):
        if any(jnp.issubdtype(x.dtype, kind) for x in arrays):
            return np.dtype(dtypes[is_64_bit])
    return np.dtype(np.int64 if is_64_bit else np.int32)


def _dequantize(x: Array, scaling: lax.BlockScaling, contracting: Sequence[int], operands: Sequence[Array]) -> Array:
    scale = operands[scaling.scale_factor]
    zero_points = [] if scaling.zero_point is None else [operands[scaling.zero_point]]
    dtype = _promote_dtypes(x, scale, *zero_points)

    def expand_per_block(table: Array) -> Array:
        table = lax.convert_element_type(table, dtype)
        for axis in contracting:
            size = scaling.block_sizes[axis] if scaling.block_sizes else x.shape[axis] // scale.shape[axis]
            step, stride = (scaling.block_steps[axis], scaling.block_stride[axis]) if scaling.block_steps else (1, 1)
            table = core.take(table, _compute_block_indices(x.shape[axis], size, step, stride), axis=axis)
        return table

    x = lax.convert_element_type(x, dtype)
    return lax.mul(lax.sub(x, expand_per_block(*zero_points)) if zero_points else x, expand_per_block(scale))


def _compute_block_indices(length: int, size: int, step: int, stride: int) -> Array:
    """Return each element's block index. A block consists of chunks of `step` elements, which start `stride` apart."""
    indices = lax.iota(np.int32, length)
    return indices // core.dim_as_value(size // step * stride) * (stride // step) + indices % stride // step


def _densify(x: Array, sparsity: lax.StructuredSparsity, slots: Array) -> Array:
    """Scatter each stored element to its slot in a group of `m`. The groups are interleaved `stride` at a time."""
    axis, length = sparsity.dimension, x.shape[sparsity.dimension]
    view_shape = replace_axis(x.shape, axis, length // sparsity.stride, 1, sparsity.stride)
    slot_indices = np.arange(sparsity.m, dtype=np.int32).reshape(replace_axis([1] * len(view_shape), axis + 1, -1))
    is_slot = lax.eq(lax.reshape(lax.convert_element_type(slots, np.int32), view_shape), slot_indices)
    dense = core.broadcast_select(lax.reshape(x, view_shape), np.zeros((), x.dtype), is_slot)
    return lax.reshape(dense, replace_axis(x.shape, axis, length * sparsity.m))
