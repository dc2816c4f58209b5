"""Choosing values for dimension variables: for an example without concrete shapes, and for a second test input."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Protocol

from noxla.frontend.shape_specs import solve_dim_values
from noxla_rules.internals.shapes import evaluate_dim, get_constraints, get_dim_variable_names
from noxla_rules.value import Shape, is_static

# A leading axis is usually a batch. Any other axis must be long enough for a few strided windows.
_DEFAULT_BATCH_SIZE, _DEFAULT_LENGTH = 2, 32
_MAX_ATTEMPT_COUNT = 100_000


class HasShape(Protocol):
    @property
    def shape(self) -> Shape: ...


def evaluate_shape(shape: Sequence[int], sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(int(evaluate_dim(dim, sizes.__getitem__)) for dim in shape)


def infer_example_sizes(specs: Sequence[HasShape], shapes: Sequence[Shape]) -> dict[str, int]:
    """Return variable values at which `specs` have `shapes`. A None or symbolic dimension matches any value."""
    if all(is_static(spec.shape) for spec in specs):
        return {}
    if is_static(list(shapes)):
        return solve_dim_values(specs, shapes)
    pairs = [pair for spec, shape in zip(specs, shapes) for pair in zip(spec.shape, shape)]
    fixed = {str(dim): size for dim, size in pairs if is_static(size) and [str(dim)] == get_dim_variable_names([dim])}
    return _search_sizes(specs, fixed)


def _search_sizes(specs: Sequence[HasShape], fixed: Mapping[str, int]) -> dict[str, int]:
    """Return small variable values that satisfy the constraints, keeping those in `fixed`."""
    leading = get_dim_variable_names(spec.shape[0] for spec in specs if spec.shape)
    inner = get_dim_variable_names(dim for spec in specs for dim in spec.shape[1:])
    defaults = dict.fromkeys(leading, _DEFAULT_BATCH_SIZE) | dict.fromkeys(inner, _DEFAULT_LENGTH) | dict(fixed)
    constraints = get_constraints(specs)
    free = [
        name for name in get_dim_variable_names(difference for _, difference, _ in constraints) if name not in fixed
    ]
    literals = [*fixed.values(), *(int(digits) for text, _, _ in constraints for digits in re.findall(r"\d+", text))]
    candidates = {*range(1, 9), *(2**power for power in range(13)), *literals, *(number + 1 for number in literals)} - {
        0
    }
    choices = itertools.product(*([defaults[name], *sorted(candidates)] for name in free))
    for choice in itertools.islice(choices, _MAX_ATTEMPT_COUNT):
        if _satisfies_constraints(specs, sizes := defaults | dict(zip(free, choice))):
            return sizes
    raise ValueError(
        f"Found no example sizes for the shapes {', '.join(str(spec.shape) for spec in specs)} that satisfy the "
        f"constraints {[text for text, _, _ in constraints]}. Pass an example with concrete shapes."
    )


def choose_second_sizes(specs: Sequence[HasShape], first: Mapping[str, int]) -> dict[str, int]:
    """Return variable values near `first`, each of which differs if the constraints allow it."""
    sizes = dict(first)
    for name, size in first.items():
        larger = [*range(size + 1, size + 65), 2 * size]
        smaller = [*range(size - 1, max(size - 65, 0), -1), max(size // 2, 1)]
        # Growing an example repeats its rows, which would make a square matrix singular.
        is_square = any(sum(name in get_dim_variable_names([dim]) for dim in spec.shape) > 1 for spec in specs)
        nearby = smaller + larger if is_square and size > 2 else larger + smaller
        sizes[name] = next((value for value in nearby if _satisfies_constraints(specs, sizes | {name: value})), size)
    return sizes


def _satisfies_constraints(specs: Sequence[HasShape], sizes: Mapping[str, int]) -> bool:
    for _, difference, is_equality in get_constraints(specs):
        [value] = evaluate_shape([difference], sizes)
        if value < 0 or (is_equality and value):
            return False
    return all(dim >= 0 for spec in specs for dim in evaluate_shape(spec.shape, sizes))
