"""JAX's symbolic dimensions."""

import functools
import hashlib
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
from jax._src.export import shape_poly

# The integer function for each operation of a dimension expression. "constant" is given a Python int.
INTEGER_ARITHMETIC: Mapping[str, Callable[..., Any]] = {
    "constant": int,
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": max,
    "min": min,
}


class _Definition(str):
    """The name of a variable that stands for an expression."""

    expression: Any


def make_opaque_dim(dim: Any) -> Any:
    """Return a `dim` of at least 1 as a new variable. JAX takes exponential time to bound a long expression."""
    if not jax.export.is_symbolic_dim(dim):
        return dim
    name = _Definition(f"size_{hashlib.sha256(str(dim).encode()).hexdigest()[:16]}")
    name.expression = dim
    return shape_poly._DimExpr._from_var(name, dim.scope)


def get_dim_variable_names(dims: Iterable[Any]) -> list[str]:
    return sorted({name for dim in dims if jax.export.is_symbolic_dim(dim) for name in dim._get_vars()})


def _get_scope(avals: Sequence[Any]) -> Any:
    return next((dim.scope for aval in avals for dim in aval.shape if jax.export.is_symbolic_dim(dim)), None)


def get_dim_variables(avals: Sequence[Any]) -> list[Any]:
    """Return the dimension variables of these shapes."""
    names = get_dim_variable_names(dim for aval in avals for dim in aval.shape)
    return [jax.export.symbolic_shape(name, scope=_get_scope(avals))[0] for name in names]


def get_constraints(avals: Sequence[Any]) -> list[tuple[str, Any, bool]]:
    """Return the user's constraints as (text, dimension, is_equality): the dimension must be 0, or at least 0."""
    scope = _get_scope(avals)
    constraints = scope._explicit_constraints if scope is not None else ()
    return [(each.debug_str, each.diff, each.cmp == shape_poly.Comparator.EQ) for each in constraints]


def solve_dim_variables(avals: Sequence[Any]) -> tuple[dict[str, Any], dict[str, tuple[int, int]]]:
    """Return each variable as an expression of input dimensions, and the (input, axis) of each of those by name."""
    tree = jax.tree.structure((tuple(range(len(avals))), {}))
    shapes = tuple(jax.core.ShapedArray(aval.shape, bool) for aval in avals)
    solutions, _, input_dims = shape_poly.solve_dim_vars(shapes, tree)
    return dict(solutions), {name: (argument, axis) for name, argument, axis in input_dims}


def evaluate_dim(
    dim: Any, variable: Callable[[str], Any], arithmetic: Mapping[str, Callable[..., Any]] = INTEGER_ARITHMETIC
) -> Any:
    """Compute `dim` from the values of its variables."""
    if not jax.export.is_symbolic_dim(dim):
        return arithmetic["constant"](dim)

    def evaluate_factor(factor: Any) -> Any:
        if isinstance(factor.var, _Definition):
            size = evaluate_dim(factor.var.expression, variable, arithmetic)
            return arithmetic.get("assume_non_negative", lambda size: size)(size)
        if factor.var is not None:
            return variable(factor.var)
        return arithmetic[factor.operation](*(evaluate_dim(x, variable, arithmetic) for x in factor.operands))

    terms = []
    for term, coefficient in dim._sorted_terms:
        factors = [evaluate_factor(factor) for factor, power in term._factors for _ in range(power)]
        if coefficient != 1 or not factors:
            factors.append(arithmetic["constant"](coefficient))
        terms.append(functools.reduce(arithmetic["mul"], factors))
    return functools.reduce(arithmetic["add"], terms)


def is_multiple_of(dim: Any, variable: str) -> bool:
    """Return whether `variable` is a factor of every term of `dim`, so that `dim` is 0 when it is."""
    if not jax.export.is_symbolic_dim(dim):
        return dim == 0
    return all(any(factor.var == variable for factor, _ in term._factors) for term, _ in dim._sorted_terms)
