"""A progress line on the terminal. Nothing is printed to a pipe or a file."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_progress_callback: ContextVar[Callable[[str, float | None], None] | None] = ContextVar("noxla_progress", default=None)


def update_progress(stage: str, fraction_done: float | None = None) -> None:
    if update := _progress_callback.get():
        update(stage, fraction_done)


@contextmanager
def display_progress() -> Iterator[None]:
    """Display the stages that are passed to `update_progress`, and erase the line on exit."""
    if not (sys.stderr and sys.stderr.isatty()) or threading.current_thread() is not threading.main_thread():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("Exporting", total=None)

        def update_task(stage: str, fraction_done: float | None) -> None:
            display.update(task, description=stage if fraction_done is None else f"{stage} {fraction_done:.0%}")

        token = _progress_callback.set(update_task)
        try:
            yield
        finally:
            _progress_callback.reset(token)
