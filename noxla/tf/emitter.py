"""Emitting a lowered graph as TensorFlow ops, node by node."""

import functools
import hashlib
import inspect
import re
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np
import tensorflow as tf

from noxla.ir.graph import Graph, get_memory_key
from noxla_rules.value import CONSTANT, Node, Value, is_static

# A constant with fewer elements is written into each graph that uses it.
_MIN_SHARED_CONSTANT_SIZE = 1024
_shared_constants: weakref.WeakValueDictionary[object, tf.Tensor] = weakref.WeakValueDictionary()


def emit_graph(graph: Graph, *args: tf.Tensor) -> list[tf.Tensor]:
    return Emitter(graph).run(graph, *args)


class Emitter:
    """Adds one graph's ops, with those of its loops and branches, to the current TensorFlow graph."""

    def __init__(self, graph: Graph, shares_constants: bool = True) -> None:
        self._shares_constants = shares_constants
        self._weight_use_counts = graph.weight_use_counts
        self._outer_scope = tf.get_current_name_scope()
        self._outer_graph = tf.compat.v1.get_default_graph()
        self._opaque_scalars: dict[float, tf.Tensor] = {}

    def run(self, graph: Graph, *args: tf.Tensor) -> list[tf.Tensor]:
        return graph.interpret(args, self._emit_node)

    def emit_constant(self, array: np.ndarray) -> tf.Tensor:
        if array.size < _MIN_SHARED_CONSTANT_SIZE:
            return tf.constant(array)
        if np.isfortran(array) and self._weight_use_counts[get_memory_key(array)] > 1:  # tied weights
            return tf.transpose(self.emit_constant(array.T))
        return _get_shared_constant(np.ascontiguousarray(array)) if self._shares_constants else tf.constant(array)

    def _emit_node(self, node: Node, inputs: list[tf.Tensor]) -> Sequence[tf.Tensor]:
        if node.primitive is CONSTANT:
            return [self.emit_constant(node.params["value"])]
        scope = re.sub(r"[^A-Za-z0-9_./-]+", "_", node.location.scope if node.location else "").lstrip("_/-")
        # With a trailing slash, TensorFlow reenters the scope and does not append a number to it.
        with tf.name_scope(f"{self._outer_scope}/{scope}/".lstrip("/")) if scope else nullcontext():
            results = self._emit_op(node, inputs)
        results = list(results) if isinstance(results, (tuple, list)) else [results]
        for tensor, value in zip(results, node.outputs):
            tensor.set_shape(_get_tensor_shape(value))
        return results

    def _emit_op(self, node: Node, inputs: list[tf.Tensor]) -> tf.Tensor | Sequence[tf.Tensor]:
        attrs = {name: tf.as_dtype(x) if isinstance(x, np.dtype) else x for name, x in node.params.items()}
        attrs.pop("results", None)

        def emit_subgraph(name: str, operands: Sequence[tf.Tensor]) -> list[tf.Tensor]:
            return self.run(attrs[name], *operands)

        match node.op:
            case "StatelessWhile":
                shapes = [_get_tensor_shape(x) for x in attrs["body"].inputs]
                return tf.while_loop(
                    lambda *xs: emit_subgraph("cond", xs)[0], lambda *xs: emit_subgraph("body", xs), inputs, shapes
                )
            case "StatelessIf":
                branches = (
                    functools.partial(emit_subgraph, name, inputs[1:]) for name in ("then_branch", "else_branch")
                )
                return tf.cond(inputs[0], *branches)
            case "OpaqueScalar":
                return self._get_opaque_scalar(float(node.inputs[0].get_constant()))
        return _SPECIAL_OPS.get(node.op, functools.partial(_call_raw_op, node.op))(*inputs, **attrs)

    def _get_opaque_scalar(self, value: float) -> tf.Tensor:
        """Return `value + floor(uniform() / 2)`. A random number is the only run-time value that needs no input.

        It is computed once in the outermost TensorFlow graph, so that loops and branches capture it and stay stateless.
        A pass cannot express that, because subgraphs are closed.
        """
        if value not in self._opaque_scalars:
            with self._outer_graph.as_default(), tf.name_scope("opaque_scalar"):
                if value:
                    self._opaque_scalars[value] = self._get_opaque_scalar(0) + value
                else:
                    self._opaque_scalars[0] = tf.floor(
                        _call_raw_op("RandomUniform", np.zeros(0, np.int32), tf.float32) * 0.5
                    )
        return self._opaque_scalars[value]


def _get_tensor_shape(value: Value) -> tf.TensorShape:
    return tf.TensorShape([dim if is_static(dim) else None for dim in value.shape])


def _get_shared_constant(array: np.ndarray) -> tf.Tensor:
    """Return one eager tensor for all functions that use these elements, so that a SavedModel stores them once."""
    with tf.init_scope():
        if tf.executing_eagerly():
            key = (array.shape, array.dtype, hashlib.sha256(array.data).digest())
            tensor = _shared_constants.get(key)
            return _shared_constants.setdefault(key, tf.constant(array)) if tensor is None else tensor
    return tf.constant(array)


@functools.cache
def _get_parameter_names(op: str) -> list[str]:
    return list(inspect.signature(getattr(tf.raw_ops, op)).parameters)


def _call_raw_op(op: str, *inputs: tf.Tensor, **attrs: object) -> tf.Tensor:
    return getattr(tf.raw_ops, op)(**dict(zip(_get_parameter_names(op), inputs)), **attrs)


def _emit_fused_op(
    op: str, x: tf.Tensor, weights: tf.Tensor, bias: tf.Tensor, *, activation: str | None, **attrs: object
) -> tf.Tensor:
    y = _call_raw_op(op, x, weights, **attrs)
    # The TF.js converter would fuse a BiasAdd with any following op, such as a Tanh that its runtime rejects.
    return _call_raw_op(activation, _call_raw_op("BiasAdd", y, bias)) if activation else _call_raw_op("AddV2", y, bias)


# The ops that are not a function of `tf.raw_ops` with the same name and positional inputs.
_SPECIAL_OPS: dict[str, Callable[..., tf.Tensor]] = {
    "FusedMatMul": functools.partial(_emit_fused_op, "MatMul"),
    "FusedConv2D": functools.partial(_emit_fused_op, "Conv2D"),
    "FusedDepthwiseConv2D": functools.partial(_emit_fused_op, "DepthwiseConv2dNative"),
    "ConcatV2": lambda *inputs: tf.raw_ops.ConcatV2(values=inputs[:-1], axis=inputs[-1]),
    "TensorFlowCall": lambda _, *inputs, function: [tf.constant(0), *function(*inputs)],
}
