"""`noxla bench`: the latency of each function of a stored model."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_export.cli.specs import read_array
from edge_export.embedded_test_vector import InputSpec, generate_inputs
from edge_export.format import NamedArrays, Timer, locate_model
from edge_export.model_info import Signature
from edge_export.report import Tensor, escape_control_characters, format_shape

_MIN_RUN_COUNT, _MAX_RUN_COUNT = 3, 10_000
# A SavedModel records no example shapes, so these are tried for its dynamic dimensions if it rejects 1.
_FALLBACK_DIMS = (2, 3, 4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Timing:
    function: str
    runtime: str
    input_shapes: dict[str, list[int]]
    runs: int
    median_ms: float
    fastest_ms: float

    def __str__(self) -> str:
        shapes = ", ".join(f"{name}{format_shape(shape)}" for name, shape in self.input_shapes.items())
        times = f"{self.median_ms:.3f} ms (median of {self.runs} runs; fastest {self.fastest_ms:.3f} ms)"
        return escape_control_characters(f"{self.function}({shapes}): {times} in {self.runtime}")


def benchmark_model(
    path: Path, input_files: Sequence[Path], function_name: str | None, seconds: float, thread_count: int
) -> list[Timing]:
    """Run the function `function_name`, or every function if it is None, for about `seconds` each."""
    format_info, path = locate_model(path)
    signatures = format_info.load_reader().read_model_info(path).signatures
    runtime_name, timer = format_info.load_runner().create_timer(path, thread_count)
    selected = [signature for signature in signatures if function_name in (None, signature.name)]
    if not selected or (input_files and len(selected) > 1):
        raise ValueError(f"Choose a --function from {', '.join(repr(signature.name) for signature in signatures)}.")
    timings = []
    for signature in selected:
        inputs = _read_inputs(signature, input_files) if input_files else _find_valid_inputs(signature, timer)
        estimate = min(timer(signature.name, inputs, 2))
        times = timer(signature.name, inputs, int(np.clip(seconds / estimate, _MIN_RUN_COUNT, _MAX_RUN_COUNT)))
        shapes = {name: list(x.shape) for name, x in inputs.items()}
        milliseconds = 1e3 * statistics.median(times), 1e3 * min(times)
        timings.append(Timing(signature.to_function().name, runtime_name, shapes, len(times), *milliseconds))
    return timings


def _find_valid_inputs(signature: Signature, timer: Timer) -> NamedArrays:
    """Return random inputs on which the model runs."""
    try:
        timer(signature.name, inputs := generate_inputs(signature.input_specs), 1)
        return inputs
    except RuntimeError as error:
        for dim in _FALLBACK_DIMS if any("?" in tensor.shape for tensor in signature.inputs) else ():
            specs = (_resize_spec(spec, tensor, dim) for spec, tensor in zip(signature.input_specs, signature.inputs))
            with suppress(RuntimeError):
                timer(signature.name, inputs := generate_inputs(specs), 1)
                return inputs
        error.add_note("The inputs were random. Pass a .npy file for each input with --input.")
        raise


def _resize_spec(spec: InputSpec, tensor: Tensor, dynamic_dim: int) -> InputSpec:
    return {**spec, "shape": [dynamic_dim if a == "?" else b for a, b in zip(_list_dims(tensor), spec["shape"])]}


def _list_dims(tensor: Tensor) -> list[str]:
    return tensor.shape.strip("[]").split(", ")


def _read_inputs(signature: Signature, files: Sequence[Path]) -> NamedArrays:
    if len(files) != len(signature.inputs):
        names = ", ".join(repr(tensor.name) for tensor in signature.inputs)
        raise ValueError(f"Received {len(files)} files. Give one --input for each of {names}.")
    inputs = {}
    for tensor, spec, file in zip(signature.inputs, signature.input_specs, files):
        x, declared = read_array(file), _list_dims(tensor)
        if x.ndim != len(spec["shape"]) or any(a.isdigit() and int(a) != b for a, b in zip(declared, x.shape)):
            raise ValueError(f"{file} has shape {format_shape(x.shape)}, and {tensor.name!r} must have {tensor.shape}.")
        inputs[tensor.name] = x.astype(spec["dtype"])
    return inputs
