"""int4 weights and full-integer models, which the optional ai-edge-quantizer makes from a float32 file."""

import gc
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from edge_export.format import FULL_INTEGER, Calibration
from edge_export.signature.argument_validation import flatten_arguments
from edge_export.signature.entry_point import EntryPoint, normalize_arguments
from edge_export.signature.example_inputs import to_storage
from edge_export.tflite.writer import get_declared_dtypes

MODES = ("int4", FULL_INTEGER)


def check_installed(mode: str | None) -> None:
    if mode in MODES and not find_spec("ai_edge_quantizer"):
        raise ModuleNotFoundError(f'quantize="{mode}" needs ai-edge-quantizer. Install the extra: noxla[quantizer].')


def quantize_file(path: Path, mode: str, entries: Sequence[EntryPoint], calibration: Calibration) -> None:
    """Replace the float32 model at `path` with a quantized one."""
    quantized_path = path.with_suffix(".quantized")
    _write_quantized_model(path, quantized_path, mode, entries, calibration)
    gc.collect()  # Windows cannot replace `path` while the quantizer's objects have it mapped.
    quantized_path.replace(path)


def _write_quantized_model(
    path: Path, output_path: Path, mode: str, entries: Sequence[EntryPoint], calibration: Calibration
) -> None:
    from ai_edge_quantizer import quantizer, recipe

    # int4 is quantized per channel, since older runtimes load blockwise int4 and give incorrect results.
    tool = quantizer.Quantizer(
        str(path), recipe.static_wi8_ai8() if mode == FULL_INTEGER else recipe.dynamic_wi4_afp32()
    )
    ranges = None
    if mode == FULL_INTEGER:
        samples = {entry.name: [_encode_sample(entry, args) for args in calibration[entry.name]] for entry in entries}
        ranges = tool.calibrate(samples)
    output_path.write_bytes(tool.quantize(ranges).quantized_model)


def _encode_sample(entry: EntryPoint, args: object) -> dict[str, np.ndarray]:
    arrays = flatten_arguments(entry, normalize_arguments(args), {})
    types = get_declared_dtypes(entry.inputs, entry.graph.inputs)
    return {port.name: to_storage(x, dtype) for port, x, dtype in zip(entry.inputs, arrays, types)}
