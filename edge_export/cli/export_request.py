"""The function and example arguments that a command line describes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from edge_export.api import export_model
from edge_export.cli.functions import load_function
from edge_export.cli.specs import InputOption, parse_input_option, read_array
from edge_export.format import FormatInfo
from edge_export.report import Report
from edge_export.signature import names, nn_modules
from edge_export.signature.entry_point import compile_entry_point
from noxla.frontend.shape_specs import parse_constraints, parse_shape
from noxla_rules.errors import Problem, UnsupportedError
from noxla_rules.value import Shape

_QUANTIZE_ALIASES = {"f16": "float16", "fp16": "float16", "half": "float16", "i8": "int8", "i4": "int4"}


@dataclass(frozen=True)
class ExportRequest:
    function: Callable[..., object]
    args: tuple[np.ndarray | jax.ShapeDtypeStruct, ...]
    input_names: list[str]

    @staticmethod
    def parse_options(reference: str, specs: Sequence[str], constraints: Sequence[str]) -> ExportRequest:
        inputs = [parse_input_option(text, position) for position, text in enumerate(specs)]
        scope = parse_constraints(constraints)
        shapes = [_parse_input_shape(option, text, scope) for option, text in zip(inputs, specs)]
        function = load_function(reference)  # The user's module may enable 64-bit types.
        nn_modules.check_exportable(function)
        args = tuple(map(_create_argument, inputs, shapes))
        signature = nn_modules.get_signature(function)
        try:
            if signature:
                signature.bind(*args)
        except TypeError as error:
            raise TypeError(
                f"{reference} needs one --input for each argument, and received {len(args)}: {error}."
            ) from None
        defaults = names.derive_names(names.list_input_paths(signature, args))
        return ExportRequest(function, args, [option.name or default for option, default in zip(inputs, defaults)])

    def export_model(
        self,
        format_info: FormatInfo,
        path: Path,
        quantize: str | None,
        calibration_files: Sequence[Path],
        output_names: Sequence[str] | None,
        verify: bool,
    ) -> Report:
        mode = (quantize or "float32").lower().replace("-", "_")
        return export_model(
            format_info,
            self.function,
            self.args,
            path,
            input_names=self.input_names,
            output_names=output_names,
            quantize=None if mode == "float32" else _QUANTIZE_ALIASES.get(mode, mode),
            calibration=self._read_samples(calibration_files) if calibration_files else None,
            verify=verify,
        ).report

    def _read_samples(self, files: Sequence[Path]) -> list[tuple[np.ndarray, ...]]:
        arrays = list(map(read_array, files))
        if len(arrays) != len(self.args) or len({x.shape[:1] for x in arrays}) > 1 or not arrays[0].ndim:
            raise ValueError(
                f"--calibration needs {len(self.args)} files, one for each input, with equal row counts. "
                f"Received the shapes {[x.shape for x in arrays]}."
            )
        # If a file has the rank of its input, its first axis is the batch, and each row becomes a batch of one.
        return list(zip(*(x[:, None] if x.ndim == len(arg.shape) else x for x, arg in zip(arrays, self.args))))

    def find_problems(self, format_info: FormatInfo) -> tuple[Problem, ...]:
        try:
            compile_entry_point(self.function, self.args, format_info.load_class().target, input_names=self.input_names)
        except UnsupportedError as error:
            return error.problems
        return ()


def _parse_input_shape(option: InputOption, text: str, scope: jax.export.SymbolicScope) -> Shape:
    try:
        return parse_shape(option.shape, scope)
    except ValueError as error:
        raise ValueError(f"--input {text!r} has a dimension that is no number, name or expression: {error}") from None


def _create_argument(option: InputOption, shape: Shape) -> np.ndarray | jax.ShapeDtypeStruct:
    if option.contents is not None:
        return option.contents
    return jax.ShapeDtypeStruct(shape, jax.random.key(0).dtype if option.dtype == "key" else option.dtype)
