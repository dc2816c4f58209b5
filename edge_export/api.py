"""The exporters: compile, write to a staging directory, verify, and publish."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

from edge_export.exported_model import ExportedModel, get_file_identity, unload_models
from edge_export.format import FORMATS, Format, FormatInfo
from edge_export.io import progress, staging
from edge_export.io.tracebacks import clear_frames_on_error
from edge_export.report import DEFAULT_NAME, Verification
from edge_export.signature.entry_point import compile_entry_point
from edge_export.signature.names import check_names
from edge_export.verification import Verifier

type Functions = Callable[..., object] | Mapping[str, Callable[..., object]]
# With several functions, an option may be a dict by function name.
type Names = Sequence[str] | Mapping[str, Sequence[str]]


def to_tflite(
    fun: Functions,
    args: object,
    path: str | os.PathLike[str],
    *,
    polymorphic_shapes: object = None,
    polymorphic_constraints: Names = (),
    input_names: Names | None = None,
    output_names: Names | None = None,
    quantize: str | None = None,
    calibration: Iterable[object] | None = None,
    verify: bool = True,
) -> ExportedModel:
    """Write a .tflite file of builtin operators.

    Args:
        fun: a JAX function or a module object. A dict of them gives a signature for each, with shared weights;
            `args` is then a dict with the same keys, and so may be any option about shapes, names or calibration.
        args: a tuple of example arguments: pytrees of arrays or of `jax.ShapeDtypeStruct`.
        path: the output file. An existing file is replaced only by a complete, verified model.
        polymorphic_shapes: the dynamic dimensions: a spec such as `"b, ..."`, or one spec for each argument.
        polymorphic_constraints: constraints on the dimension variables, such as `"a >= b"`.
        input_names: a name for each array in `args`. The default is the parameter names and the pytree paths.
        output_names: a name for each array in the result.
        quantize: "float16" or "int8"; with the extra `noxla[quantizer]`, also "int4" or "full_int8".
        calibration: for "full_int8", tuples of typical arguments.
        verify: whether to run the written model and compare it with JAX.

    Returns:
        An object that runs the file when it is called like `fun`, and prints as a report.

    Raises:
        UnsupportedError: if operations cannot be converted. It lists all of them.
        VerificationError: if the model's results differ from JAX's.
    """
    options = polymorphic_shapes, polymorphic_constraints, input_names, output_names
    return export_model(FORMATS["tflite"], fun, args, path, *options, quantize, calibration, verify=verify)


def to_tfjs(
    fun: Callable[..., object],
    args: object,
    path: str | os.PathLike[str],
    *,
    polymorphic_shapes: object = None,
    polymorphic_constraints: Sequence[str] = (),
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    quantize: str | None = None,
    verify: bool = True,
) -> ExportedModel:
    """Write a TF.js graph model and its loader. The arguments that are not listed are those of `to_tflite`.

    Args:
        fun: one JAX function or module object.
        path: the output directory. Other files in it are not modified.
        quantize: "float16" or "int8".

    Returns:
        An object that runs the model when it is called like `fun`, and prints as a report.

    Raises:
        UnsupportedError, VerificationError: as `to_tflite` does.
    """
    if _is_function_dict(fun):
        raise ValueError("fun is a dict, and a TF.js model holds one function. Export each to its own directory.")
    options = polymorphic_shapes, polymorphic_constraints, input_names, output_names
    return export_model(FORMATS["tfjs"], fun, args, path, *options, quantize, verify=verify)


def to_saved_model(
    fun: Functions,
    args: object,
    path: str | os.PathLike[str],
    *,
    polymorphic_shapes: object = None,
    polymorphic_constraints: Names = (),
    input_names: Names | None = None,
    output_names: Names | None = None,
    verify: bool = True,
) -> ExportedModel:
    """Write a SavedModel with no XLA op. The arguments that are not listed are those of `to_tflite`.

    Args:
        path: the output directory. Other files in it are not modified.

    Returns:
        An object that runs the model when it is called like `fun`, and prints as a report.

    Raises:
        UnsupportedError, VerificationError: as `to_tflite` does.
    """
    options = polymorphic_shapes, polymorphic_constraints, input_names, output_names
    return export_model(FORMATS["saved_model"], fun, args, path, *options, verify=verify)


def export_model(
    format_info: FormatInfo,
    fun: Functions,
    args: object,
    destination: str | os.PathLike[str],
    polymorphic_shapes: object = None,
    polymorphic_constraints: Names = (),
    input_names: Names | None = None,
    output_names: Names | None = None,
    quantize: str | None = None,
    calibration: Iterable[object] | None = None,
    *,
    verify: bool,
) -> ExportedModel:
    """Export to any format. See `to_tflite` for the arguments."""
    functions = _group_by_function(fun, args, polymorphic_shapes, polymorphic_constraints, input_names, output_names)
    samples = {name: [] if x is None else list(x) for name, x in _split_option(fun, calibration).items()}
    format = format_info.load_class()(quantize, samples)
    if not os.fspath(destination):
        raise ValueError("path is empty.")
    path = Path(destination).expanduser().resolve()
    format.check_destination(path)
    with progress.display_progress(), staging.create_staging_path(path) as staged:
        progress.update_progress("Converting")
        entries = [
            compile_entry_point(
                fun, args, format.target, shapes, constraints or (), inputs, outputs, name, len(functions) > 1
            )
            for name, (fun, args, shapes, constraints, inputs, outputs) in functions.items()
        ]
        verifiers = [Verifier(entry, format, staged.parent) for entry in entries if verify]
        progress.update_progress("Running JAX" if verify else "Writing")
        test_vector = verifiers[0].record_test_vector() if verify and format.embeds_test_vector else None
        with staging.report_write_errors(path), clear_frames_on_error():
            format.write(entries, staged, test_vector)
            staging.sync_files(staged)
        progress.update_progress("Verifying")
        with clear_frames_on_error():
            verifications = _verify_model(verifiers, format, staged) if verify else [None] * len(entries)
        # Read before publishing: afterward another process may already have replaced the file.
        file_identity = get_file_identity(format_info.get_main_file(staged))
        with staging.report_write_errors(path), unload_models(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            format.publish(staged, path)
            return ExportedModel(format, path, entries, verifications, file_identity)


def _is_function_dict(fun: Functions) -> TypeGuard[Mapping[str, object]]:
    return isinstance(fun, Mapping) and not callable(fun)


def _group_by_function(fun: Functions, args: object, *options: object) -> dict[str, list[Any]]:
    """Return `[fun, args, *options]` for each function, by function name."""
    if _is_function_dict(fun):
        check_names(list(fun), "fun")
        if not fun or not isinstance(args, Mapping) or set(args) != set(fun):
            raise ValueError(f"fun is a dict, so args must be a dict of example arguments for each of {list(fun)}.")
    columns = [_split_option(fun, column) for column in (fun, args, *options)]
    return {name: [column[name] for column in columns] for name in columns[0]}


def _split_option(fun: Functions, option: object) -> dict[str, Any]:
    """Return the value of `option` for each function, by function name."""
    if not _is_function_dict(fun):
        return {DEFAULT_NAME: option}
    if not isinstance(option, Mapping):
        return dict.fromkeys(fun, option)
    if unknown := [name for name in option if name not in fun]:
        raise ValueError(f"An option is given for {unknown[0]!r}, which is none of the functions {list(fun)}.")
    return {name: option.get(name) for name in fun}


def _verify_model(verifiers: Sequence[Verifier], format: Format, staged: Path) -> Sequence[Verification | None]:
    for runtime in format.load_all_runtimes([verifier.entry for verifier in verifiers], staged):
        for verifier in verifiers:
            verifier.verify(runtime)
        del runtime  # Each runtime has a packed copy of the weights.
    return [verifier.summarize() for verifier in verifiers]
