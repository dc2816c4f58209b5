"""The registry of model formats, and the interfaces that a format implements.

Each format is a package, `edge_export.NAME`, whose modules are imported on first use. Only `format` may import JAX.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np

    from edge_export.embedded_test_vector import TestVector
    from edge_export.model_info import ModelInfo
    from edge_export.report import Report
    from edge_export.signature.entry_point import EntryPoint, HostArray
    from noxla.targets.base import Target

FULL_INTEGER = "full_int8"
# The calibration samples of each function, by function name. A sample is a tuple of arguments.
type Calibration = Mapping[str, Sequence[object]]
# Arrays of the dtypes that a file declares, by input or output name.
type NamedArrays = Mapping[str, np.ndarray]
# Takes a signature's name, its inputs and a run count, and returns the duration of each run in seconds.
type Timer = Callable[[str | None, NamedArrays, int], list[float]]


class Runtime(Protocol):
    """A loaded model."""

    name: str

    def run(self, entry: EntryPoint, arrays: Sequence[HostArray]) -> list[HostArray]:
        """Return the flat results of `entry` for the flat arguments `arrays`. Both have JAX's dtypes."""


class Format(ABC):
    """Writes, loads and publishes the model of one export. A package's `format` module has the subclass."""

    info: FormatInfo
    target: Target
    quantize_modes: tuple[str, ...] = ()
    # Whether `write` embeds its `test_vector` in the model.
    embeds_test_vector = False

    def __init__(self, quantize: str | None, calibration: Calibration) -> None:
        if quantize is not None and not (isinstance(quantize, str) and quantize in self.quantize_modes):
            modes = f" or one of {', '.join(map(repr, self.quantize_modes))}" if self.quantize_modes else ""
            raise ValueError(f"quantize is {quantize!r}. For {self.info.title} it must be None{modes}.")
        if quantize != FULL_INTEGER and any(calibration.values()):
            raise ValueError(f'calibration is used only with quantize="{FULL_INTEGER}", and quantize is {quantize!r}.')
        if quantize == FULL_INTEGER and not all(calibration.values()):
            raise ValueError(f'quantize="{quantize}" needs calibration: tuples of typical arguments for each function.')
        self.quantize, self.calibration = quantize, calibration

    @abstractmethod
    def check_destination(self, path: Path) -> None:
        """Raise if a model cannot be published at `path`."""

    @abstractmethod
    def write(self, entries: Sequence[EntryPoint], path: Path, test_vector: TestVector | None = None) -> None:
        """Write a model to `path`, which does not exist yet."""

    @abstractmethod
    def load(self, entries: Sequence[EntryPoint], path: Path) -> Runtime:
        """Load the model at `path` in the format's default runtime."""

    @abstractmethod
    def publish(self, staged: Path, path: Path) -> None:
        """Move the model at `staged` to `path`, replacing any previous model."""

    def load_all_runtimes(self, entries: Sequence[EntryPoint], path: Path) -> Iterator[Runtime]:
        """Yield each runtime that verification runs the model in, loading it only when it is needed."""
        yield self.load(entries, path)

    def read_report(self, path: Path) -> Report:
        return self.info.load_reader().read_report(path)


class ReaderModule(Protocol):
    """A package's `reader` module. Both functions raise ValueError if the model is corrupt."""

    def read_model_info(self, path: Path) -> ModelInfo: ...

    def read_report(self, path: Path) -> Report: ...


class RunnerModule(Protocol):
    """A package's `runner` module."""

    def create_timer(self, path: Path, thread_count: int) -> tuple[str, Timer]:
        """Return the runtime's name, and a timer for the model at `path`."""


class BrowserModule(Protocol):
    """The `browser` module of a format that browsers run."""

    def list_runtime_files(self, path: Path) -> Mapping[str, Path | bytes]:
        """Return the scripts and wasm binaries that a page needs to run the model at `path`, by file name."""


@dataclass(frozen=True)
class FormatInfo:
    """What is known about a format without importing it.

    Attributes:
        name: the name of the package, and the value of `--format`.
        title: the name in reports and error messages.
        class_name: the subclass of `Format` in the package's `format` module.
        suffix: the file name suffix, if a model is a single file.
        main_file: the name of the file that every export replaces, if a model is a directory.
        browser_runtime: the key in `RUNTIMES` of `serve/page/worker.js`, if browsers run the format.
    """

    name: str
    title: str
    class_name: str
    suffix: str | None = None
    main_file: str | None = None
    browser_runtime: str | None = None

    def get_main_file(self, path: Path) -> Path:
        return path / self.main_file if self.main_file else path

    def load_class(self) -> type[Format]:
        return getattr(self._import_module("format"), self.class_name)

    def load_reader(self) -> ReaderModule:
        return self._import_module("reader")

    def load_runner(self) -> RunnerModule:
        return self._import_module("runner")

    def load_browser(self) -> BrowserModule:
        return self._import_module("browser")

    def _import_module(self, name: str) -> ModuleType:
        return importlib.import_module(f"edge_export.{self.name}.{name}")


FORMATS = {
    info.name: info
    for info in (
        FormatInfo("tflite", "TFLite", "TFLite", suffix=".tflite", browser_runtime="LiteRT"),
        FormatInfo("tfjs", "TF.js", "TfJs", main_file="model.json", browser_runtime="TF.js"),
        FormatInfo("saved_model", "SavedModel", "SavedModel", main_file="saved_model.pb"),
    )
}
# The formats of a file and of a directory that nothing else identifies.
DEFAULT_FILE_FORMAT, DEFAULT_DIRECTORY_FORMAT = FORMATS["tflite"], FORMATS["tfjs"]
_BY_MAIN_FILE = {info.main_file: info for info in FORMATS.values() if info.main_file}
_BY_SUFFIX = {info.suffix: info for info in FORMATS.values() if info.suffix}
_UNSUPPORTED_SUFFIXES = (".onnx", ".pb", ".json", ".h5", ".keras", ".pt", ".lite", ".tfl", ".py")


def locate_model(path: Path) -> tuple[FormatInfo, Path]:
    """Return the format of an existing model, and its file or directory. `path` may be a directory's main file."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if path.is_file():
        if info := _BY_MAIN_FILE.get(path.name):
            return info, path.parent
        return _BY_SUFFIX.get(path.suffix.lower(), DEFAULT_FILE_FORMAT), path
    if formats := _list_formats_in(path):
        return formats[0], path
    raise ValueError(f"{path} is not a model: it contains neither {' nor '.join(_BY_MAIN_FILE)}.")


def resolve_destination(path: Path, format_name: str | None) -> tuple[FormatInfo, Path]:
    """Return the format, and the file or directory to write, for the options `--output` and `--format`."""
    if (info := _BY_MAIN_FILE.get(path.name)) and format_name in (None, info.name):
        return info, path.parent
    if info := _BY_SUFFIX.get(path.suffix.lower()):
        if format_name not in (None, info.name):
            raise ValueError(f"--format {format_name} writes a directory, and --output {path} is a {info.suffix} file.")
        return info, path
    if format_name:
        return FORMATS[format_name], path
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise ValueError(
            f"Cannot infer the format of --output {path}. Name a {' or '.join(_BY_SUFFIX)} file or a directory, "
            "or pass --format."
        )
    existing = (info for info in _list_formats_in(path) if info is not DEFAULT_DIRECTORY_FORMAT)
    return next(existing, DEFAULT_DIRECTORY_FORMAT), path


def _list_formats_in(directory: Path) -> list[FormatInfo]:
    return [info for name, info in _BY_MAIN_FILE.items() if (directory / name).is_file()]
