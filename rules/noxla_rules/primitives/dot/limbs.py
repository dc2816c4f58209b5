"""Sums of integer products, from float products of a few bits at a time. The runtimes multiply only float matrices."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jax import lax

from noxla_rules.context import get_target
from noxla_rules.value import Array, Dim, get_range, is_static

type BilinearOp = Callable[[Array, Array], Array]

# float32 holds every integer up to 2 ** 24.
_FLOAT32_EXACT_BITS = 24
_FLOAT16_EXACT_BITS = 11
# Longer sums leave so few bits for each limb that splitting the contraction into blocks is cheaper.
MAX_TERM_COUNT = 1 << 12


def _get_max_magnitude(x: Array) -> int:
    return max(map(abs, get_range(x)))


def _count_bits(x: Array) -> int:
    """Return the smallest n with |x| <= 2 ** n."""
    return max(_get_max_magnitude(x) - 1, 1).bit_length()


def is_exact_in_float(x: Array, y: Array, term_count: Dim) -> bool:
    may_use_float16 = get_target().quirks.may_compute_in_float16 and x.dtype == np.int32
    exact_bits = _FLOAT16_EXACT_BITS if may_use_float16 else _FLOAT32_EXACT_BITS
    return is_static(term_count) and term_count * _get_max_magnitude(x) * _get_max_magnitude(y) <= 1 << exact_bits


def _extract_limb(x: Array, width: int, shift: int) -> Array:
    """Return `width` bits of `x` as a float. The top limb keeps the sign, so none is larger than 2 ** width."""
    limb = lax.shift_right_arithmetic(x, np.asarray(shift, x.dtype)) if shift else x
    if shift + width < _count_bits(x):
        limb = lax.bitwise_and(limb, np.asarray((1 << width) - 1, x.dtype))
    return lax.convert_element_type(limb, np.float32)


def multiply_by_limbs(multiply: BilinearOp, x: Array, y: Array, term_count: int, dtype: np.dtype) -> Array:
    """Apply `multiply`, a sum of `term_count` products, to int32 or int64. It is exact in the bits of `dtype`."""
    if is_exact_in_float(x, y, term_count):
        product = multiply(lax.convert_element_type(x, np.float32), lax.convert_element_type(y, np.float32))
        return lax.convert_element_type(product, x.dtype)
    total_width = _FLOAT32_EXACT_BITS - (term_count - 1).bit_length()

    def get_shift_pairs(x_width: int) -> Sequence[tuple[int, int]]:
        pairs = itertools.product(range(0, _count_bits(x), x_width), range(0, _count_bits(y), total_width - x_width))
        return [pair for pair in pairs if sum(pair) < 8 * dtype.itemsize]

    x_width = min(range(1, total_width), key=lambda width: len(get_shift_pairs(width)))
    parts = []
    for x_shift, y_shift in get_shift_pairs(x_width):
        part = multiply(_extract_limb(x, x_width, x_shift), _extract_limb(y, total_width - x_width, y_shift))
        parts.append(lax.shift_left(lax.convert_element_type(part, x.dtype), np.asarray(x_shift + y_shift, x.dtype)))
    return functools.reduce(lax.add, parts)
