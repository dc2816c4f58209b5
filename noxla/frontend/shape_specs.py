"""Parsing polymorphic shape specs, solving their dimension variables, and deriving their constraints on the inputs."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from tokenize import TokenError
from types import EllipsisType
from typing import Any

import jax
import numpy as np

from noxla_rules.internals.shapes import (
    INTEGER_ARITHMETIC,
    evaluate_dim,
    get_constraints,
    get_dim_variable_names,
    solve_dim_variables,
)
from noxla_rules.value import Dim, Shape, is_static


@dataclass(frozen=True)
class LeafType:
    """JAX's type for an argument. A dimension that TensorFlow does not know is None."""

    shape: tuple[int | None, ...]
    dtype: np.dtype
    weak_type: bool = False


class PolyShape(tuple):
    """A shape spec, axis by axis: `PolyShape("b", "_", 3, ...)` means `"(b, _, 3, ...)"`.

    Raises:
        ValueError: if an axis is not a string, an integer or `...`.
    """

    def __new__(cls, *axes: int | str | EllipsisType) -> PolyShape:
        for axis in axes:
            if not isinstance(axis, (int, str, EllipsisType)):
                raise ValueError(f"Invalid polymorphic shape element {axis!r}: give a string, an integer or `...`.")
        return super().__new__(cls, axes)

    def __getnewargs__(self) -> tuple[int | str | EllipsisType, ...]:
        return tuple(self)

    def __str__(self) -> str:
        return "(" + ", ".join("..." if axis is ... else str(axis) for axis in self) + ")"


def make_symbolic_specs(
    args: Sequence[object], polymorphic_shapes: object = None, polymorphic_constraints: Sequence[str] = ()
) -> list[jax.ShapeDtypeStruct]:
    """Return the type of each leaf of `args`, with symbolic dimensions where its spec names them.

    Args:
        args: a tuple of pytrees whose leaves have `.shape` and `.dtype`. An unknown dimension is None.
        polymorphic_shapes: one spec for all leaves, or a pytree of specs that is a prefix of `args`.
        polymorphic_constraints: such as `"a >= b"` or `"mod(a, 4) == 0"`.

    Raises:
        ValueError: if a spec does not parse, contradicts its argument, or cannot be solved.
    """
    scope = parse_constraints(polymorphic_constraints)
    leaves = jax.tree.leaves_with_path(tuple(args))
    specs = [
        jax.ShapeDtypeStruct(
            _parse_leaf_spec(spec, tuple(leaf.shape), f"args{jax.tree_util.keystr(path)}", scope),
            leaf.dtype,
            weak_type=getattr(leaf, "weak_type", False),
        )
        for (path, leaf), spec in zip(leaves, _broadcast_specs_to_leaves(tuple(args), polymorphic_shapes), strict=True)
    ]
    variables = get_dim_variable_names(dim for spec in specs for dim in spec.shape)
    for text, difference, _ in get_constraints(specs):
        if missing := [name for name in get_dim_variable_names([difference]) if name not in variables]:
            raise ValueError(f"The constraint {text!r} uses the variable {missing[0]!r}, which is in no input's shape.")
    solve_dim_variables(specs)
    return specs


@contextmanager
def _convert_parse_errors(text: object) -> Iterator[None]:
    """Convert the tokenizer and arithmetic errors that JAX's parser propagates to ValueError."""
    try:
        yield
    except (TokenError, SyntaxError, ArithmeticError, StopIteration) as error:
        reason = error.args[0] if error.args else "unexpected end of input"
        raise ValueError(f"cannot read {text!r}: {reason}.") from None


def parse_constraints(constraints: Sequence[str]) -> jax.export.SymbolicScope:
    """Return the scope of symbolic dimensions that satisfy `constraints`."""
    with _convert_parse_errors(constraints):
        return jax.export.SymbolicScope(constraints)


def parse_shape(spec: str, scope: jax.export.SymbolicScope, like: Sequence[int | None] | None = None) -> Shape:
    with _convert_parse_errors(spec):
        return tuple(jax.export.symbolic_shape(spec, scope=scope, like=like))


def _broadcast_specs_to_leaves(args: tuple[object, ...], polymorphic_shapes: object) -> list[str | PolyShape | None]:
    prefix = tuple(polymorphic_shapes) if isinstance(polymorphic_shapes, list) else polymorphic_shapes
    specs, structure = jax.tree.flatten(prefix, is_leaf=lambda spec: spec is None)
    try:
        subtrees = structure.flatten_up_to(jax.tree.map(lambda _: "*", args))
    except ValueError as error:
        raise ValueError(
            f"polymorphic_shapes={polymorphic_shapes!r} does not match the {len(args)} positional arguments. "
            f"Give one spec for all of them, or a spec or a pytree of specs for each. {error}"
        ) from None
    return [spec for spec, subtree in zip(specs, subtrees) for _ in jax.tree.leaves(subtree)]


def _parse_leaf_spec(spec: str | PolyShape | None, shape: Shape, name: str, scope: jax.export.SymbolicScope) -> Shape:
    if spec is None and None not in shape:
        return shape
    if spec is None:
        raise ValueError(f"{name} has shape {shape}. Name each unknown size in polymorphic_shapes, as in 'b, ...'.")
    error_prefix = f"The spec {spec!r} in polymorphic_shapes does not fit {name}, of shape {shape}"
    try:
        # JAX's own PolyShape is a tuple too.
        dims = parse_shape(str(spec) if isinstance(spec, tuple) else spec, scope, like=shape)
    except IndexError:
        raise ValueError(f"{error_prefix}: it has too many axes.") from None
    except ValueError as error:
        raise ValueError(f"{error_prefix}: {error}") from None
    if len(dims) != len(shape):
        raise ValueError(f"{error_prefix}: it has {len(dims)} axes, not {len(shape)}.")
    if any(dim is None for dim in dims):
        raise ValueError(f"{error_prefix}: each unknown size needs a name.")
    return dims


@dataclass(frozen=True)
class ShapeConstraint:
    """`left == right`, or `left >= right`. A side is a dimension, or the name of a variable or of an input's axis."""

    left: Dim | str
    right: Dim
    is_equality: bool
    message: str


class DimEvaluator:
    """Evaluates symbolic dimensions lazily from `get_input_dim(input, axis)`, with the operators in `arithmetic`."""

    def __init__(
        self,
        specs: Sequence[jax.ShapeDtypeStruct],
        get_input_dim: Callable[[int, int], object],
        arithmetic: Mapping[str, Callable[..., object]] = INTEGER_ARITHMETIC,
    ) -> None:
        self._solutions, self._axes = solve_dim_variables(specs)
        self._get_input_dim, self._arithmetic = get_input_dim, arithmetic
        self._get_variable = functools.cache(self._solve_variable)
        self.variables = list(self._solutions)

    def _solve_variable(self, name: str) -> object:
        return self[self._solutions[name]] if name in self._solutions else self._get_input_dim(*self._axes[name])

    def __getitem__(self, dim: Dim | str) -> Any:
        if isinstance(dim, str):
            return self._get_variable(dim)
        return evaluate_dim(dim, self._get_variable, self._arithmetic)


def get_shape_constraints(specs: Sequence[jax.ShapeDtypeStruct]) -> list[ShapeConstraint]:
    """Return the compiler's assumptions on the input shapes. Each can be evaluated if the earlier ones hold."""
    solutions, axes = solve_dim_variables(specs)
    constraints = [ShapeConstraint(name, 1, False, f"the variable '{name}' must be at least 1") for name in solutions]
    definitions = {(name, str(solution)) for name, solution in solutions.items()}
    for name, (index, axis) in axes.items():
        dim = specs[index].shape[axis]
        if (str(dim), name) not in definitions:
            constraints.append(ShapeConstraint(name, dim, True, f"axis {axis} of input {index} must equal '{dim}'"))
    for text, difference, is_equality in get_constraints(specs):
        constraints.append(ShapeConstraint(difference, 0, is_equality, f"the constraint '{text}' must hold"))
    return constraints


def format_shape_mismatch(specs: Sequence[jax.ShapeDtypeStruct], message: str) -> str:
    """Return the start of the error for a violated constraint. The caller appends the actual shapes."""
    shapes = ", ".join(str(tuple(spec.shape)) for spec in specs if not is_static(spec.shape))
    return f"Input shapes do not match the polymorphic shapes {shapes}: {message}." if shapes else f"{message}."


def solve_dim_values(specs: Sequence[jax.ShapeDtypeStruct], concrete_shapes: Sequence[Sequence[int]]) -> dict[str, int]:
    """Return the value of each dimension variable for inputs of `concrete_shapes`.

    Raises:
        ValueError: naming the constraint of `specs` that the shapes violate.
    """
    shapes = [tuple(map(int, shape)) for shape in concrete_shapes]
    for index, (spec, shape) in enumerate(zip(specs, shapes, strict=True)):
        if len(shape) != len(spec.shape) or any(is_static(a) and a != b for a, b in zip(spec.shape, shape)):
            raise ValueError(f"Input {index} must have shape {tuple(spec.shape)}, and has shape {shape}.")
    dims = DimEvaluator(specs, lambda argument, axis: shapes[argument][axis])
    solved: dict[str, int] = {}
    for constraint in get_shape_constraints(specs):
        left, right = dims[constraint.left], dims[constraint.right]
        if isinstance(constraint.left, str) and constraint.left in dims.variables:
            solved[constraint.left] = left
        if left != right if constraint.is_equality else left < right:
            actual = ", ".join(str(shape) for spec, shape in zip(specs, shapes) if not is_static(spec.shape))
            values = ", ".join(f"{name} = {value}" for name, value in solved.items())
            prefix = format_shape_mismatch(specs, constraint.message)
            raise ValueError(f"{prefix} The shapes are {actual}, so {values}.")
    return solved


def eval_polymorphic_shape(
    fun: Callable[..., object], *, polymorphic_shapes: object = None, polymorphic_constraints: Sequence[str] = ()
) -> Callable[..., tuple[Any, Any]]:
    """Infer the result shapes of `fun` for symbolic input shapes, without converting or running it.

    Args:
        fun: a function of pytrees of arrays.
        polymorphic_shapes: the shape specs of its positional arguments, as for `convert`.
        polymorphic_constraints: constraints on the dimension variables, such as `"a >= b"`.

    Returns:
        A function of arrays, tensors or their specs. It returns a pytree of `jax.ShapeDtypeStruct`, and the same
        pytree of spec strings, which can be the `polymorphic_shapes` of the next function. It raises ValueError if a
        spec does not parse or contradicts its argument.
    """

    def infer_result_shapes(*args: object) -> tuple[object, object]:
        specs = make_symbolic_specs(jax.tree.map(_get_leaf_type, args), polymorphic_shapes, polymorphic_constraints)
        results = jax.eval_shape(fun, *jax.tree.structure(args).unflatten(specs))
        return results, jax.tree.map(lambda result: str(result.shape), results)

    return infer_result_shapes


def _get_leaf_type(leaf: jax.Array) -> LeafType | jax.core.ShapedArray:
    if not hasattr(leaf, "shape"):
        return jax.typeof(leaf)
    # A symbolic dimension from an earlier call belongs to another scope, so the spec must name it again.
    shape = tuple(None if jax.export.is_symbolic_dim(dim) else dim for dim in leaf.shape)
    return LeafType(shape, getattr(leaf.dtype, "as_numpy_dtype", leaf.dtype))
