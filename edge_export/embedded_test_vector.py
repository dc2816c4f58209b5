"""A random input and JAX's result for it, small enough to embed in a model.

The user's example can be private, so it is never stored. A test vector has the specs of seeded random inputs, and an
evenly spaced sample of each output. The keys of the dicts below are part of the file formats.
"""

import base64
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NotRequired, TypedDict

import numpy as np

if TYPE_CHECKING:  # Reading a test vector does not import JAX.
    from edge_export.signature.entry_point import EntryPoint

METADATA_NAME = "noxla_example"
_SAMPLE_SIZE = 128


class InputSpec(TypedDict):
    """`dtype` is the storage dtype. `wide` is true if JAX's dtype is the same, so that all its bits are usable."""

    name: str
    dtype: str
    shape: list[int]
    wide: NotRequired[bool]


class OutputSample(TypedDict):
    """`values` is the base64 encoding of every `step`th element."""

    name: str
    dtype: str
    shape: list[int]
    step: int
    values: str


class TestVector(TypedDict):
    inputs: list[InputSpec]
    outputs: list[OutputSample]


def record_test_vector(entry: EntryPoint, run_jax: Callable[[list[np.ndarray]], Sequence[np.ndarray]]) -> TestVector:
    """Sample the results of `run_jax`, which takes and returns flat arrays of the storage dtypes."""
    specs = [
        InputSpec(
            name=port.name, dtype=x.dtype.name, shape=entry.get_example_shape(x.shape), wide=port.dtype == x.dtype
        )
        for port, x in zip(entry.inputs, entry.graph.inputs)
    ]
    results = map(np.asarray, run_jax(list(generate_inputs(specs).values())))
    return {"inputs": specs, "outputs": [_sample_output(port.name, y) for port, y in zip(entry.outputs, results)]}


def generate_inputs(specs: Iterable[InputSpec]) -> dict[str, np.ndarray]:
    random = np.random.RandomState(0)  # NumPy guarantees that this stream never changes.
    return {spec["name"]: _generate_input(random, spec) for spec in specs}


def decode_values(sample: OutputSample) -> np.ndarray:
    return np.frombuffer(base64.b64decode(sample["values"]), sample["dtype"])


def _generate_input(random: np.random.RandomState, spec: InputSpec) -> np.ndarray:
    """Return values that most functions accept and that are exact in JAX's dtype: 0 or 1, or floats in (0, 1]."""
    if np.dtype(spec["dtype"]).kind != "f":
        return np.asarray(random.randint(0, 2, spec["shape"]), spec["dtype"])
    denominator = 1 << 20 if spec.get("wide") else 8
    return np.asarray(random.randint(1, denominator + 1, spec["shape"]) / denominator, spec["dtype"])


def _sample_output(name: str, y: np.ndarray) -> OutputSample:
    step = y.size // _SAMPLE_SIZE | 1  # An even step could sample a single column.
    values = base64.b64encode(y.flat[::step].tobytes()).decode()
    return {"name": name, "dtype": y.dtype.name, "shape": list(y.shape), "step": step, "values": values}
