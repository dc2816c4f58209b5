"""Running a .tflite file in LiteRT."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType, SignatureRunner

from edge_export.format import NamedArrays, Timer
from edge_export.timing import create_local_timer

# The details of a tensor, as the Interpreter returns them.
type TensorDetails = Mapping[str, Any]
# XNNPACK keeps a packed copy of the weights. The built-in kernels read them from the mapped file.
_MAX_XNNPACK_BYTES = 1 << 31


class Runner:
    """Runs a model in the Interpreter. It is not thread-safe."""

    def __init__(self, path: Path, thread_count: int = 1) -> None:
        self.has_xnnpack = path.stat().st_size < _MAX_XNNPACK_BYTES
        self.name = "LiteRT" if self.has_xnnpack else "LiteRT (without XNNPACK)"
        resolver = OpResolverType.AUTO if self.has_xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        try:
            self.interpreter = Interpreter(str(path), num_threads=thread_count, experimental_op_resolver_type=resolver)
        except ValueError as error:
            raise RuntimeError(f"LiteRT cannot load {path}: {error}") from None
        self._signatures: dict[str, tuple[SignatureRunner, dict[str, TensorDetails], dict[str, TensorDetails]]] = {}

    def run(self, name: str | None, inputs: NamedArrays) -> dict[str, np.ndarray]:
        """Call a signature. Quantized inputs and outputs of a full-integer model are converted from and to floats."""
        if name is None:
            return self._run_without_signature(inputs)
        if name not in self._signatures:
            signature = self.interpreter.get_signature_runner(name)
            self._signatures[name] = signature, signature.get_input_details(), signature.get_output_details()
        _, input_details, output_details = self._signatures[name]
        try:
            converted = {key: _convert_input(x, input_details[key]) for key, x in inputs.items()}
            outputs = self.invoke_signature(name, converted)
        except ValueError as error:
            raise RuntimeError(f"LiteRT failed: {error}") from None
        return {key: _dequantize_output(y, *output_details[key]["quantization"]) for key, y in outputs.items()}

    def invoke_signature(self, name: str, inputs: NamedArrays) -> dict[str, np.ndarray]:
        """Equivalent to LiteRT's `signature(**inputs)`, which also resizes scalars and so crashes on Arm Linux."""
        signature, _, _ = self._signatures[name]
        interpreter, graph = signature._interpreter_wrapper, signature._subgraph_index
        for key, x in inputs.items():
            if x.ndim:
                interpreter.ResizeInputTensor(signature._inputs[key], np.array(x.shape, np.int32), False, graph)
        interpreter.AllocateTensors(graph)
        for key, x in inputs.items():
            interpreter.SetTensor(signature._inputs[key], x, graph)
        interpreter.Invoke(graph)
        return {key: interpreter.GetTensor(index, graph) for key, index in signature._outputs}

    def _run_without_signature(self, inputs: NamedArrays) -> dict[str, np.ndarray]:
        """Run a file that has no signature, which other converters can write."""
        self.interpreter.allocate_tensors()
        for details in self.interpreter.get_input_details():
            self.interpreter.set_tensor(details["index"], inputs[details["name"]])
        self.interpreter.invoke()
        return {y["name"]: self.interpreter.get_tensor(y["index"]) for y in self.interpreter.get_output_details()}

    def count_xnnpack_partitions(self) -> int | None:
        """Return the number of XNNPACK partitions in the first function, or None if XNNPACK is not used."""
        if not self.has_xnnpack:
            return None
        self.interpreter.allocate_tensors()
        return sum(op["op_name"] == "DELEGATE" for op in self.interpreter._get_ops_details())


def create_timer(path: Path, thread_count: int) -> tuple[str, Timer]:
    runner = Runner(path, thread_count)
    return runner.name, create_local_timer(runner.run)


def _convert_input(x: np.ndarray, details: TensorDetails) -> np.ndarray:
    scale, zero_point = details["quantization"]
    if scale and x.dtype.kind == "f":
        dtype_range = np.iinfo(details["dtype"])
        x = np.clip(np.rint(x / scale) + zero_point, dtype_range.min, dtype_range.max)
    return np.asarray(x, details["dtype"])


def _dequantize_output(y: np.ndarray, scale: float, zero_point: int) -> np.ndarray:
    return np.asarray((y.astype(np.float32) - zero_point) * scale) if scale else y
