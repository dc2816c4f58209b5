"""A command's output: the result on stdout, and errors on stderr without noxla's frames or the runtimes' logs."""

import json
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from dataclasses import asdict
from pathlib import Path

import typer

from edge_export.errors import VerificationError
from noxla import UnsupportedError

EXIT_UNSUPPORTED, EXIT_ERROR = 1, 2


def print_result(data: object, text: str, as_json: bool) -> None:
    typer.echo(json.dumps(data, indent=2) if as_json else text)


@contextmanager
def report_errors(as_json: bool, debug: bool) -> Iterator[None]:
    """Convert an exception to a message and an exit code. Redirect the output of the user's code to stderr."""
    try:
        with nullcontext() if debug else _suppress_native_logs(), redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        is_unsupported = isinstance(error, (UnsupportedError, VerificationError))
        message = "".join(traceback.format_exception(error)) if debug else _format_error(error, is_unsupported)
        if as_json:
            problems = list(map(asdict, getattr(error, "problems", ())))
            print_result({"error": type(error).__name__, "message": message, "problems": problems}, "", True)
        else:
            typer.echo(f"Error: {message}", err=True)
        raise typer.Exit(EXIT_UNSUPPORTED if is_unsupported else EXIT_ERROR) from None


def _format_error(error: Exception, is_unsupported: bool) -> str:
    from noxla_rules.location import is_user_file  # This imports JAX.

    stdlib_path = sysconfig.get_path("stdlib")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if is_user_file(frame.filename) and not Path(frame.filename).is_relative_to(stdlib_path)
    ]
    if is_unsupported or not (frames or isinstance(error, SyntaxError)):
        return "\n".join([str(error), *getattr(error, "__notes__", ())])
    lines = ["The model's code failed.\n", *traceback.format_list(frames), *traceback.format_exception_only(error)]
    # JAX appends a note on hidden frames after this separator.
    return "".join(lines).partition("\n--------------------\n")[0].rstrip()


@contextmanager
def _suppress_native_logs() -> Iterator[None]:
    """Discard the C++ logs of TensorFlow and LiteRT on file descriptor 2. No setting disables all of them."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.stderr.flush()
    # The stream stays open, since a log handler that is created in this context keeps writing to it.
    stream = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    with open(os.devnull, "wb") as null_file:
        os.dup2(null_file.fileno(), 2)
    try:
        with redirect_stderr(stream):
            yield
    finally:
        os.dup2(stream.fileno(), 2)
