"""Row updates of a matrix, with the same result as applying the updates sequentially.

Only the scatter that sums its updates is correct in every runtime. The other scatters therefore compute
each row's final update, by sorting on the row index if no kernel does that, and then gather the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import get_target
from noxla_rules.ops import core
from noxla_rules.primitives.cumulative import Combiner, compute_prefix_scan
from noxla_rules.primitives.indexing.constant_gather import take_with_patterns
from noxla_rules.primitives.indexing.index_utils import expand_to_rank, slice_by_size
from noxla_rules.primitives.indexing.segments import can_set_rows, segment_reduce, segment_sum, set_rows
from noxla_rules.value import Array, Dim, get_splat_value, is_integer, is_narrow_float, is_static, try_get_constant

_KERNELS: dict[Combiner, str] = {
    lax.mul: "UnsortedSegmentProd",
    lax.min: "UnsortedSegmentMin",
    lax.max: "UnsortedSegmentMax",
}
# Up to this many rows, constant indices become a table with the source of each row.
_MAX_TABLE_SIZE = 1 << 14
_ZERO = np.int32(0)


@dataclass(frozen=True)
class RowIndices:
    """The row index of each update. If `may_drop`, the index `row_count` marks an update that is dropped."""

    indices: Array
    row_count: Dim
    may_drop: bool
    is_unique: bool

    @property
    def update_count(self) -> Dim:
        return self.indices.shape[0]

    def reduce_segments(self, reduction: Callable[..., Array], values: Array, **params: object) -> Array:
        """Return the reduction of each row's `values`."""
        totals = reduction(values, self.indices, count=self.row_count + int(self.may_drop), **params)
        return self.remove_extra_row(totals)

    def remove_extra_row(self, x: Array) -> Array:
        """Return `x` without the row that received the dropped updates."""
        return slice_by_size(x, [0] * x.ndim, (self.row_count, *x.shape[1:]))

    def take_rows(self, x: Array) -> Array:
        """Return the row of `x` that each update applies to, or an arbitrary row for a dropped update."""
        indices = lax.min(self.indices, core.dim_as_value(self.row_count - 1)) if self.may_drop else self.indices
        return core.take(x, indices, axis=0)

    def sort_updates(self, updates: Array) -> tuple[RowIndices, Array]:
        """Return the indices and `updates`, sorted stably by row."""
        indices, order = lax.sort((self.indices, lax.iota(np.int32, self.update_count)), num_keys=1)
        return replace(self, indices=indices), core.take(updates, order, axis=0)

    def keep_last_updates(self) -> RowIndices:
        """Drop all but the last update to each row. The indices must be sorted."""
        padded = lax.pad(self.indices, np.int32(-1), [(0, 1, 0)])
        is_last = lax.ne(self.indices, slice_by_size(padded, [1], [self.update_count]))
        indices = core.broadcast_select(self.indices, core.dim_as_value(self.row_count), is_last)
        return RowIndices(indices, self.row_count, may_drop=True, is_unique=True)


def add_rows(x: Array, rows: RowIndices, updates: Array) -> Array:
    totals = rows.reduce_segments(segment_sum, updates)
    return totals if get_splat_value(x) == 0 else lax.add(x, totals)


def subtract_rows(x: Array, rows: RowIndices, updates: Array) -> Array:
    return lax.sub(x, rows.reduce_segments(segment_sum, updates))


def apply_logical_or(x: Array, rows: RowIndices, updates: Array) -> Array:
    counts = rows.reduce_segments(segment_sum, lax.convert_element_type(updates, np.int32))
    return lax.bitwise_or(x, lax.ne(counts, _ZERO))


def apply_logical_and(x: Array, rows: RowIndices, updates: Array) -> Array:
    return lax.bitwise_not(apply_logical_or(lax.bitwise_not(x), rows, lax.bitwise_not(updates)))


def overwrite_rows(x: Array, rows: RowIndices, updates: Array) -> Array:
    table = try_get_constant(rows.indices) if is_static(rows.row_count) and rows.row_count <= _MAX_TABLE_SIZE else None
    if table is None and not (rows.is_unique or get_target().is_preferred("UnsortedSegmentMax", np.int32)):
        rows, updates = rows.sort_updates(updates)
        rows = rows.keep_last_updates()
    if rows.is_unique and can_set_rows():
        padded = lax.concatenate([x, slice_by_size(updates, (0, 0), (1, x.shape[1]))], 0) if rows.may_drop else x
        return rows.remove_extra_row(set_rows(padded, updates, rows.indices))
    sources = _compute_source_indices(rows) if table is None else _fold_source_indices(table, rows.row_count)
    return take_with_patterns(lax.concatenate([x, updates], 0), sources, 0)


def _fold_source_indices(indices: np.ndarray, row_count: int) -> np.ndarray:
    sources = np.arange(row_count + 1, dtype=np.int32)
    np.maximum.at(sources, indices, row_count + np.arange(indices.size, dtype=np.int32))
    return sources[:row_count]


def _compute_source_indices(rows: RowIndices) -> Array:
    """Return each result row's index in `concatenate([x, updates])`: that of its last update, if it has any."""
    update_indices = lax.add(lax.iota(np.int32, rows.update_count), core.dim_as_value(rows.row_count))
    if get_target().is_preferred("UnsortedSegmentMax", np.int32):
        latest = rows.reduce_segments(segment_reduce, update_indices, kernel="UnsortedSegmentMax")
    else:  # The limit keeps the take in range even if the caller's `unique_indices` is untrue.
        limit = core.dim_as_value(rows.row_count + rows.update_count - 1)
        latest = lax.min(rows.reduce_segments(segment_sum, update_indices), limit)
    return lax.max(latest, lax.iota(np.int32, rows.row_count))


def reduce_rows(combine: Combiner, x: Array, rows: RowIndices, updates: Array) -> Array:
    """Update `x` with a product, a minimum or a maximum."""
    dtype = np.float32 if is_narrow_float(x) else np.int32 if is_integer(x) and x.dtype.itemsize < 4 else x.dtype
    if get_target().is_preferred(_KERNELS[combine], np.dtype(dtype)):
        updates = lax.convert_element_type(updates, dtype)
        totals = rows.reduce_segments(segment_reduce, updates, kernel=_KERNELS[combine])
        return lax.convert_element_type(combine(lax.convert_element_type(x, dtype), totals), x.dtype)
    if not rows.is_unique:
        rows, updates = rows.sort_updates(updates)
        updates = compute_prefix_scan(combine, updates, 0, segment_ids=rows.indices)
        rows = rows.keep_last_updates()
    return overwrite_rows(x, rows, combine(rows.take_rows(x), updates))


def apply_sequentially(combine: Combiner, x: Array, rows: RowIndices, updates: Array) -> Array:
    """Update `x` with any function. Iteration n applies each row's nth update."""
    if rows.is_unique:
        return overwrite_rows(x, rows, combine(rows.take_rows(x), updates))
    _, updates = rows.sort_updates(updates)
    counts = rows.reduce_segments(segment_sum, lax.full((rows.update_count,), 1, np.int32))
    offsets = lax.sub(lax.cumsum(counts), counts)

    def apply_nth_updates(n: Array, x: Array) -> Array:
        current = core.take(updates, lax.min(lax.add(offsets, n), core.dim_as_value(rows.update_count - 1)), axis=0)
        return core.broadcast_select(combine(x, current), x, expand_to_rank(lax.lt(n, counts), 2))

    return lax.fori_loop(_ZERO, jnp.max(counts), apply_nth_updates, x)
