"""Sliding-window geometry and padding, for convolution and pooling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax import lax

from noxla_rules.ops import core
from noxla_rules.value import Array, ArrayLike, Dim, is_static


@dataclass(frozen=True)
class Window:
    """A window of `size` taps, `dilation` apart, on one axis that is dilated by `base_dilation` and then padded."""

    size: Dim = 1
    stride: Dim = 1
    padding: tuple[Dim, Dim] = (0, 0)
    dilation: Dim = 1
    base_dilation: Dim = 1

    @property
    def effective_size(self) -> Dim:
        return core.get_dilated_size(self.size, self.dilation)

    @property
    def is_identity(self) -> bool:
        return self.size == 1 and self.stride == 1 and self.is_unpadded

    @property
    def is_unpadded(self) -> bool:
        return self.padding == (0, 0) and self.base_dilation == 1

    def count_positions(self, dim: Dim) -> Dim:
        """Return the number of window positions. The formula is JAX's, so that symbolic dimensions compare equal."""
        padded = core.get_dilated_size(dim, self.base_dilation) + sum(self.padding)
        return jax.core.max_dim((padded - self.effective_size) // self.stride + 1, 0)

    def is_tiling(self, dim: Dim) -> bool:
        """Return whether consecutive positions of an unpadded window have no gap or overlap."""
        count = self.count_positions(dim)
        fits = is_static([dim, self.size]) or count * self.size == dim
        return fits and self.dilation == 1 and (self.stride == self.size or count == 1)

    def always_overlaps_input(self, dim: Dim) -> bool:
        """Return whether every position of an undilated window overlaps the input, and not only the padding."""
        return (is_static(self.padding) and max(self.padding) < self.size) or self.is_same(dim)

    def is_valid(self, dim: Dim) -> bool:
        """Return whether TensorFlow's "VALID" padding gives the same positions."""
        return self._matches_padding((0, 0), dim)

    def is_same(self, dim: Dim) -> bool:
        """Return whether TensorFlow's "SAME" padding gives the same positions."""
        return self._matches_padding(lax.padtype_to_pads([dim], [self.effective_size], [self.stride], "SAME")[0], dim)

    def _matches_padding(self, padding: tuple[Dim, Dim], dim: Dim) -> bool:
        return self.padding[0] == padding[0] and self.count_positions(dim) == replace(
            self, padding=padding
        ).count_positions(dim)


def make_windows(*fields: Sequence[Dim | tuple[Dim, Dim]]) -> list[Window]:
    """Return one `Window` per axis. `fields` has one sequence per field of `Window`, indexed by axis."""

    def to_python_ints(field: Any) -> Any:
        if isinstance(field, (tuple, list)):
            return tuple(map(to_python_ints, field))
        return int(field) if is_static(field) else field

    return [Window(*row) for row in to_python_ints(list(zip(*fields)))]


def to_nhwc(pair: Sequence[int]) -> tuple[int, ...]:
    """Expand the (height, width) `pair` to a TensorFlow attribute for all four NHWC axes."""
    return (1, *pair, 1)


def get_padding_name(dims: Sequence[Dim], windows: Sequence[Window]) -> str | None:
    """Return "VALID" or "SAME" if it is equivalent to the padding of `windows`, or None."""
    if all(map(Window.is_valid, windows, dims)):
        return "VALID"
    # If the stride exceeds the window, the XNNPACK in TF.js computes a negative padding and reads only zeros.
    skips_elements = any(window.effective_size < window.stride for window in windows)
    return "SAME" if not skips_elements and all(map(Window.is_same, windows, dims)) else None


def materialize_padding(
    x: Array, windows: Sequence[Window], fill: ArrayLike, first_axis: int = 0
) -> tuple[Array, list[Window]]:
    """Apply the padding and base dilation of `windows` to `x`. Return the result, and the unpadded windows."""
    config = [(0, 0, 0)] * x.ndim
    config[first_axis : first_axis + len(windows)] = [(*window.padding, window.base_dilation - 1) for window in windows]
    if not all(window.is_unpadded for window in windows):
        x = lax.pad(x, fill if hasattr(fill, "aval") else np.asarray(fill, x.dtype), config)
    return x, [replace(window, padding=(0, 0), base_dilation=1) for window in windows]


def materialize_unsupported_padding(
    x: Array, windows: Sequence[Window], fill: ArrayLike, first_axis: int = 0
) -> tuple[Array, list[Window]]:
    """Like `materialize_padding`, but keep in the returned windows the padding that a kernel supports."""
    materialized, remaining = [], []
    for window, dim in zip(windows, x.shape[first_axis:]):
        kernel_padding = (0, 0)
        if is_static(window.padding):
            kernel_padding = (max(window.padding[0], 0), max(window.padding[1], 0))
        elif window.base_dilation == 1 and window.is_same(dim):
            kernel_padding = window.padding
        materialized.append(
            replace(window, padding=(window.padding[0] - kernel_padding[0], window.padding[1] - kernel_padding[1]))
        )
        remaining.append(replace(window, padding=kernel_padding, base_dilation=1))
    return materialize_padding(x, materialized, fill, first_axis)[0], remaining


def slice_tap(x: Array, axis: int, window: Window, index: int) -> Array:
    """Return the elements of `x` that tap `index` of the unpadded `window` reads, one per position."""
    return take_strided(x, axis, index * window.dilation, window.stride, window.count_positions(x.shape[axis]))


def take_strided(x: Array, axis: int, start: Dim, stride: Dim, count: Dim) -> Array:
    """Return `count` elements of `x` along `axis`. Unlike `lax.slice`, this needs no proof of symbolic bounds."""
    if (start, stride, count) == (0, 1, x.shape[axis]):
        return x
    if is_static([x.shape[axis], start, stride, count]):
        return lax.slice_in_dim(x, start, start + (count - 1) * stride + 1, stride, axis)
    return core.take(x, lax.add(make_strided_indices(count, stride), core.dim_as_value(start)), axis=axis)


def unfold_axis(x: Array, axis: int, window: Window) -> Array:
    """Replace `axis` of `x` by two axes: the positions of the unpadded `window`, and its taps."""
    count = window.count_positions(x.shape[axis])
    if window.is_tiling(x.shape[axis]):
        covered = lax.slice_in_dim(x, 0, count * window.size, axis=axis)
        return lax.reshape(covered, (*x.shape[:axis], count, window.size, *x.shape[axis + 1 :]))
    starts, taps = make_strided_indices(count, window.stride), make_strided_indices(window.size, window.dilation)
    return core.take(x, lax.add(lax.reshape(starts, (count, 1)), lax.reshape(taps, (1, window.size))), axis=axis)


def make_strided_indices(count: Dim, step: Dim) -> Array:
    return lax.mul(lax.iota(np.int32, count), core.dim_as_value(step))
