"""Cumulative sums, products and extrema along an axis."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import compute_in_float32, get_primitive
from noxla_rules.ops import core
from noxla_rules.ops.tf_ops import emit_op
from noxla_rules.primitives.data_movement import slice_unchecked
from noxla_rules.registry import decomposition, lowering
from noxla_rules.utils.shapes import collapse_around_axis, get_other_axes, pad_in_dim
from noxla_rules.value import Array, Operand, Value, is_float, is_static

type Combiner = Callable[[Array, Array], Array]

_COMBINERS: dict[str, Combiner] = {
    "cumprod": lax.mul,
    "cummax": lax.max,
    "cummin": lax.min,
    "cumlogsumexp": jnp.logaddexp,
}
# The kernels add from left to right, and JAX in a tree. Over more floats than this, rounding errors are significant.
_BLOCK_SIZE = 1024
_MAX_UNROLLED_LENGTH = 32


@lowering("cumsum")
def lower_cumsum(x: Value, *, axis: int, reverse: bool) -> Array:
    def emit_cumsum(x: Array, axis: int, exclusive: bool = False) -> Array:
        return emit_op("Cumsum", x, np.int32(axis), shape=x.shape, exclusive=exclusive, reverse=reverse)

    outer, length, inner = view_shape = collapse_around_axis(x.shape, axis)
    block_size = jax.core.min_dim(length, _BLOCK_SIZE)
    if not is_float(x) or block_size == length:
        return emit_cumsum(x, axis)
    block_count = (length + _BLOCK_SIZE - 1) // _BLOCK_SIZE
    padded = pad_in_dim(lax.reshape(x, view_shape), 1, 0, block_count * block_size - length)
    block_sums = emit_cumsum(lax.reshape(padded, (outer, block_count, block_size, inner)), 2)
    totals = slice_unchecked(block_sums, (0, 0, 0 if reverse else block_size - 1, 0), (outer, block_count, 1, inner))
    if is_static(block_count) and block_count > _BLOCK_SIZE:
        shift = -1 if reverse else 1
        offsets = lax.cumsum(pad_in_dim(totals, 1, shift, -shift), 1, reverse)
    else:
        offsets = emit_cumsum(totals, 1, exclusive=True)
    sums = lax.reshape(lax.add(block_sums, offsets), padded.shape)
    return lax.reshape(slice_unchecked(sums, (0, 0, 0), view_shape), x.shape)


@decomposition(*_COMBINERS)
@compute_in_float32
def decompose_cumulative_reduction(x: Value, *, axis: int, reverse: bool) -> Array:
    return compute_prefix_scan(_COMBINERS[get_primitive().name], x, axis, reverse)


def compute_prefix_scan(
    combine: Combiner, x: Array, axis: int, reverse: bool = False, segment_ids: Array | None = None
) -> Array:
    """Return the inclusive scan of `axis`, which restarts at each run of equal `segment_ids` (Hillis and Steele, 1986).

    Each step combines every element with its partner at `distance`, and then doubles `distance`.
    """
    length = x.shape[axis]
    if segment_ids is None and is_static(length):  # The partners are a slice, so no gather is needed.
        slice_axis = functools.partial(lax.slice_in_dim, axis=axis)
        for distance in (1 << step for step in range((length - 1).bit_length())):
            combined = combine(slice_axis(x, 0, -distance), slice_axis(x, distance, None))
            parts = [combined, slice_axis(x, -distance, None)] if reverse else [slice_axis(x, 0, distance), combined]
            x = lax.concatenate(parts, axis)
        return x
    indices, limit = lax.iota(np.int32, length), core.dim_as_value(length)

    def find_partners(distance: Operand) -> tuple[Array, Array]:
        if reverse:
            last = lax.sub(limit, np.int32(1))
            partners, has_partner = lax.min(indices + distance, last), indices + distance <= last
        else:
            partners, has_partner = lax.max(indices - distance, np.int32(0)), indices >= distance
        if segment_ids is not None:
            has_partner &= core.take(segment_ids, partners, axis=0) == segment_ids
        return partners, has_partner

    def is_unfinished(state: tuple[Operand, Array]) -> Array:
        return lax.lt(state[0], limit) if segment_ids is None else jnp.any(find_partners(state[0])[1])

    def run_step(state: tuple[Operand, Array]) -> tuple[Operand, Array]:
        distance, x = state
        partners, has_partner = find_partners(distance)
        if combine in (lax.min, lax.max):  # These are idempotent, so a select of indices replaces a full-size one.
            x = combine(core.take(x, core.broadcast_select(partners, indices, has_partner), axis=axis), x)
        else:
            mask = lax.expand_dims(has_partner, get_other_axes(x.ndim, [axis]))
            x = core.broadcast_select(combine(core.take(x, partners, axis=axis), x), x, mask)
        return lax.add(distance, distance), x

    state: tuple[Operand, Array] = (np.int32(1), x)
    if not is_static(length) or length > _MAX_UNROLLED_LENGTH:  # The loop ends when the longest segment is complete.
        return lax.while_loop(is_unfinished, run_step, state)[1]
    for _ in range((length - 1).bit_length()):
        state = run_step(state)
    return state[1]
