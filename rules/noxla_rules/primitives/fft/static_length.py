"""The discrete Fourier transform of a static length.

Signals are columns, so each Cooley-Tukey stage is one matmul with a small matrix on the left, and the transposes
between stages copy contiguous rows.
"""

import itertools
import math

import numpy as np
from jax import lax

from noxla_rules.primitives.fft.split_complex import SplitComplex, apply_matrix, compute_roots_of_unity, pad_rows

# Up to this many weights, one dense matmul is faster than several Cooley-Tukey stages.
_MAX_DENSE_WEIGHT_COUNT = 1 << 15
_MAX_RADIX = 32
_MAX_DENSE_PRIME = 128


def compute_dft(x: SplitComplex, length: int, output_count: int, sign: int, real_result: bool) -> SplitComplex:
    """Return the first `output_count` terms of the unnormalized DFT of `x`, zero-padded to `length` rows."""
    row_count = x.real.shape[0]
    if row_count * output_count * (1 if x.imag is None else 2) * (1 if real_result else 2) <= _MAX_DENSE_WEIGHT_COUNT:
        matrix = _make_dft_matrix(output_count, row_count, length, sign)
        return apply_matrix(matrix, x, real_result=real_result, as_linear=True)
    return _compute_cooley_tukey(x, length, output_count, sign, real_result)


def _make_dft_matrix(output_count: int, row_count: int, length: int, sign: int) -> np.ndarray:
    return compute_roots_of_unity(sign * np.outer(np.arange(output_count), np.arange(row_count)), length)


def _choose_radix(length: int) -> int:
    """Return the first stage's radix, for few stages of similar radix. Return `length` for a single stage."""
    stage_count = math.ceil(math.log2(length) / math.log2(_MAX_RADIX))
    factors = [factor for factor in range(2, _MAX_DENSE_PRIME) if length % factor == 0]
    if stage_count <= 1 or not factors:
        return length
    return min(factors, key=lambda factor: abs(math.log2(factor) - math.log2(length) / stage_count))


def _compute_cooley_tukey(
    x: SplitComplex, length: int, output_count: int, sign: int, real_result: bool = False
) -> SplitComplex:
    row_count, column_count = x.real.shape
    radix = _choose_radix(length)
    if radix > _MAX_DENSE_PRIME:
        return _compute_bluestein(x, length, output_count, sign)
    if radix == length:
        return apply_matrix(_make_dft_matrix(output_count, row_count, length, sign), x, real_result=real_result)
    sub_length = length // radix
    block_count, sub_output_count = -(-row_count // sub_length), -(-output_count // radix)
    block_shape = (block_count, sub_length * column_count)
    x = x.map(lambda part: lax.reshape(pad_rows(part, block_count * sub_length), block_shape))
    x = apply_matrix(_make_dft_matrix(radix, block_count, radix, sign), x)
    x = x.map(lambda part: lax.reshape(part, (radix, sub_length, column_count)))
    x = x.multiply_constant(_make_dft_matrix(radix, sub_length, length, sign)[..., None])
    x = x.map(lambda part: lax.reshape(lax.transpose(part, (1, 0, 2)), (sub_length, radix * column_count)))
    x = _compute_cooley_tukey(x, sub_length, sub_output_count, sign, real_result)
    padded_shape = (sub_output_count * radix, column_count)
    return x.map(lambda part: lax.slice_in_dim(lax.reshape(part, padded_shape), 0, output_count))


def _compute_bluestein(x: SplitComplex, length: int, output_count: int, sign: int) -> SplitComplex:
    """Compute the DFT as a convolution, by Bluestein's identity jk = (j^2 + k^2 - (k - j)^2) / 2."""
    row_count = x.real.shape[0]
    size = _find_next_smooth_size(row_count + output_count - 1)
    chirp = compute_roots_of_unity(sign * np.arange(length, dtype=np.int64)[:, None] ** 2, 2 * length)
    zeros = np.zeros((size - row_count - output_count + 1, 1))
    kernel = np.concatenate([chirp[:output_count], zeros, chirp[1:row_count][::-1]]).conj()
    spectrum = _compute_cooley_tukey(x.multiply_constant(chirp[:row_count]), size, size, -1)
    # Swapping real and imag before and after a DFT inverts it, so both directions share their constants.
    swapped = spectrum.multiply_constant(np.fft.fft(kernel, axis=0) / size).swap_parts()
    return _compute_cooley_tukey(swapped, size, output_count, -1).swap_parts().multiply_constant(chirp[:output_count])


def _find_next_smooth_size(min_size: int) -> int:
    """Return the smallest integer >= `min_size` that has no prime factor above 5."""
    return next(size for size in itertools.count(min_size) if pow(30, size.bit_length(), size) == 0)
