"""The discrete Fourier transform of a symbolic length.

Bluestein's algorithm makes it a convolution whose size is a power of four. That runs as a loop in Pease's constant
geometry, where every stage has the same shapes. The spectrum is in digit-reversed order, which does not affect the
elementwise product.
"""

import math

import jax
import numpy as np
from jax import lax

from noxla_rules.internals.shapes import make_opaque_dim
from noxla_rules.ops import core
from noxla_rules.primitives.fft.split_complex import SplitComplex, apply_matrix, compute_roots_of_unity, pad_rows
from noxla_rules.value import Array, Dim, Operand

_RADIX = 4
_MAX_STAGE_COUNT = 15  # 4 ** 15 is the largest power of four in int32
_BUTTERFLY = compute_roots_of_unity(-np.outer(range(_RADIX), range(_RADIX)), _RADIX)


def compute_dft(x: SplitComplex, length: Dim, output_count: Dim, sign: int) -> SplitComplex:
    """Return the first `output_count` terms of the unnormalized DFT of `x`, zero-padded to `length` rows."""
    row_count, dtype = x.real.shape[0], x.real.dtype
    size = _RADIX * _compute_block_size(row_count + output_count - 1)
    indices = lax.iota(np.int32, size)
    # The kernel is circular: indices below `output_count` hold the lags >= 0, and the rest hold the negative lags.
    lags = lax.select(indices < core.dim_as_value(output_count), indices, core.dim_as_value(size) - indices)
    chirp = _compute_chirp(lags, length, sign, dtype)
    weighted = x.multiply(_compute_chirp(lax.iota(np.int32, row_count), length, sign, dtype))
    source_indices = lax.min(indices, core.dim_as_value(row_count))
    signals = weighted.map(lambda part: core.take(pad_rows(part, row_count + 1), source_indices, axis=0))
    kernel_and_signals = SplitComplex(*(lax.concatenate(parts, 1) for parts in zip(chirp.conjugate(), signals)))
    spectrum = _run_forward_stages(kernel_and_signals)
    kernel = spectrum.map(lambda part: part[:, :1] / core.dim_as_value(size).astype(dtype))
    convolved = _run_inverse_stages(spectrum.map(lambda part: part[:, 1:]).multiply(kernel))
    return convolved.multiply(chirp).map(lambda part: core.take(part, lax.iota(np.int32, output_count), axis=0))


def _compute_block_size(min_size: Dim) -> Dim:
    """Return the smallest power of four n such that 4 * n >= `min_size`."""
    stage_flags = [jax.core.min_dim((min_size - 1) // _RADIX**stage, 1) for stage in range(1, _MAX_STAGE_COUNT)]
    return make_opaque_dim(1 + sum((_RADIX - 1) * _RADIX**stage * flag for stage, flag in enumerate(stage_flags)))


def _compute_phasors(numerator: Array, denominator: Operand, sign: int, dtype: np.dtype) -> SplitComplex:
    """Return exp(`sign` 2 pi i `numerator` / `denominator`)."""
    angle = numerator.astype(dtype) / denominator.astype(dtype) * (sign * 2 * math.pi)
    return SplitComplex(lax.cos(angle), lax.sin(angle))


def _compute_chirp(lags: Array, length: Dim, sign: int, dtype: np.dtype) -> SplitComplex:
    """Return the column exp(sign pi i lags^2 / length). Modular squaring by digits avoids int32 overflow."""
    period, radix = core.dim_as_value(2 * length), np.int32(_RADIX)

    def add_digit(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        square, shifted, digits = state
        square = lax.rem(square + lax.rem(digits, radix) * shifted, period)
        return square, lax.rem(shifted * radix, period), lax.div(digits, radix)

    lags = lax.rem(lags, period)
    square, _, _ = lax.while_loop(lambda state: state[2].max() > 0, add_digit, (lags * 0, lags, lags))
    return _compute_phasors(square[:, None], period, sign, dtype)


def _compute_twiddles(size: Dim, stride: Array, sign: int, dtype: np.dtype) -> SplitComplex:
    """Return a stage's twiddle factors [radix, size / radix, 1]. `stride` is the product of the earlier radices."""
    indices = lax.broadcasted_iota(np.int32, (1, size // _RADIX, 1), 1)
    digits = np.arange(_RADIX, dtype=np.int32)[:, None, None]
    return _compute_phasors((indices - lax.rem(indices, stride)) * digits, core.dim_as_value(size), sign, dtype)


def _run_forward_stages(x: SplitComplex) -> SplitComplex:
    size, column_count = x.real.shape

    def run_stage(state: tuple[Array, SplitComplex]) -> tuple[Array, SplitComplex]:
        stride, x = state
        x = apply_matrix(_BUTTERFLY, x.map(lambda part: part.reshape(_RADIX, size // _RADIX * column_count)))
        x = x.map(lambda part: part.reshape(_RADIX, size // _RADIX, column_count))
        x = x.multiply(_compute_twiddles(size, stride, -1, x.real.dtype))
        return stride * _RADIX, x.map(lambda part: part.swapaxes(0, 1).reshape(size, column_count))

    return lax.while_loop(lambda state: state[0] < core.dim_as_value(size), run_stage, (np.int32(1), x))[1]


def _run_inverse_stages(x: SplitComplex) -> SplitComplex:
    """Return the inverse of `_run_forward_stages`, multiplied by the row count of `x`."""
    size, column_count = x.real.shape

    def run_stage(state: tuple[Array, SplitComplex]) -> tuple[Array, SplitComplex]:
        stride, x = state
        x = x.map(lambda part: part.reshape(size // _RADIX, _RADIX, column_count).swapaxes(0, 1))
        x = x.multiply(_compute_twiddles(size, stride, 1, x.real.dtype))
        x = apply_matrix(_BUTTERFLY.conj(), x.map(lambda part: part.reshape(_RADIX, size // _RADIX * column_count)))
        return lax.div(stride, np.int32(_RADIX)), x.map(lambda part: part.reshape(size, column_count))

    return lax.while_loop(lambda state: state[0] > 0, run_stage, (core.dim_as_value(size // _RADIX), x))[1]
