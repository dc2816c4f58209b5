"""Convolution with base dilation, without multiplying the inserted zeros.

Outputs that are one period apart use the same kernel taps. So each phase of the period is an undilated convolution with
a subkernel, and the phases are then interleaved (Shi et al. 2016, "Is the deconvolution layer the same as a
convolutional layer?").
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jax import lax

from noxla_rules.ops import core
from noxla_rules.utils.windows import Window
from noxla_rules.value import Array, Dim, is_static


@dataclass(frozen=True)
class _PhaseGroup:
    """Consecutive phases that read the same inputs, and so share a convolution."""

    first_input: int
    taps: np.ndarray  # kernel indices, of shape [phase, input]


def has_static_base_dilation(windows: Sequence[Window]) -> bool:
    is_all_static = all(is_static([window.size, window.padding, window.base_dilation]) for window in windows)
    return is_all_static and any(window.base_dilation != 1 for window in windows)


def _get_period(window: Window) -> int:
    return window.base_dilation // math.gcd(window.stride, window.base_dilation)


def _group_phases(window: Window, offset: int) -> list[_PhaseGroup]:
    """Group the phases of the period that starts at output index -`offset`."""
    phases = []
    for output in range(-offset, _get_period(window) - offset):
        positions = output * window.stride + np.arange(window.size) * window.dilation - window.padding[0]
        taps = np.flatnonzero(positions % window.base_dilation == 0).astype(np.int32)
        phases.append((int(positions[taps[0]]) // window.base_dilation if taps.size else 0, taps))
    grouped = itertools.groupby(phases, lambda phase: (phase[0], phase[1].size))
    return [_PhaseGroup(first, np.stack([taps for _, taps in phase_group])) for (first, _), phase_group in grouped]


def _choose_phase_offset(window: Window) -> int:
    """Return the offset that minimizes the number of phase groups."""
    return min(range(_get_period(window)), key=lambda offset: len(_group_phases(window, offset)))


def _make_group_window(phase_group: _PhaseGroup, window: Window, dim: Dim, period_count: Dim) -> Window:
    size, stride = phase_group.taps.shape[1], window.stride // math.gcd(window.stride, window.base_dilation)
    dilation = window.dilation // math.gcd(window.dilation, window.base_dilation)
    end = phase_group.first_input + (period_count - 1) * stride + (size - 1) * dilation + 1
    return Window(size, stride, (-phase_group.first_input, end - dim), dilation)


def convolve_by_phases(
    convolve: Callable[..., Array], x: Array, kernel: Array, windows: Sequence[Window], group_count: int
) -> Array:
    """Convolve x[N, *spatial, C] with kernel[*spatial, C / groups, O]. `convolve` gets no base dilation."""
    rank, batch, dims, (input_channels, output_channels) = len(windows), x.shape[0], x.shape[1:-1], kernel.shape[-2:]
    offsets, output_dims = list(map(_choose_phase_offset, windows)), list(map(Window.count_positions, windows, dims))
    period_counts = [
        (output_dim + offset - 1) // _get_period(window) + 1
        for window, output_dim, offset in zip(windows, output_dims, offsets)
    ]

    def convolve_phase_groups(phase_groups: Sequence[_PhaseGroup]) -> Array:
        """Compute one phase group per axis, as [N, *periods, groups, *phases, O / groups]."""
        phases, sizes = zip(*(phase_group.taps.shape for phase_group in phase_groups))
        shape = (batch, *period_counts, group_count, *phases, output_channels // group_count)
        if 0 in sizes:
            return lax.full(shape, 0, x.dtype)
        subkernel = lax.reshape(kernel, (*kernel.shape[:-1], group_count, output_channels // group_count))
        for axis, phase_group in enumerate(phase_groups):
            subkernel = core.take(subkernel, phase_group.taps, axis=2 * axis)
        order = [*range(1, 2 * rank, 2), 2 * rank, 2 * rank + 1, *range(0, 2 * rank, 2), 2 * rank + 2]
        subkernel_shape = (*sizes, input_channels, math.prod(phases) * output_channels)
        subkernel = lax.reshape(lax.transpose(subkernel, order), subkernel_shape)
        group_windows = list(map(_make_group_window, phase_groups, windows, dims, period_counts))
        return lax.reshape(convolve(x, subkernel, group_windows, group_count), shape)

    def concatenate_phase_groups(outer_groups: Sequence[_PhaseGroup]) -> Array:
        if (axis := len(outer_groups)) == rank:
            return convolve_phase_groups(outer_groups)
        phase_groups = _group_phases(windows[axis], offsets[axis])
        parts = [concatenate_phase_groups([*outer_groups, phase_group]) for phase_group in phase_groups]
        return lax.concatenate(parts, rank + 2 + axis)

    interleaved = [source_axis for axis in range(rank) for source_axis in (1 + axis, rank + 2 + axis)]
    y = lax.transpose(concatenate_phase_groups([]), [0, *interleaved, rank + 1, 2 * rank + 2])
    uncropped_dims = [count * _get_period(window) for count, window in zip(period_counts, windows)]
    y = lax.reshape(y, (batch, *uncropped_dims, output_channels))
    stops = [offset + dim for offset, dim in zip(offsets, output_dims)]
    crops = [(-offset, stop - dim, 0) for offset, stop, dim in zip(offsets, stops, uncropped_dims)]
    if is_static(crops):
        return lax.slice(y, (0, *offsets, 0), (batch, *stops, output_channels))
    return lax.pad(y, np.zeros((), y.dtype), [(0, 0, 0), *crops, (0, 0, 0)])
