"""The TensorFlow arguments and results of a converted function, and the types that JAX gives them."""

from collections import OrderedDict

import jax
import numpy as np
import tensorflow as tf

from noxla.frontend import storage_types
from noxla.frontend.shape_specs import LeafType
from noxla_rules.value import is_key, is_static

_TF_OPS = storage_types.ArrayOps(tf.math.real, tf.math.imag, tf.complex, tf.stack, tf.cast)


def unwrap_containers(tree: object) -> object:
    """Replace the wrappers that `tf.Module` and Keras track in `tree` by built-in lists, tuples and dicts."""

    def is_tracked(node: object) -> bool:
        return isinstance(node, tf.__internal__.tracking.Trackable)

    def unwrap_leaf(leaf: tf.__internal__.tracking.Trackable) -> object:
        if isinstance(leaf, dict):
            return unwrap_containers((OrderedDict if isinstance(leaf, OrderedDict) else dict)(leaf.items()))
        if isinstance(leaf, list):
            return unwrap_containers(list(leaf))
        return unwrap_containers(leaf.__wrapped__) if is_tracked(leaf) and issubclass(leaf.__class__, tuple) else leaf

    return jax.tree.map(unwrap_leaf, tree, is_leaf=is_tracked)


def get_tensor_spec(aval: jax.ShapeDtypeStruct) -> tf.TensorSpec:
    """Return the spec of the tensor that holds a JAX value: key data for a key, and bool for a float0 tangent."""
    shape, dtype = (
        storage_types.get_packed_type(aval.shape, aval.dtype) if is_key(aval.dtype) else (aval.shape, aval.dtype)
    )
    return tf.TensorSpec(
        [dim if is_static(dim) else None for dim in shape], tf.bool if dtype == jax.dtypes.float0 else dtype
    )


def convert_argument(leaf: object) -> tuple[tf.Tensor, LeafType]:
    """Return an argument as a tensor of the dtype that JAX would use for it, and its JAX type."""
    if isinstance(leaf, (np.ndarray, np.generic, jax.Array, bool, int, float, complex)):
        aval = jax.typeof(leaf)
        array = storage_types.to_numeric(leaf if is_key(aval.dtype) else np.asarray(leaf, aval.dtype))
        return tf.constant(np.asarray(array)), LeafType(aval.shape, aval.dtype, aval.weak_type)
    if not tf.is_tensor(leaf) or isinstance(leaf, (tf.SparseTensor, tf.RaggedTensor)):
        raise TypeError(
            f"An argument of a converted function must be an array, a scalar, a tf.Tensor or a tf.Variable, "
            f"or a pytree of them. Received {type(leaf).__name__}: {leaf!r:.100}"
        )
    tensor = tf.convert_to_tensor(leaf)
    if not (tensor.dtype.is_numeric or tensor.dtype.is_bool) or tensor.dtype.is_quantized:
        raise TypeError(f"JAX has no type for a tensor of {tensor.dtype.name}.")
    if tensor.shape.rank is None:
        raise ValueError("An argument has unknown rank. Give its tf.TensorSpec a shape, such as [None, 3].")
    dtype = jax.dtypes.canonicalize_dtype(tensor.dtype.as_numpy_dtype)
    return tf.cast(tensor, dtype), LeafType(tuple(tensor.shape.as_list()), dtype)


def dtype_of_val(val: object) -> tf.DType:
    """Return the TensorFlow dtype that JAX would use for a value.

    Args:
        val: an array, a scalar, a `tf.Tensor` or a `tf.Variable`.

    Returns:
        The canonical dtype, which depends on `jax_enable_x64`.

    Raises:
        TypeError: if JAX has no type for `val`.
        ValueError: if `val` is a tensor of unknown rank.
    """
    return convert_argument(val)[0].dtype


def to_storage(x: tf.Tensor, storage_dtype: np.dtype | tf.DType) -> tf.Tensor:
    return storage_types.to_storage(x, storage_dtype, _TF_OPS)


def from_storage(y: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    y = storage_types.from_storage(y, np.dtype(spec.dtype.as_numpy_dtype), _TF_OPS)
    y.set_shape(spec.shape)
    return y
