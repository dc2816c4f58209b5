"""TensorFlow's gradient of a converted function: `jax.vjp` of the same trace, converted on first use."""

from collections.abc import Callable, Sequence
from functools import cached_property

import jax
import jax.numpy as jnp
import tensorflow as tf
from tensorflow.python.saved_model.save_context import in_save_context

from noxla.tf.program import Program

_NO_GRADIENT_MESSAGE = "This function was converted with with_gradient=False, so it has no gradient."


def _get_inexact_indices(avals: Sequence[jax.ShapeDtypeStruct]) -> list[int]:
    return [index for index, aval in enumerate(avals) if jax.dtypes.issubdtype(aval.dtype, jnp.inexact)]


class DifferentiableProgram:
    """A program with JAX's gradient, or with one that raises LookupError."""

    def __init__(self, program: Program, with_gradient: bool) -> None:
        self.program, self.with_gradient = program, with_gradient
        self._enable_x64 = jax.enable_x64.value
        self._input_indices, self._output_indices = map(_get_inexact_indices, (program.specs, program.out_avals))

    def __call__(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        if not self._input_indices or not self._output_indices:
            return self.program(*tensors)
        if tf.executing_eagerly():
            return tf.custom_gradient(self._run_forward)(*tensors)
        if self.with_gradient:  # tf.identity captures eager tensors in the graph
            return tf.custom_gradient(self._run_forward)(*map(tf.identity, tensors))
        results = self.program(*tensors)
        for index in self._output_indices:  # unlike a custom gradient that raises, this op can be saved
            results[index] = tf.identity(tf.raw_ops.PreventGradient(input=results[index], message=_NO_GRADIENT_MESSAGE))
        return results

    def _run_forward(self, *tensors: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., object]]:
        results = self.program(*tensors)

        def compute_gradients(*cotangents: tf.Tensor | None, variables: Sequence[tf.Variable] | None = None) -> object:
            if not self.with_gradient:
                raise LookupError(_NO_GRADIENT_MESSAGE)
            dense_cotangents = [
                tf.zeros_like(results[index]) if cotangents[index] is None else tf.convert_to_tensor(cotangents[index])
                for index in self._output_indices
            ]
            by_input = dict(zip(self._input_indices, self._run_backward(tensors, dense_cotangents), strict=True))
            gradients = [by_input.get(index) for index in range(len(tensors))]
            # `variables` are those that a call_tf closes over. JAX treats them as constants.
            return (gradients, [None] * len(variables)) if variables else gradients

        return results, compute_gradients

    def _run_backward(self, tensors: Sequence[tf.Tensor], cotangents: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        try:
            vjp = self._vjp_program
        except Exception as error:
            if not in_save_context():
                raise
            # tf.saved_model.save traces every gradient, even an unused one, so the error is deferred to run time.
            message = f"This converted function has no gradient. {type(error).__name__}: {error}"
            with tf.control_dependencies([tf.raw_ops.Assert(condition=False, data=[message])]):
                return [tf.identity(tensors[index]) for index in self._input_indices]
        with tf.name_scope("vjp"):
            return vjp(*tensors, *cotangents)

    @cached_property
    def _vjp_program(self) -> DifferentiableProgram:
        program, input_count = self.program, len(self.program.specs)

        def compute_vjp(*operands: jax.Array) -> list[jax.Array]:
            def compute_inexact_outputs(*primals: jax.Array) -> list[jax.Array]:
                by_input = dict(zip(self._input_indices, primals))
                results = jax.tree.leaves(program.jitted(*(by_input.get(i, operands[i]) for i in range(input_count))))
                return [results[index] for index in self._output_indices]

            _, pullback = jax.vjp(compute_inexact_outputs, *(operands[index] for index in self._input_indices))
            # TensorFlow's complex gradients are the conjugates of JAX's.
            return [jnp.conj(x) for x in pullback([jnp.conj(y) for y in operands[input_count:]])]

        avals = [program.out_avals[index] for index in self._output_indices]
        specs = [*program.specs, *(jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals)]
        with jax.enable_x64(self._enable_x64):
            vjp = Program(compute_vjp, specs, program.target, program.enable_xla, is_gradient=True)
            return DifferentiableProgram(vjp, with_gradient=True)
