"""The `noxla` command. Each subcommand imports what it needs when it runs, so that `--help` is fast."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from edge_export.cli.output import EXIT_UNSUPPORTED, print_result, report_errors
from edge_export.format import FORMATS, locate_model, resolve_destination
from noxla import __version__

app = typer.Typer(
    help="Export a JAX function as a .tflite file, a TF.js model or a SavedModel, with no XLA op.",
    epilog="Exit codes: 0 for success, 1 if the model is unsupported or fails verification, 2 for any other error.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)

_INPUT_HELP = (
    "One for each argument, in order: a type such as 'float32[b,224,224,3]', where a name is a dynamic dimension, "
    "or a .npy file of example values. 'image=f32[b,3]' names the input too."
)
Function = Annotated[
    str, Argument(metavar="FILE.py:NAME", help="The function or module object. Or package.module:NAME.")
]
Inputs = Annotated[list[str] | None, Option("--input", "-i", metavar="SPEC", help=_INPUT_HELP)]
Constraints = Annotated[
    list[str] | None, Option("--constraint", help="A constraint on the dimensions, such as 'n <= 512'.")
]
Model = Annotated[Path, Argument(help="A .tflite file, or a model's directory.")]
Json = Annotated[bool, Option("--json", help="Print the result, or the error, as JSON.")]
Debug = Annotated[bool, Option("--debug", help="Show full tracebacks and the runtimes' logs.")]
if TYPE_CHECKING:
    FormatName = str
else:  # Typer takes the choices of an option from an enum.
    FormatName = StrEnum("FormatName", list(FORMATS))
_CHECKED_BY_DEFAULT = [info.name for info in FORMATS.values() if info.browser_runtime]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"noxla {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version and exit.")] = False,
) -> None:
    pass


@app.command("export")
def export_function(
    function: Function,
    output: Annotated[Path, Option("--output", "-o", help="A .tflite file, or a directory for a TF.js model.")],
    inputs: Inputs = None,
    format: Annotated[
        FormatName | None, Option(case_sensitive=False, help="By default, inferred from --output.")
    ] = None,
    quantize: Annotated[str | None, Option(help="float16 or int8. For TFLite, also int4 or full_int8.")] = None,
    calibration: Annotated[
        list[Path] | None, Option(help="For full_int8: a .npy file for each input, with one sample in each row.")
    ] = None,
    constraints: Constraints = None,
    output_names: Annotated[list[str] | None, Option("--output-name", help="One for each result, in order.")] = None,
    verify: Annotated[bool, Option(help="Run the written model and compare it with JAX.")] = True,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Export a function, verify the model, and print its report.

    \b
    noxla export model.py:predict --input 'float32[b,224,224,3]' -o model.tflite
    noxla export model.py:predict --input 'i32[b,n]' -o web/ --quantize int8
    """
    with report_errors(as_json, debug):
        from edge_export.cli.export_request import ExportRequest

        format_info, path = resolve_destination(output, format)
        request = ExportRequest.parse_options(function, inputs or [], constraints or [])
        report = request.export_model(format_info, path, quantize, calibration or [], output_names or None, verify)
    print_result(asdict(report), str(report), as_json)


@app.command("check")
def check_function(
    function: Function,
    inputs: Inputs = None,
    formats: Annotated[
        list[FormatName] | None,
        Option("--format", case_sensitive=False, help=f"By default, {' and '.join(_CHECKED_BY_DEFAULT)}."),
    ] = None,
    constraints: Constraints = None,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """List the operations that an export would reject. Nothing is written."""
    with report_errors(as_json, debug):
        from edge_export.cli.export_request import ExportRequest

        request = ExportRequest.parse_options(function, inputs or [], constraints or [])
        problems = {str(name): request.find_problems(FORMATS[name]) for name in formats or _CHECKED_BY_DEFAULT}
    lines = ("\n".join(map(str, found)) or f"{name}: everything converts." for name, found in problems.items())
    print_result({name: list(map(asdict, found)) for name, found in problems.items()}, "\n".join(lines), as_json)
    raise typer.Exit(EXIT_UNSUPPORTED if any(problems.values()) else 0)


@app.command("inspect")
def inspect_model(model: Model, as_json: Json = False, debug: Debug = False) -> None:
    """Show a model's inputs, outputs, size and ops."""
    with report_errors(as_json, debug):
        format_info, path = locate_model(model)
        report = format_info.load_reader().read_report(path)
    print_result(asdict(report), str(report), as_json)


@app.command("bench")
def time_model(
    model: Model,
    inputs: Annotated[
        list[Path] | None, Option("--input", "-i", help="A .npy file for each input. By default, random values.")
    ] = None,
    function: Annotated[str | None, Option(help="Time only this one of the model's functions.")] = None,
    seconds: Annotated[float, Option(min=0, help="How long to run each function.")] = 1.0,
    threads: Annotated[int, Option(min=1, help="For a .tflite file.")] = 1,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Time a model on this machine."""
    with report_errors(as_json, debug):
        from edge_export.cli.timing import benchmark_model

        timings = benchmark_model(model, inputs or [], function, seconds, threads)
    print_result(list(map(asdict, timings)), "\n".join(map(str, timings)), as_json)


@app.command("serve")
def serve_model(
    model: Annotated[Path, Argument(help="A .tflite file or a TF.js directory.")],
    port: Annotated[int, Option(help="0 selects a free port.")] = 0,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    debug: Debug = False,
) -> None:
    """Open a local page that runs a model on each of the browser's backends."""
    with report_errors(False, debug):
        from edge_export.serve import Server

        server = Server(model, port)
    server.serve_page(browser)


def main() -> None:
    app(prog_name="noxla")
