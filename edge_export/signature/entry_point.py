"""A compiled function, with the names and types that its callers see."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr
from jax.tree_util import PyTreeDef

from edge_export.report import DEFAULT_NAME, Tensor, format_shape
from edge_export.signature import names, nn_modules
from edge_export.signature.example_inputs import Example, from_storage, make_example, to_storage
from edge_export.signature.example_sizes import evaluate_shape, infer_example_sizes
from noxla.compiler import compile_jaxpr
from noxla.frontend.jaxpr_importer import trace_function
from noxla.frontend.shape_specs import make_symbolic_specs
from noxla.ir.graph import Graph
from noxla.targets.base import Target
from noxla_rules.internals.shapes import get_constraints
from noxla_rules.value import Shape

# A concrete argument or result. PRNG keys, which NumPy lacks, are JAX arrays.
type HostArray = np.ndarray | jax.Array


@dataclass(frozen=True)
class Port:
    """An input or output, with JAX's shape and dtype. The graph's value for it has the storage dtype."""

    name: str
    shape: Shape
    dtype: np.dtype
    # The pytree path in the arguments or the result, or `(name,)` if the user chose the name.
    path: names.LeafPath

    def to_tensor(self) -> Tensor:
        return Tensor(self.name, str(self.dtype), format_shape(self.shape))


@dataclass(frozen=True, eq=False)
class EntryPoint:
    name: str
    graph: Graph
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    in_tree: PyTreeDef
    out_tree: PyTreeDef
    signature: inspect.Signature | None
    # The user's function of the flat arguments, and its trace.
    function: Callable[..., object]
    jaxpr: ClosedJaxpr
    examples: tuple[Example, ...]
    # The value of x dimension variable in the example.
    example_sizes: dict[str, int]

    @property
    def constraints(self) -> tuple[str, ...]:
        return tuple(text for text, _, _ in get_constraints(self.inputs))

    @property
    def may_not_terminate(self) -> bool:
        """Whether the function has a `while` loop, which might not terminate on arbitrary inputs."""
        loops = (node for node in self.graph.walk() if node.op == "StatelessWhile")
        return any(node.location and node.location.equation.primitive.name == "while" for node in loops)

    def get_example_shape(self, shape: Sequence[int]) -> list[int]:
        return list(evaluate_shape(shape, self.example_sizes))

    def encode_inputs(self, arrays: Sequence[HostArray]) -> dict[str, np.ndarray]:
        """Convert flat arguments to the storage dtypes, by input name."""
        return {port.name: to_storage(x, value.dtype) for port, x, value in zip(self.inputs, arrays, self.graph.inputs)}

    def decode_outputs(self, outputs: Mapping[str, np.ndarray]) -> list[HostArray]:
        """Convert a runtime's outputs to flat results of JAX's dtypes."""
        return [from_storage(outputs[port.name], port.dtype) for port in self.outputs]


def normalize_arguments(args: object) -> tuple[object, ...]:
    """Return `args` as a tuple. A single array or dict is the only argument."""
    return tuple(args) if isinstance(args, (tuple, list)) else (args,)


def compile_entry_point(
    fun: Callable[..., object],
    args: object,
    target: Target,
    polymorphic_shapes: object = None,
    polymorphic_constraints: Sequence[str] = (),
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    name: str = DEFAULT_NAME,
    shares_weights: bool = False,
) -> EntryPoint:
    nn_modules.check_exportable(fun)
    args = normalize_arguments(args)
    leaves, in_tree = jax.tree.flatten(args)
    signature = nn_modules.get_signature(fun)
    input_paths = names.list_input_paths(signature, args)
    examples = tuple(map(make_example, leaves, names.derive_names(input_paths)))
    specs = _create_specs(in_tree, examples, polymorphic_shapes, polymorphic_constraints)
    sizes = infer_example_sizes(specs, [example.shape for example in examples])

    def call_flat(*flat: jax.Array) -> object:
        return fun(*in_tree.unflatten(flat))

    try:
        jaxpr, out_tree = trace_function(call_flat, specs)
    except Exception as error:
        if advice := nn_modules.get_error_advice(error):
            error.add_note(advice)
        raise
    if not jaxpr.out_avals:
        raise ValueError("The function returns no array, so there is nothing to export.")
    inputs = _create_ports(jaxpr.in_avals, input_paths, input_names, "input_names")
    # The runtimes take the inputs as keyword arguments of a method.
    if any(port.name == "self" for port in inputs):
        raise ValueError("An input cannot be named 'self'. Give it another name in input_names.")
    output_paths = names.list_leaf_paths(out_tree.unflatten(jaxpr.out_avals))
    outputs = _create_ports(jaxpr.out_avals, output_paths, output_names, "output_names")
    graph = compile_jaxpr(jaxpr, target, shares_weights)
    return EntryPoint(name, graph, inputs, outputs, in_tree, out_tree, signature, call_flat, jaxpr, examples, sizes)


def _create_specs(
    in_tree: PyTreeDef, examples: Sequence[Example], shapes: object, constraints: Sequence[str]
) -> list[jax.ShapeDtypeStruct]:
    if not any(jax.export.is_symbolic_dim(dim) for example in examples for dim in example.shape):
        constraints = [constraints] if isinstance(constraints, str) else constraints
        return make_symbolic_specs(in_tree.unflatten(examples), shapes, constraints)
    if shapes is not None or constraints:
        raise ValueError("args has symbolic dimensions, so omit polymorphic_shapes and polymorphic_constraints.")
    return [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in examples]


def _create_ports(
    avals: Sequence[ShapedArray], paths: Sequence[names.LeafPath], user_names: Sequence[str] | None, option: str
) -> tuple[Port, ...]:
    port_names = names.derive_names(paths)
    if user_names is not None:
        port_names = names.validate_user_names(user_names, option, port_names)
        paths = [(name,) for name in port_names]
    return tuple(Port(name, x.shape, x.dtype, path) for name, x, path in zip(port_names, avals, paths, strict=True))
