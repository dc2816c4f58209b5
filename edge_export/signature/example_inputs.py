"""Example arguments, random inputs, and the conversion of host arrays to and from their storage types."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from noxla.frontend import storage_types
from noxla_rules.value import Shape, is_key


def _make_complex(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    """Unlike `real + 1j * imag`, this preserves infinite components."""
    return np.ascontiguousarray(np.stack([real, imag], -1)).view(np.result_type(real, np.complex64))[..., 0]


_NUMPY_OPS = storage_types.ArrayOps(
    np.real, np.imag, _make_complex, np.stack, lambda x, dtype: x.astype(dtype, order="C", copy=False)
)


@dataclass(frozen=True)
class Example:
    """An example argument. If only its type was given, `contents` is None and a dimension may be None or symbolic."""

    shape: Shape
    dtype: np.dtype
    weak_type: bool = False
    contents: jax.Array | None = None


def make_example(leaf: object, name: str) -> Example:
    """Describe an array, scalar, tensor or variable of any framework, or its spec, with the type that JAX gives it."""
    has_contents = hasattr(leaf, "__array__") or isinstance(leaf, (int, float, complex))
    try:
        if not has_contents and hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
            dtype = getattr(leaf.dtype, "as_numpy_dtype", leaf.dtype)
            dtype = jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True)
            return Example(tuple(leaf.shape), dtype, getattr(leaf, "weak_type", False))
        contents = np.asarray(leaf) if has_contents and not isinstance(leaf, (jax.Array, int, float, complex)) else leaf
        aval = jax.typeof(contents)
    except TypeError, ValueError:
        raise TypeError(
            f"The argument {name} is {leaf!r:.60}, which is neither an array of numbers nor a jax.ShapeDtypeStruct. "
            "If it is a static argument, bind it with functools.partial or a lambda."
        ) from None
    return Example(aval.shape, aval.dtype, aval.weak_type, contents)


def convert_to_array(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """Return `x` as a NumPy array of `dtype`. Keys, which NumPy lacks, are returned unchanged."""
    return x if is_key(dtype) else np.asarray(jax.device_get(x)).astype(dtype, copy=False)


def generate_random_input(shape: Shape, dtype: np.dtype, random: np.random.Generator, *, positive: bool) -> jax.Array:
    """Return random values. Integers are small, so that they are valid indices."""
    if is_key(dtype):
        return from_storage(random.integers(1 << 31, size=storage_types.get_packed_type(shape, dtype)[0]), dtype)
    if not jnp.issubdtype(dtype, jnp.inexact):
        return np.asarray(random.integers(256 if dtype == np.uint8 else 2, size=shape)).astype(dtype)
    values = random.uniform(0.1, 1, shape) if positive else random.standard_normal(shape)
    return np.asarray(values + 1j * random.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)


def resize_input(x: jax.Array, shape: Shape) -> jax.Array:
    """Truncate or tile `x` along each axis to `shape`."""
    array = to_numpy(x)
    for axis, dim in enumerate(shape):
        if dim != array.shape[axis]:
            array = array.take(np.arange(dim), axis, mode="wrap")
    return from_storage(array, x.dtype) if is_key(x.dtype) else array


def to_storage(x: jax.Array, storage_dtype: DTypeLike) -> np.ndarray:
    return storage_types.to_storage(to_numpy(x), np.dtype(storage_dtype), _NUMPY_OPS)


def from_storage(y: np.ndarray, dtype: np.dtype) -> jax.Array:
    return storage_types.from_storage(y, dtype, _NUMPY_OPS)


def to_numpy(x: jax.Array) -> np.ndarray:
    """Return the elements of an array, or the key data of keys."""
    return np.asarray(jax.device_get(jax.random.key_data(x) if is_key(x.dtype) else x))
