"""XLA's scatters, as updates to the rows of a matrix."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr

from noxla_rules.context import get_primitive
from noxla_rules.ops import core
from noxla_rules.primitives.cumulative import Combiner
from noxla_rules.primitives.indexing import row_updates
from noxla_rules.primitives.indexing.dynamic_slices import read_window, write_window
from noxla_rules.primitives.indexing.index_utils import (
    Windows,
    expand_to_rank,
    has_unique_values,
    locate_windows,
    permute_and_reshape,
    slice_by_size,
)
from noxla_rules.primitives.indexing.row_updates import RowIndices
from noxla_rules.registry import decomposition
from noxla_rules.utils.shapes import broadcast_to, get_dims, get_other_axes, invert_permutation, multiply_dims
from noxla_rules.value import Array, Dim, Value, is_bool, try_get_constant

type RowUpdate = Callable[[Array, RowIndices, Array], Array]

_COMBINERS: dict[str, tuple[Combiner, RowUpdate]] = {
    "scatter": (lambda old, new: new, row_updates.overwrite_rows),
    "scatter-add": (lax.add, row_updates.add_rows),
    "scatter-sub": (lax.sub, row_updates.subtract_rows),
    "scatter-mul": (lax.mul, functools.partial(row_updates.reduce_rows, lax.mul)),
    "scatter-min": (lax.min, functools.partial(row_updates.reduce_rows, lax.min)),
    "scatter-max": (lax.max, functools.partial(row_updates.reduce_rows, lax.max)),
}
_LOGICAL_COMBINERS: dict[str, tuple[Combiner, RowUpdate]] = {
    **dict.fromkeys(("scatter-add", "scatter-max"), (lax.bitwise_or, row_updates.apply_logical_or)),
    **dict.fromkeys(("scatter-mul", "scatter-min"), (lax.bitwise_and, row_updates.apply_logical_and)),
}


@decomposition(*_COMBINERS)
def decompose_scatter(
    x: Value,
    indices: Value,
    updates: Value,
    *,
    update_jaxpr: Jaxpr | None,
    update_consts: Sequence[Array],
    dimension_numbers: lax.ScatterDimensionNumbers,
    mode: lax.GatherScatterMode,
    unique_indices: bool,
    indices_are_sorted: bool,
    out_sharding: object = None,
) -> Array:
    if 0 in updates.shape:
        return x
    numbers = dimension_numbers
    inserted = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    window_axes = dict(zip(numbers.update_window_dims, get_other_axes(x.ndim, inserted)))
    widths = {axis: updates.shape[update_axis] for update_axis, axis in window_axes.items()}
    sizes = tuple(widths.get(axis, 1) for axis in range(x.ndim))
    # In every mode except CLIP, XLA drops a window that is not entirely in bounds.
    may_drop = mode != lax.GatherScatterMode.CLIP
    batching = zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims)
    windows = locate_windows(x.shape, sizes, indices, numbers.scatter_dims_to_operand_dims, batching, may_drop)

    combine, update_rows = _get_combiner(x, update_jaxpr, update_consts)
    if math.prod(windows.batch_shape) == 1:
        return _update_single_window(x, windows, lax.reshape(updates, sizes), combine)

    row_axes, column_axes = windows.dynamic_axes, get_other_axes(x.ndim, windows.dynamic_axes)
    order = [*row_axes, *column_axes]
    starts, shape = windows.get_region(row_axes)
    row_count, width = multiply_dims(shape, row_axes), multiply_dims(shape, column_axes)
    # Clipping can map different indices to one row.
    rows = _compute_row_indices(windows, row_count, assume_unique=unique_indices and may_drop)
    # The batch axes come first, so that the rows are updated in XLA's order.
    sort_keys = [order.index(window_axes[axis]) if axis in window_axes else -1 for axis in range(updates.ndim)]
    matrix = permute_and_reshape(slice_by_size(x, starts, shape), invert_permutation(order), (row_count, width))
    matrix = update_rows(matrix, rows, permute_and_reshape(updates, sort_keys, (rows.update_count, width)))
    return write_window(x, permute_and_reshape(lax.reshape(matrix, get_dims(shape, order)), order, shape), starts)


def _get_combiner(x: Array, update_jaxpr: Jaxpr | None, update_consts: Sequence[Array]) -> tuple[Combiner, RowUpdate]:
    name = get_primitive().name
    if name != "scatter" or update_jaxpr is None:
        return (_COMBINERS | _LOGICAL_COMBINERS if is_bool(x) else _COMBINERS)[name]
    combine = jnp.vectorize(lambda old, new: jax.core.eval_jaxpr(update_jaxpr, update_consts, old, new)[0])
    return combine, functools.partial(row_updates.apply_sequentially, combine)


def _update_single_window(x: Array, windows: Windows, update: Array, combine: Combiner) -> Array:
    """Scatter one window, with a single copy of `x`."""
    starts = [start if isinstance(start, int) else lax.reshape(start, ()) for start in windows.starts]
    old = read_window(x, Windows(x.shape, windows.sizes, (), starts))
    new = combine(old, update)
    if windows.in_bounds is not None:
        new = core.broadcast_select(new, old, lax.reshape(windows.in_bounds, ()))
    return write_window(x, new, starts)


def _compute_row_indices(windows: Windows, row_count: Dim, *, assume_unique: bool) -> RowIndices:
    indices = windows.compute_flat_indices(windows.dynamic_axes)
    if windows.in_bounds is not None:
        in_bounds = expand_to_rank(windows.in_bounds, indices.ndim)
        indices = core.broadcast_select(indices, core.dim_as_value(row_count), in_bounds)
    shape = (*windows.batch_shape, *indices.shape[len(windows.batch_shape) :])
    indices = lax.reshape(broadcast_to(indices, shape), (math.prod(shape),))
    is_constant = try_get_constant(indices) is not None
    is_unique = has_unique_values(indices) if is_constant else assume_unique or windows.are_disjoint
    return RowIndices(indices, row_count, may_drop=windows.in_bounds is not None, is_unique=is_unique)
