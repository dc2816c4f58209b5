"""Window reductions with any associative function, in a number of steps that is logarithmic in the window size.

Elements are combined in row-major order, so the function need not be commutative.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from jax import lax

from noxla_rules.ops import core
from noxla_rules.utils.windows import (
    Window,
    make_strided_indices,
    materialize_padding,
    slice_tap,
    take_strided,
    unfold_axis,
)
from noxla_rules.value import Array, is_static

type Arrays = Sequence[Array]
type Combine = Callable[[Arrays, Arrays], Arrays]

# Up to this many elements, XLA's CPU backend reduces from left to right.
_MAX_SEQUENTIAL_TAPS = 32


def is_reduced_sequentially(windows: Sequence[Window]) -> bool:
    tap_count = math.prod(window.size for window in windows)
    return is_static(tap_count) and tap_count <= _MAX_SEQUENTIAL_TAPS


def reduce_windows(combine: Combine, xs: Arrays, windows: Sequence[Window], initial: Arrays | None) -> Arrays:
    """Reduce as XLA's CPU backend does: start from the `initial` scalars, if any, and skip padding and dilation.

    Small windows are reduced from left to right, which matches JAX even if `combine` is not associative.
    """
    shape = tuple(map(Window.count_positions, windows, xs[0].shape))
    start = None if initial is None else [lax.broadcast(scalar, shape) for scalar in initial]
    if not all(window.is_unpadded for window in windows):
        mask = lax.full([1 if window.is_identity else n for window, n in zip(windows, xs[0].shape)], True)
        xs = [materialize_padding(x, windows, 0)[0] for x in (*xs, mask)]
        unpadded_windows = [replace(window, padding=(0, 0), base_dilation=1) for window in windows]
        start = start and [*start, lax.full((1,) * len(shape), True)]
        return _reduce_unpadded(functools.partial(_combine_masked, combine), xs, unpadded_windows, start)[:-1]
    return _reduce_unpadded(combine, xs, windows, start)


def _combine_masked(combine: Combine, left: Arrays, right: Arrays) -> Arrays:
    """Apply `combine`, skipping padding. The last array of `left` and of `right` is false at the padding."""
    (*a, has_a), (*b, has_b) = left, right
    merged = [
        core.broadcast_select(core.broadcast_select(both, x, has_b), y, has_a)
        for both, x, y in zip(combine(a, b), a, b)
    ]
    return [*merged, lax.bitwise_or(has_a, has_b)]


def _reduce_unpadded(combine: Combine, xs: Arrays, windows: Sequence[Window], start: Arrays | None) -> Arrays:
    parts = [] if start is None else [start]
    if not is_reduced_sequentially(windows):
        return functools.reduce(combine, [*parts, reduce_separably(combine, xs, windows)])
    for indices in itertools.product(*(range(window.size) for window in windows)):
        part = xs
        for axis, (window, index) in enumerate(zip(windows, indices)):
            part = [slice_tap(x, axis, window, index) for x in part]
        parts.append(part)
    return functools.reduce(combine, parts)


def reduce_separably(combine: Combine, xs: Arrays, windows: Sequence[Window]) -> Arrays:
    """Reduce the unpadded `windows` of `xs`, one axis at a time."""
    for axis, window in reversed(list(enumerate(windows))):
        if window.is_identity:
            continue
        if not is_static([window.size, window.dilation]):
            xs = _reduce_by_doubling_loop(combine, xs, axis, window)
        elif window.size > 2 and window.is_tiling(xs[0].shape[axis]):
            xs = _reduce_pairwise(combine, [unfold_axis(x, axis, window) for x in xs], axis + 1)
        else:
            xs = _reduce_by_doubling(combine, xs, axis, window)
    return xs


def _reduce_pairwise(combine: Combine, xs: Arrays, axis: int) -> Arrays:
    """Reduce and remove `axis` of `xs`, by repeatedly combining adjacent elements."""
    remainders = []
    while (dim := xs[0].shape[axis]) > 1:
        if dim % 2:
            remainders.append([take_strided(x, axis, dim - 1, 1, 1) for x in xs])
        xs = combine(*([take_strided(x, axis, start, 2, dim // 2) for x in xs] for start in (0, 1)))
    return [lax.squeeze(x, [axis]) for x in functools.reduce(combine, reversed(remainders), xs)]


def _reduce_by_doubling(combine: Combine, xs: Arrays, axis: int, window: Window) -> Arrays:
    """Combine one partial result per set bit of `window.size`. In the loop, `xs` holds reductions of `width` taps."""
    position_count = window.count_positions(xs[0].shape[axis])
    parts: list[Arrays] = []
    reduced_taps, width = 0, 1
    while reduced_taps < window.size:
        # The last two parts are read at one width: doubling it would compute every position, ignoring the stride.
        is_last = window.size - reduced_taps <= 3 * width
        for _ in range((window.size - reduced_taps) // width if is_last else window.size // width % 2):
            start = reduced_taps * window.dilation
            parts.append([take_strided(x, axis, start, window.stride, position_count) for x in xs])
            reduced_taps += width
        if not is_last:
            pairs = Window(2, dilation=width * window.dilation)
            xs = combine(*([slice_tap(x, axis, pairs, index) for x in xs] for index in (0, 1)))
            width *= 2
    return functools.reduce(combine, parts)


def _reduce_by_doubling_loop(combine: Combine, xs: Arrays, axis: int, window: Window) -> Arrays:
    """Like `_reduce_by_doubling`, for a symbolic size. Out-of-bounds indices are clamped, and their values unused."""
    dim = xs[0].shape[axis]
    starts = make_strided_indices(window.count_positions(dim), window.stride)
    positions, last_index = make_strided_indices(dim, 1), core.dim_as_value(dim - 1)
    two = np.int32(2)

    def take_clamped(arrays: Arrays, indices: Array) -> Arrays:
        return [core.take(x, lax.min(indices, last_index), axis=axis) for x in arrays]

    def process_bit(state: tuple[Array, Array, Array, Arrays, Arrays]) -> tuple[Array, Array, Array, Arrays, Arrays]:
        remaining, offset, span, totals, partials = state
        bit = lax.rem(remaining, two)
        extended = combine(totals, take_clamped(partials, starts + offset))
        totals = [core.broadcast_select(new, old, bit == 1) for new, old in zip(extended, totals)]
        partials = list(combine(partials, take_clamped(partials, positions + span)))
        return lax.div(remaining, two), offset + bit * span, span * two, totals, partials

    dilation = core.dim_as_value(window.dilation)
    state = (core.dim_as_value(window.size - 1), dilation, dilation, take_clamped(xs, starts), list(xs))
    return lax.while_loop(lambda state: state[0] > 0, process_bit, state)[3]
