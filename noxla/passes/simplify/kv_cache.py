"""Rewrites that update a cache that is stacked over layers without copying all of it for each layer."""

from jax import lax

from noxla.ir.builder import has_multiple_uses
from noxla_rules.context import get_node, get_result_type
from noxla_rules.registry import RuleTable
from noxla_rules.value import Replacement, Shape, Value, estimate_element_count, get_scalar_constant, is_static

rewrite = RuleTable()


def _get_written_range(x: Value, axis: int) -> tuple[int, int] | None:
    """Return the (start, stop) along `axis` that the `dynamic_update_slice` `x` writes, or None if not static."""
    dim, update_dim, index = x.shape[axis], x.inputs[1].shape[axis], get_scalar_constant(x.inputs[2 + axis])
    if index is None or not is_static([dim, update_dim]):
        return None
    start = min(max(int(index), 0), dim - update_dim)
    return start, start + update_dim


@rewrite("slice")
def commute_slice_with_update(
    x: Value, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None
) -> Replacement:
    """slice(update(cache)) -> update(slice(cache)), or slice(cache) if the update is outside the slice."""
    shape = get_result_type().shape
    is_large = 2 * estimate_element_count(shape) > estimate_element_count(x.shape)
    if x.op != "dynamic_update_slice" or set(strides or [1]) != {1} or is_large:
        return None
    cache, update, *starts = x.inputs
    has_static_ranges, update_slices = True, []
    for axis in (axis for axis, dim in enumerate(shape) if dim != x.shape[axis]):
        written, low, high = _get_written_range(x, axis), start_indices[axis], limit_indices[axis]
        if written is None or not is_static([low, high]):
            has_static_ranges = False
        elif written[1] <= low or high <= written[0]:
            return get_node().bind(cache)
        else:
            update_slices.append((axis, max(low, written[0]) - written[0], min(high, written[1]) - written[0]))
            starts[axis] = starts[axis].dtype.type(max(written[0] - low, 0))
    if not has_static_ranges:
        return None
    for axis, start, stop in update_slices:
        update = lax.slice_in_dim(update, start, stop, axis=axis)
    return x.node.bind(*get_node().bind(cache), update, *starts)


@rewrite("dynamic_update_slice")
def merge_adjacent_updates(x: Value, update: Value, *starts: Value) -> Replacement:
    """update(update(cache, a, i), b, i + len(a)) -> update(cache, concatenate(a, b), i)."""
    if x.op != "dynamic_update_slice" or has_multiple_uses(x):
        return None
    cache, previous, *previous_starts = x.inputs
    axes = [a for a in range(x.ndim) if starts[a] is not previous_starts[a] or update.shape[a] != previous.shape[a]]
    if len(axes) != 1:
        return None
    first, second = _get_written_range(x, axes[0]), _get_written_range(get_node().outputs[0], axes[0])
    if first is None or second is None or first[1] != second[0]:
        return None
    previous_starts[axes[0]] = starts[0].dtype.type(first[0])
    return x.node.bind(cache, lax.concatenate([previous, update], axes[0]), *previous_starts)
