"""The storage types in which inputs and outputs cross a graph's boundary, and the conversion to and from them.

| JAX type                      | storage type                                      |
|-------------------------------|---------------------------------------------------|
| integers of under 32 bits     | the value, in int32                               |
| uint32, uint64                | the bits, in int32 and int64                      |
| floats of under 32 bits       | the value, in float32                             |
| complex numbers               | the real and imaginary parts, on a trailing axis  |
| PRNG keys                     | the key data on trailing axes, in int32           |
| float0                        | False, in bool                                    |

On a target without 64-bit types, a 64-bit integer is stored in int32 where its value is proven to fit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from noxla_rules.internals.random import get_key_shape
from noxla_rules.value import Shape, is_key


@dataclass(frozen=True)
class ArrayOps:
    """The functions of NumPy, JAX or TensorFlow that convert the arrays of that library."""

    real: Callable[..., jax.Array]
    imag: Callable[..., jax.Array]
    complex: Callable[..., jax.Array]
    stack: Callable[..., jax.Array]
    cast: Callable[..., jax.Array]


def get_packed_type(shape: Shape, dtype: np.dtype) -> tuple[Shape, np.dtype]:
    """Return the type of one real array that holds all components of a value along trailing axes."""
    if is_key(dtype):
        return (*shape, *get_key_shape(dtype)), np.dtype(np.uint32)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return (*shape, 2), np.finfo(dtype).dtype
    return tuple(shape), np.dtype(dtype)


def get_storage_dtype(dtype: np.dtype, allow_64_bits: bool = True) -> np.dtype:
    """Return the dtype that stores the real `dtype`."""
    bits = 64 if dtype.itemsize == 8 and allow_64_bits else 32
    if jnp.issubdtype(dtype, jnp.integer):
        return np.dtype(f"int{bits}")
    return np.dtype(f"float{bits}") if jnp.issubdtype(dtype, jnp.floating) else np.dtype(bool)


def get_storage_type(shape: Shape, dtype: np.dtype) -> tuple[Shape, np.dtype]:
    """Return the shape and dtype that store any value on a target that has 64-bit types."""
    shape, dtype = get_packed_type(shape, dtype)
    return shape, get_storage_dtype(dtype)


def to_numeric(x: jax.Array) -> jax.Array:
    """Replace the dtypes that only JAX has: keys become their key data, and float0 becomes bool."""
    if x.dtype == jax.dtypes.float0:
        return jnp.zeros(x.shape, bool)
    return jax.random.key_data(x) if is_key(x.dtype) else x


def from_numeric(x: jax.Array, dtype: np.dtype, ops: ArrayOps) -> jax.Array:
    """Invert `to_numeric`, and cast any other array to `dtype`."""
    if dtype == jax.dtypes.float0:
        return np.zeros(x.shape, dtype)
    if not is_key(dtype):
        return ops.cast(x, dtype)
    key_data = ops.cast(x, np.uint32)  # an explicit transfer is allowed under jax.transfer_guard
    return jax.random.wrap_key_data(jax.device_put(key_data) if isinstance(x, np.ndarray) else key_data, dtype=dtype)


def to_storage(x: jax.Array, storage_dtype: np.dtype, ops: ArrayOps) -> jax.Array:
    """Convert the numeric array `x` to its storage type."""
    if x.dtype.name.startswith("complex"):
        x = ops.stack([ops.real(x), ops.imag(x)], -1)
    return ops.cast(x, storage_dtype)


def from_storage(y: jax.Array, dtype: np.dtype, ops: ArrayOps) -> jax.Array:
    """Convert `y` from the storage type of `dtype` to `dtype`."""
    if jnp.issubdtype(dtype, jnp.complexfloating):
        y = ops.complex(y[..., 0], y[..., 1])
    return from_numeric(y, dtype, ops)
