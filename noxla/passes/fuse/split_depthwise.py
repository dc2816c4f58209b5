"""Splits a depthwise convolution into a sum of convolutions whose kernel sizes XNNPACK has microkernels for.

TF.js runs other sizes a channel at a time. LiteRT pads them with zero weights, whose products with a neighboring
infinity or NaN put NaN in the wrong output.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from jax import lax

from noxla.passes.fuse.linear_conv import sum_partial_results
from noxla_rules.context import get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.ops.core import Padding
from noxla_rules.primitives.windows.pooling import DEPTHWISE_TAP_COUNTS
from noxla_rules.registry import RuleTable
from noxla_rules.utils.float_math import is_approximated
from noxla_rules.utils.windows import (
    Window,
    make_windows,
    materialize_padding,
    materialize_unsupported_padding,
    slice_tap,
)
from noxla_rules.value import Array, Replacement, Shape, Value, estimate_element_count, is_static

rewrite = RuleTable()

_MAX_TAPS, _MAX_TILES = max(DEPTHWISE_TAP_COUNTS), 16
# The cost of adding one tile's result, in taps.
_TAPS_PER_SUM = 6
# With fewer multiply-adds than this, the slow kernel takes less time than the additional ops would.
_MIN_MULTIPLY_ADDS = 1 << 14

type Tile = tuple[int, int, Array]  # its first row, its first column, and its weights


def _split_into_tiles(kernel: Value) -> Iterator[Tile]:
    """Yield tiles of exactly a supported size, or single taps if none fits. Overlapping tiles share a tap's weight."""
    height, width = kernel.shape[:2]

    def estimate_cost(size: tuple[int, int]) -> int:
        return math.ceil(height / size[0]) * math.ceil(width / size[1]) * (math.prod(size) + _TAPS_PER_SUM)

    sizes = [(h, w) for h in range(1, height + 1) for w in range(1, width + 1) if h * w in DEPTHWISE_TAP_COUNTS]
    rows, columns = min(sizes, key=estimate_cost, default=(1, 1))
    tops, lefts = ([*range(0, dim - size, size), dim - size] for dim, size in ((height, rows), (width, columns)))
    regions = {(top, left): np.s_[top : top + rows, left : left + columns] for top in tops for left in lefts}
    tile_counts = np.zeros((height, width, 1, 1), kernel.dtype)
    for region in regions.values():
        tile_counts[region] += 1
    weights = lax.div(kernel, tile_counts)
    for top, left in regions:
        yield top, left, lax.slice(weights, (top, left, 0, 0), (top + rows, left + columns, *kernel.shape[2:]))


def _needs_tiles(kernel: Value) -> bool:
    """Return True if a convolution with one input and one output channel in each group has to be split."""
    taps, channels = math.prod(kernel.shape[:2]), kernel.shape[3]
    if taps in DEPTHWISE_TAP_COUNTS or taps > _MAX_TILES * _MAX_TAPS:
        return False
    is_vectorized = kernel.op == "constant" and channels >= 4
    if get_target().costs.needs_exact_depthwise_sizes:
        is_large = taps * estimate_element_count(get_result_type().shape) >= _MIN_MULTIPLY_ADDS
        return (is_vectorized and taps > 2 and is_large) or taps == 1  # wasm's kernel for one tap turns NaN into -inf
    # XNNPACK takes only constant kernels. A later converter may freeze a variable into one.
    may_be_constant = kernel.is_constant or get_target().quirks.has_downstream_optimizer
    return may_be_constant and is_approximated(kernel) and (taps < _MAX_TAPS or is_vectorized)


def _convolve_tile(x: Array, tile: Array, bias: Array, windows: Sequence[Window]) -> Array:
    if tile.shape[:2] == (1, 1):
        x, windows = materialize_padding(x, windows, 0, first_axis=1)
        product = lax.mul(slice_tap(slice_tap(x, 1, windows[0], 0), 2, windows[1], 0), tile)
        return lax.add(product, lax.reshape(bias, tile.shape))
    x, windows = materialize_unsupported_padding(x, windows, 0, first_axis=1)
    strides, padding, dilation = zip(*((window.stride, window.padding, window.dilation) for window in windows))
    return core.conv2d(x, tile, bias, strides=strides, padding=padding, dilation=dilation, activation=None)


@rewrite("conv2d")
def split_depthwise_conv(
    x: Array, kernel: Value, bias: Value, *, strides: Shape, padding: Padding, dilation: Shape, activation: str | None
) -> Replacement:
    """depthwise(x, kernel) -> depthwise(x[tile 0], kernel[tile 0]) + depthwise(x[tile 1], kernel[tile 1]) + ..."""
    *window, input_channels, output_channels = kernel.shape
    if not is_static(kernel.shape) or input_channels != 1 or output_channels != x.shape[3] or not _needs_tiles(kernel):
        return None
    tiles = list(_split_into_tiles(kernel))
    max_offsets = [(dim - size) * step for dim, size, step in zip(window, tiles[0][2].shape, dilation)]
    has_enough_padding = is_static(padding) and all(min(pair) >= offset for pair, offset in zip(padding, max_offsets))
    if not has_enough_padding or get_target().quirks.no_explicit_convolution_padding:
        # The tiles' inputs are slices of one padded copy.
        x, _ = materialize_padding(x, make_windows(window, strides, padding, dilation), 0, first_axis=1)
        padding = ((0, 0), (0, 0))

    def convolve(tile: Tile, tile_bias: Array) -> Array:
        top, left, weights = tile
        tile_padding = [
            (low - start * step, high - (dim - start - size) * step)
            for (low, high), start, size, dim, step in zip(padding, (top, left), weights.shape, window, dilation)
        ]
        return _convolve_tile(x, weights, tile_bias, make_windows(weights.shape[:2], strides, tile_padding, dilation))

    return sum_partial_results(convolve, tiles, bias, activation)
