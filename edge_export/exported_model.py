"""The object that an exporter returns."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from edge_export.format import Format, Runtime
from edge_export.io.tracebacks import clear_frames_on_error
from edge_export.report import Function, Report, Verification
from edge_export.signature.argument_validation import flatten_arguments
from edge_export.signature.entry_point import EntryPoint

_live_models: weakref.WeakSet[ExportedModel] = weakref.WeakSet()
_live_models_lock = threading.RLock()


class ExportedModel:
    """A written model. Call it like the function, to run the file; print it for its report.

    A model of several functions is indexed by name: `model["decode"](token, cache)`.
    """

    def __init__(
        self,
        format: Format,
        path: Path,
        entries: Sequence[EntryPoint],
        verifications: Sequence[Verification | None],
        file_identity: object,
    ) -> None:
        self.path = path
        self._format, self._verifications = format, verifications
        self._entries = {entry.name: entry for entry in entries}
        self._lock = threading.Lock()
        self._file_identity = file_identity
        with _live_models_lock:
            _live_models.add(self)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        first, *others = self._entries
        if others:
            raise TypeError(f"This model has several functions. Call one by name, as in model[{first!r}](...).")
        return self[first](*args, **kwargs)

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name not in self._entries:
            raise KeyError(f"This model has no function {name!r}. It has {', '.join(map(repr, self._entries))}.")
        return partial(self._run_function, self._entries[name])

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return str(self.report)

    @cached_property
    def report(self) -> Report:
        with self._access_file():
            report = self._format.read_report(self.path)
        functions = [
            Function(
                entry.name, [x.to_tensor() for x in entry.inputs], [y.to_tensor() for y in entry.outputs], verification
            )
            for entry, verification in zip(self._entries.values(), self._verifications)
        ]
        return replace(report, functions=functions, quantize=self._format.quantize)

    @cached_property
    def _runtime(self) -> Runtime:
        return self._format.load(list(self._entries.values()), self.path)

    def _run_function(self, entry: EntryPoint, /, *args: object, **kwargs: object) -> Any:
        arrays = flatten_arguments(entry, args, kwargs)
        with self._access_file():
            return entry.out_tree.unflatten(self._runtime.run(entry, arrays))

    @contextmanager
    def _access_file(self) -> Iterator[None]:
        with self._lock, clear_frames_on_error():
            if get_file_identity(self._format.info.get_main_file(self.path)) != self._file_identity:
                raise RuntimeError(f"{self.path} was replaced after this export. Use the later export's result.")
            yield


def get_file_identity(path: Path) -> object:
    """Return a value that is unchanged when the file is renamed, and differs for a file that replaces it."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def unload_models(path: Path) -> Iterator[None]:
    """Release the runtimes of this process's earlier exports to `path`, and block calls to those models until exit.

    Windows cannot replace a file that a runtime has mapped. If the file is not replaced, the next call reloads it.
    """
    with _live_models_lock, ExitStack() as stack:
        for model in _live_models:
            if model.path == path:
                stack.enter_context(model._lock)
                vars(model).pop("_runtime", None)
        yield
