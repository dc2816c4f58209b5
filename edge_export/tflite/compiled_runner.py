"""Running a .tflite file through LiteRT's CompiledModel API, as Android, iOS and web apps do."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert import environment
from ai_edge_litert.compiled_model import CompiledModel, CpuKernelMode, CpuOptions, Options, TensorBuffer

from edge_export.format import NamedArrays
from edge_export.tflite.runner import Runner


@functools.cache
def _get_environment() -> environment.Environment:
    """Return the process's LiteRT environment, which logs only errors."""
    if not hasattr(environment, "LogSeverity"):  # LiteRT 2.3, which the quantizer extra pins
        return environment.Environment.create()
    return environment.Environment.create(min_logger_severity=environment.LogSeverity.ERROR)


class CompiledRunner(Runner):
    """`options` selects the accelerator; the default is the CPU. The Interpreter only describes the ports."""

    def __init__(self, path: Path, options: Options | None = None) -> None:
        super().__init__(path)
        kernel_mode = CpuKernelMode.XNNPACK if self.has_xnnpack else CpuKernelMode.BUILTIN
        options = options or Options(cpu_options=CpuOptions(num_threads=1, kernel_mode=kernel_mode))
        self.model = CompiledModel.from_file(str(path), environment=_get_environment(), options=options)

    def invoke_signature(self, name: str, inputs: NamedArrays) -> dict[str, np.ndarray]:
        """Call the signature `name` twice on the same buffers, and return the outputs of the second call.

        A model with a dynamic output tensor loses its buffer binding in the first call, and fails in the second.
        """
        model, input_details = self.model, self.model.get_input_tensor_details(name)
        for key, x in inputs.items():
            if tuple(input_details[key]["shape"]) != x.shape:
                model.resize_input_tensor_by_name(name, key, x.shape)
        input_buffers = {key: model.create_input_buffer_by_name(name, key) for key in inputs}
        output_details = model.get_output_tensor_details(name)
        output_buffers = {key: model.create_output_buffer_by_name(name, key) for key in output_details}
        for _ in range(2):
            for key, x in inputs.items():
                input_buffers[key].write(x.ravel().view(np.int8))  # The binding has no int16, so write bytes.
            model.run_by_name(name, input_buffers, output_buffers)
        return {key: _read_buffer(output_buffers[key], y["shape"], y["dtype"]) for key, y in output_details.items()}


def _read_buffer(buffer: TensorBuffer, shape: Sequence[int], dtype: str) -> np.ndarray:
    return buffer.read(math.prod(shape) * np.dtype(dtype).itemsize, np.int8).view(dtype).reshape(shape)
