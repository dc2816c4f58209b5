"""The inputs that a model is verified on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edge_export.signature.entry_point import EntryPoint, HostArray
from edge_export.signature.example_inputs import convert_to_array, generate_random_input, resize_input
from edge_export.signature.example_sizes import choose_second_sizes, evaluate_shape
from edge_export.verification.perturbation import is_inexact


@dataclass(frozen=True)
class TestInput:
    args: list[HostArray]
    sizes: dict[str, int]
    # Whether the user passed exactly these values. If not, they may be outside the function's domain.
    is_from_user: bool
    label: str


def generate_test_inputs(entry: EntryPoint, *, positive: bool) -> Iterator[TestInput]:
    """Yield the example with random values for its specs, and then also with random values for its float splats."""
    random, sizes = np.random.default_rng(0), entry.example_sizes
    example = [None if x.contents is None else convert_to_array(x.contents, x.dtype) for x in entry.examples]

    def fill_missing(arrays: list[HostArray | None]) -> TestInput:
        args = [
            generate_random_input(evaluate_shape(port.shape, sizes), port.dtype, random, positive=positive)
            if x is None
            else x
            for port, x in zip(entry.inputs, arrays)
        ]
        is_from_user = all(x is not None for x in arrays)
        return TestInput(args, sizes, is_from_user, "the example" if is_from_user else "random input")

    # An example of zeros or ones hides most bugs.
    without_splats = [None if x is None or _is_float_splat(x) else x for x in example]
    if all(x is not None for x in example) or not entry.may_not_terminate:
        yield fill_missing(example)
    if any(a is not b for a, b in zip(example, without_splats)) and not entry.may_not_terminate:
        yield fill_missing(without_splats)


def _is_float_splat(x: HostArray) -> bool:
    return bool(is_inexact(x) and x.size > 1 and (x == x.flat[0]).all())


def resize_test_input(entry: EntryPoint, test_input: TestInput) -> TestInput | None:
    """Tile or truncate `test_input` to other values of the dimension variables. Return None if there are none."""
    sizes = choose_second_sizes(entry.inputs, test_input.sizes)
    if sizes == test_input.sizes:
        return None
    args = [resize_input(x, evaluate_shape(port.shape, sizes)) for port, x in zip(entry.inputs, test_input.args)]
    values = ", ".join(f"{name} = {size}" for name, size in sizes.items())
    return TestInput(args, sizes, False, f"{test_input.label}, resized to {values}")
