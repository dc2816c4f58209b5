"""`noxla.convert`: a JAX function as a function of TensorFlow tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import tensorflow as tf
from jax.tree_util import PyTreeDef

from noxla.compiler import TARGETS
from noxla.frontend.shape_specs import LeafType, make_symbolic_specs
from noxla.tf.gradients import DifferentiableProgram
from noxla.tf.program import Program
from noxla.tf.tensors import convert_argument, unwrap_containers
from noxla_rules.internals.state import get_trace_config, is_outside_transformations

# The other targets have ops that exist only in their own file formats.
_TARGETS = ("portable", "tensorflow")
# The number of combinations of concrete argument shapes whose program lookup is cached in eager mode.
_SHAPE_CACHE_SIZE = 256


def convert(
    fun: Callable[..., Any],
    *,
    polymorphic_shapes: object = None,
    polymorphic_constraints: Sequence[str] = (),
    with_gradient: bool = True,
    enable_xla: bool = False,
    target: str = "portable",
    native_serialization: bool = False,
) -> Callable[..., Any]:
    """Convert a JAX function to one that runs plain TensorFlow ops.

    Args:
        fun: a function of pytrees of arrays.
        polymorphic_shapes: the dynamic dimensions of the positional arguments: one spec such as `"b, ..."` for
            all of them, or a spec, a pytree of specs or None for each.
        polymorphic_constraints: constraints on those dimensions, such as `"a >= b"`.
        with_gradient: whether TensorFlow's gradient of the result is JAX's. If not, it raises LookupError.
        enable_xla: whether to run a primitive that has no lowering in an XLA op, instead of rejecting it.
        target: "portable" uses only ops that the TFLite and TF.js converters and runtimes handle correctly.
            "tensorflow" may use any op but XLA's.
        native_serialization: accepted for scripts that pass False to jax2tf.

    Returns:
        A function of pytrees of arrays, scalars, tensors and variables, which returns a pytree of tensors.
        It raises `UnsupportedError` if `fun` has an operation that cannot be converted.

    Raises:
        TypeError: if `fun` is not callable.
        ValueError: if `target` is neither "portable" nor "tensorflow", or `native_serialization` is True.
    """
    if not callable(fun):
        raise TypeError(f"convert needs a function, and received {type(fun).__name__}.")
    if target not in _TARGETS:
        raise ValueError(f"target must be one of {_TARGETS}, not {target!r}. edge_export writes TFLite and TF.js.")
    if native_serialization:
        raise ValueError("native_serialization=True makes an XLA op of the whole function. Use jax2tf for that.")
    shapes = unwrap_containers(polymorphic_shapes)

    def make_specs(tree: PyTreeDef, types: Sequence[LeafType]) -> list[jax.ShapeDtypeStruct]:
        args, kwargs = tree.unflatten(types)
        for name, value in kwargs.items():
            if any(None in leaf.shape for leaf in jax.tree.leaves(value)):
                raise ValueError(f"{name} has an unknown size. Pass it by position, so polymorphic_shapes can name it.")
        return [*make_symbolic_specs(args, shapes, polymorphic_constraints), *make_symbolic_specs([kwargs])]

    def compile_program(tree: PyTreeDef, specs: Sequence[jax.ShapeDtypeStruct]) -> DifferentiableProgram:
        def call_with_leaves(*leaves: jax.Array) -> object:
            args, kwargs = tree.unflatten(leaves)
            return fun(*args, **kwargs)

        return DifferentiableProgram(Program(call_with_leaves, specs, TARGETS[target], enable_xla), with_gradient)

    programs: dict[object, DifferentiableProgram] = {}

    @functools.lru_cache(_SHAPE_CACHE_SIZE)
    def get_cached_program(tree: PyTreeDef, types: Sequence[LeafType], trace_config: object) -> DifferentiableProgram:
        specs = make_specs(tree, types)
        key = (tree, trace_config, *((str(spec.shape), spec.dtype, spec.weak_type) for spec in specs))
        if key not in programs:
            programs[key] = compile_program(tree, specs)
        return programs[key]

    def converted(*args: object, **kwargs: object) -> object:
        leaves, tree = jax.tree.flatten(unwrap_containers((args, kwargs)))
        _check_outside_transformations(leaves)
        pairs = [convert_argument(leaf) for leaf in leaves]
        tensors, types = [tensor for tensor, _ in pairs], tuple(leaf_type for _, leaf_type in pairs)
        if tf.executing_eagerly():
            function = get_cached_program(tree, types, get_trace_config())
        else:  # TensorFlow caches its own traces, and what `fun` closes over may have changed since the last one
            function = compile_program(tree, make_specs(tree, types))
        return function.program.out_tree.unflatten(function(*tensors))

    return tf.autograph.experimental.do_not_convert(converted)


def _check_outside_transformations(leaves: Sequence[object]) -> None:
    # jax2tf.call_tf builds a TensorFlow graph while JAX is tracing, and may call converted functions in it.
    is_traced = tf.executing_eagerly() and not is_outside_transformations()
    if is_traced or any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        raise ValueError(
            "convert must be used outside all JAX transformations: a converted function runs in TensorFlow. "
            "Apply jit, grad or vmap first, and convert the result."
        )
