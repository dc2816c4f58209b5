"""The `fft` primitive, as a sequence of one-dimensional transforms."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import get_result_type
from noxla_rules.ops import core
from noxla_rules.primitives.fft import static_length, symbolic_length
from noxla_rules.primitives.fft.split_complex import SplitComplex
from noxla_rules.registry import decomposition
from noxla_rules.value import Array, Dim, Shape, Value, get_splat_value, is_complex, is_float, is_static


@decomposition("fft")
def decompose_fft(x: Value, *, fft_type: lax.FftType, fft_lengths: Shape) -> Array:
    shape, first_axis, last_axis = get_result_type().shape, x.ndim - len(fft_lengths), x.ndim - 1
    sign = -1 if fft_type in (lax.FftType.FFT, lax.FftType.RFFT) else 1
    signal = _split_complex(_strip_zero_padding(x, first_axis))
    if fft_type == lax.FftType.IRFFT:
        weights = _compute_term_multiplicities(signal.real.shape[-1], fft_lengths[-1], signal.real.dtype)
        signal = _scale_signal(signal, math.prod(fft_lengths), lax.expand_dims(weights, range(last_axis)))
    elif fft_type == lax.FftType.IFFT:
        signal = _scale_signal(signal, math.prod(fft_lengths), np.ones((), signal.real.dtype))
    # The last axis has the real input or output, so RFFT transforms it first and IRFFT last.
    for axis in range(first_axis, x.ndim)[::sign]:
        real_result = fft_type == lax.FftType.IRFFT and axis == last_axis
        signal = _transform_axis(signal, axis, fft_lengths[axis - first_axis], shape[axis], sign, real_result)
    return signal.real if fft_type == lax.FftType.IRFFT else lax.complex(*signal)


def _strip_zero_padding(x: Value, first_axis: int) -> Value:
    """Return the operand of `x` if `x` only appends zeros to the axes from `first_axis` on. They add 0 to each sum."""
    if x.op != "pad" or get_splat_value(x.inputs[1]) != 0 or 0 in x.inputs[0].shape:
        return x
    config = x.params["padding_config"]
    pads_only_at_end = all(low == interior == 0 and is_static(high) and high >= 0 for low, high, interior in config)
    return x.inputs[0] if pads_only_at_end and x.inputs[0].shape[:first_axis] == x.shape[:first_axis] else x


def _split_complex(x: Value) -> SplitComplex:
    if not is_complex(x):
        return SplitComplex(x)
    if x.op == "convert_element_type" and is_float(x.inputs[0]):
        return SplitComplex(lax.convert_element_type(x.inputs[0], np.finfo(x.dtype).dtype))
    return SplitComplex(lax.real(x), lax.imag(x))


def _compute_term_multiplicities(term_count: Dim, length: Dim, dtype: np.dtype) -> Array:
    """Return how often each of the `term_count` terms of a half spectrum occurs in the full spectrum: 1 or 2."""
    doubled = lax.iota(np.int32, term_count) * np.int32(2)
    return 1 + ((doubled > 0) & (doubled < core.dim_as_value(length))).astype(dtype)


def _scale_signal(signal: SplitComplex, divisor: Dim, weights: Array) -> SplitComplex:
    """Return `signal` * `weights` / `divisor`."""
    factors = lax.div(weights, lax.convert_element_type(core.dim_as_value(divisor), weights.dtype))
    return signal.map(lambda part: lax.mul(part, factors))


def _transform_axis(
    signal: SplitComplex, axis: int, length: Dim, output_count: Dim, sign: int, real_result: bool
) -> SplitComplex:
    shape = signal.real.shape
    batch_shape = (*shape[:axis], *shape[axis + 1 :])
    columns = signal.map(lambda part: lax.reshape(jnp.moveaxis(part, axis, 0), (shape[axis], math.prod(batch_shape))))
    if is_static((length, shape[axis])):
        columns = static_length.compute_dft(columns, length, output_count, sign, real_result)
    else:
        columns = symbolic_length.compute_dft(columns, length, output_count, sign)
    return columns.map(lambda part: jnp.moveaxis(lax.reshape(part, (output_count, *batch_shape)), 0, axis))
