"""One trace of a JAX function, compiled and callable on tensors of JAX's dtypes."""

from collections.abc import Callable, Sequence
from functools import cached_property

import jax
import tensorflow as tf
from tensorflow.python.saved_model.save_context import in_save_context

from noxla.frontend.jaxpr_importer import trace_function
from noxla.frontend.storage_types import to_numeric
from noxla.targets.base import Target
from noxla.tf.call_tf import compile_with_tf_calls
from noxla.tf.emitter import Emitter
from noxla.tf.shape_assertions import assert_shapes, check_static_shapes
from noxla.tf.tensors import from_storage, get_tensor_spec, to_storage
from noxla_rules.internals.tracing import eval_context


class Program:
    """A function from flat arguments of the types `specs` to flat results."""

    def __init__(
        self,
        fun: Callable[..., object],
        specs: Sequence[jax.ShapeDtypeStruct],
        target: Target,
        enable_xla: bool,
        is_gradient: bool = False,
    ) -> None:
        self.specs, self.target, self.enable_xla, self._is_gradient = specs, target, enable_xla, is_gradient
        # jit caches the trace, so that the gradient is derived from the same one.
        self.jitted = jax.jit(lambda *leaves: jax.tree.map(_replace_float0, fun(*leaves)))
        with eval_context():
            jaxpr, self.out_tree = trace_function(self.jitted, specs)
            self.graph = compile_with_tf_calls(jaxpr, target, enable_xla)
        self.out_avals = jaxpr.out_avals

    def __call__(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        check_static_shapes(self.specs, tensors)
        if tf.executing_eagerly():
            return self._concrete_function(*tensors)
        return self._emit_graph(*assert_shapes(self.specs, tensors))

    @cached_property
    def _concrete_function(self) -> Callable[..., list[tf.Tensor]]:
        # Without stop_gradient, TensorFlow would derive its own gradient for these ops under a tape.
        function = tf.function(lambda *tensors: self._emit_graph(*map(tf.stop_gradient, tensors)), autograph=False)
        return function.get_concrete_function(*map(get_tensor_spec, self.specs))

    def _emit_graph(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        inputs = [to_storage(x, value.dtype) for x, value in zip(tensors, self.graph.inputs, strict=True)]
        # tf.saved_model.save traces the gradients after it has listed the eager tensors, and fails on any new one.
        emitter = Emitter(self.graph, shares_constants=not (self._is_gradient and in_save_context()))
        outputs = emitter.run(self.graph, *inputs)[len(self.graph.outputs) - len(self.out_avals) :]
        return [from_storage(y, get_tensor_spec(aval)) for y, aval in zip(outputs, self.out_avals, strict=True)]


def _replace_float0(result: object) -> object:
    return to_numeric(result) if getattr(result, "dtype", None) == jax.dtypes.float0 else result
