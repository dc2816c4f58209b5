"""Checking shape constraints in TensorFlow, with a message that names the violated one."""

from collections.abc import Sequence

import jax
import tensorflow as tf

from noxla.frontend.shape_specs import DimEvaluator, format_shape_mismatch, get_shape_constraints, solve_dim_values
from noxla_rules.internals.shapes import INTEGER_ARITHMETIC
from noxla_rules.value import is_static

_ARITHMETIC = {**INTEGER_ARITHMETIC, "max": tf.maximum, "min": tf.minimum}


def check_static_shapes(specs: Sequence[jax.ShapeDtypeStruct], tensors: Sequence[tf.Tensor]) -> None:
    """Check the constraints immediately if TensorFlow knows every shape, as it does in eager mode."""
    if all(is_static(spec.shape) for spec in specs) or not all(x.shape.is_fully_defined() for x in tensors):
        return
    try:
        solve_dim_values(specs, [x.shape.as_list()[: len(spec.shape)] for spec, x in zip(specs, tensors)])
    except ValueError as error:
        raise tf.errors.InvalidArgumentError(None, None, str(error)) from None


def assert_shapes(specs: Sequence[jax.ShapeDtypeStruct], tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Return `tensors` with a control dependency on an assertion of each shape constraint."""
    if all(x.shape.is_fully_defined() for x in tensors):
        return list(tensors)
    with tf.name_scope("check_shapes"):
        shapes = {index: tf.shape(x) for index, x in enumerate(tensors) if not is_static(specs[index].shape)}
        dims = DimEvaluator(specs, lambda index, axis: shapes[index][axis], _ARITHMETIC)
        details = ["The shapes are", *shapes.values()]
        assertions: list[tf.Operation] = []
        for constraint in get_shape_constraints(specs):
            with tf.control_dependencies(assertions):
                left, right = dims[constraint.left], dims[constraint.right]
                if isinstance(constraint.left, str) and constraint.left in dims.variables:
                    details += [f"{constraint.left} =", left]
                condition = tf.equal(left, right) if constraint.is_equality else tf.greater_equal(left, right)
                data = list(map(tf.convert_to_tensor, (format_shape_mismatch(specs, constraint.message), *details)))
                assertions = [tf.raw_ops.Assert(condition=condition, data=data, summarize=-1)]
        with tf.control_dependencies(assertions):
            return [tf.identity(x) if index in shapes else x for index, x in enumerate(tensors)]
