"""Matrix products and convolutions of booleans, integers and complex numbers, expressed with float ones."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import get_node, get_result_type, get_target
from noxla_rules.primitives.dot.int8_matmul import multiply_int32_matrices
from noxla_rules.primitives.dot.limbs import MAX_TERM_COUNT, BilinearOp, is_exact_in_float, multiply_by_limbs
from noxla_rules.primitives.dot.matmul import flatten_batch, is_float_product, reshape_to_matrices
from noxla_rules.primitives.windows.convolution import convolve_by_patches, convolve_channels_last
from noxla_rules.registry import decomposition
from noxla_rules.utils.shapes import get_other_axes, multiply_dims, pad_in_dim
from noxla_rules.value import Array, Dim, Value, is_bool, is_complex, is_float, is_static

# Up to this many multiplications, one integer Mul and one Sum are cheaper than a product for each pair of limbs.
_MAX_ELEMENTWISE_MULS = 1 << 14
# A long sum is split into blocks that leave 16 bits for a pair of limbs.
_BLOCK_SIZE = 256


def _has_int8_kernel(x: Array) -> bool:
    return bool(x.dtype == np.int32) and get_target().is_preferred("BatchMatMulV2", np.int8)


def _should_use_limbs(x: Array, y: Array, term_count: Dim, is_cheap: bool = False) -> bool:
    if is_exact_in_float(x, y, term_count):
        return True
    return is_static(term_count) and term_count <= MAX_TERM_COUNT and not is_cheap and not _has_int8_kernel(x)


def _apply_bilinear_op(x: Array, y: Array, multiply_integers: Callable[[BilinearOp, Array, Array], Array]) -> Array:
    """Apply the current node's op, which is linear in each operand, in its result's dtype."""
    result, node = get_result_type(), get_node()

    def multiply(a: Array, b: Array) -> Array:
        return node.bind(a, b, preferred_element_type=None, precision=None)[0]

    if is_complex(result):
        return _multiply_complex(multiply, x, y, result.dtype)
    x, y = lax.convert_element_type(x, result.dtype), lax.convert_element_type(y, result.dtype)
    if is_float(result):
        return multiply(x, y)
    if is_bool(result):
        count = multiply(lax.convert_element_type(x, np.float32), lax.convert_element_type(y, np.float32))
        return lax.gt(count, np.float32(0))
    # The low bits of a sum of products do not depend on the operands' signedness.
    signed = np.int64 if result.dtype.itemsize == 8 else np.int32
    x, y = lax.convert_element_type(x, signed), lax.convert_element_type(y, signed)
    return lax.convert_element_type(multiply_integers(multiply, x, y), result.dtype)


def _multiply_complex(multiply: BilinearOp, x: Array, y: Array, dtype: np.dtype) -> Array:
    def split_parts(z: Array) -> list[Array]:
        real_parts = [lax.real(z), lax.imag(z)] if is_complex(z) else [z]
        return [lax.convert_element_type(part, jnp.finfo(dtype).dtype) for part in real_parts]

    products = [multiply(a, b) for a in split_parts(x) for b in split_parts(y)]
    if len(products) == 1:
        return lax.convert_element_type(products[0], dtype)
    if len(products) == 2:
        return lax.complex(*products)
    return lax.complex(lax.sub(products[0], products[3]), lax.add(products[1], products[2]))


@decomposition("conv_general_dilated", when=lambda x, y: not is_float_product(x, y))
def decompose_non_float_conv(x: Value, kernel: Value, **params: object) -> Array:
    term_count = multiply_dims(kernel.shape, get_node().params["dimension_numbers"].rhs_spec[1:])

    def multiply_integers(multiply: BilinearOp, x: Array, kernel: Array) -> Array:
        if _should_use_limbs(x, kernel, term_count):
            return multiply_by_limbs(multiply, x, kernel, term_count, get_result_type().dtype)
        return convolve_channels_last(convolve_by_patches, x, kernel, **get_node().params)

    return _apply_bilinear_op(x, kernel, multiply_integers)


@decomposition("dot_general", when=lambda x, y: not is_float_product(x, y))
def decompose_non_float_dot(x: Value, y: Value, **params: object) -> Array:
    (x_contracting, y_contracting), (x_batch, y_batch) = get_node().params["dimension_numbers"]
    x_free = get_other_axes(x.ndim, (*x_contracting, *x_batch))
    y_free = get_other_axes(y.ndim, (*y_contracting, *y_batch))
    term_count, result = multiply_dims(x.shape, x_contracting), get_result_type()
    mul_count = term_count * math.prod(result.shape)
    is_small = is_static(mul_count) and mul_count <= _MAX_ELEMENTWISE_MULS
    is_cheap = is_small or mul_count in (x.size, y.size) or term_count == 1

    def multiply_integers(multiply: BilinearOp, x: Array, y: Array) -> Array:
        if _should_use_limbs(x, y, term_count, is_cheap):
            return multiply_by_limbs(multiply, x, y, term_count, result.dtype)
        rows = flatten_batch(reshape_to_matrices(x, x_batch, x_free, x_contracting))
        columns = flatten_batch(reshape_to_matrices(y, y_batch, y_free, y_contracting))
        if is_cheap:
            parts = lax.mul(lax.expand_dims(rows, [2]), lax.expand_dims(columns, [1]))
            return lax.reshape(lax.reduce_sum(parts, [3]), result.shape)
        if _has_int8_kernel(x):
            return lax.reshape(multiply_int32_matrices(rows, columns, result.dtype.itemsize), result.shape)
        parts = lax.dot_general(_split_into_blocks(rows), _split_into_blocks(columns), (([3], [3]), ([0, 2], [0, 2])))
        return lax.reshape(lax.reduce_sum(parts, [1]), result.shape)

    return _apply_bilinear_op(x, y, multiply_integers)


def _split_into_blocks(x: Array) -> Array:
    """Return x[B, M, K] as [B, M, block count, _BLOCK_SIZE], padded with zeros."""
    block_count = (x.shape[2] + _BLOCK_SIZE - 1) // _BLOCK_SIZE
    x = pad_in_dim(x, 2, 0, block_count * _BLOCK_SIZE - x.shape[2])
    return lax.reshape(x, (*x.shape[:2], block_count, _BLOCK_SIZE))
