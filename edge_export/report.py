"""The report on a written model, as data and as text."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

# The name of a model's only function.
DEFAULT_NAME = "serving_default"


@dataclass(frozen=True)
class Tensor:
    """An input or output of a function."""

    name: str
    dtype: str
    shape: str

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{self.shape}"


@dataclass(frozen=True)
class Verification:
    """`error` is the largest relative error of any output. It is None if nothing could be compared."""

    runtime: str
    error: float | None
    # The values of the dimension variables in values comparison.
    sizes: list[dict[str, int]]
    notes: list[str]

    def __str__(self) -> str:
        if self.error is None:
            return "not verified"
        sizes = " and ".join(
            ", ".join(f"{name}={size}" for name, size in values.items()) for values in self.sizes if values
        )
        return f"verified in {self.runtime}{f' at {sizes}' if sizes else ''}: relative error {self.error:.1e}"


@dataclass(frozen=True)
class Function:
    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    verification: Verification | None = None


@dataclass(frozen=True)
class GpuFallback:
    """Counts of the ops that the mobile GPU delegate leaves to the CPU. `line` is their source location, if known."""

    line: str | None
    ops: dict[str, int]


@dataclass(frozen=True)
class Report:
    path: str
    format: str
    bytes: int
    quantize: str | None
    functions: list[Function]
    ops: dict[str, int]
    # These two fields are set only for TFLite.
    xnnpack_partitions: int | None = None
    gpu_fallbacks: list[GpuFallback] = field(default_factory=list)
    # For TF.js: each backend, with the reason that the model is not exact on it, or None.
    backends: dict[str, str | None] = field(default_factory=dict)
    # The versions that the model records. A model that records none is format version 1.
    format_version: int = 1
    exporter_version: str | None = None

    def __str__(self) -> str:
        precision = f", {self.quantize}" if self.quantize else ""
        lines = [f"{self.path}: {self.format}{precision}, {_format_byte_count(self.bytes)}"]
        for function in self.functions:
            lines += [
                f"  {function.name}",
                *_format_rows("    in   ", function.inputs),
                *_format_rows("    out  ", function.outputs),
            ]
            if function.verification:
                lines += [f"    {line}" for line in (function.verification, *function.verification.notes)]
        lines.append(f"  {sum(self.ops.values())} ops: {_format_op_counts(self.ops)}")
        if self.xnnpack_partitions is not None:
            lines.append(f"  XNNPACK partitions: {self.xnnpack_partitions}")
            lines.append(f"  ops that the GPU delegate would not take:{'' if self.gpu_fallbacks else ' none'}")
            fallbacks = [f"{_format_op_counts(x.ops)}{f' at {x.line}' if x.line else ''}" for x in self.gpu_fallbacks]
            lines += _format_rows("    ", fallbacks)
        if self.backends:
            lines.append(f"  backends: {', '.join(name for name, reason in self.backends.items() if not reason)}")
            lines += [f"    not {name}: {reason}" for name, reason in self.backends.items() if reason]
        exporter = f", exported by noxla {self.exporter_version}" if self.exporter_version else ""
        lines.append(f"  format version {self.format_version}{exporter}")
        return "\n".join(map(escape_control_characters, lines))


_MAX_ROW_COUNT = 8


def escape_control_characters(text: str) -> str:
    """Replace unprintable characters, since names from a file could contain terminal escape sequences."""
    return "".join(character if character.isprintable() else "?" for character in text)


def _format_rows(label: str, items: list[Tensor] | list[str]) -> list[str]:
    rest = [f"and {len(items) - _MAX_ROW_COUNT} more"] if len(items) > _MAX_ROW_COUNT else []
    return [f"{label}{item}" for item in (*items[:_MAX_ROW_COUNT], *rest)]


def _format_op_counts(ops: dict[str, int]) -> str:
    return ", ".join(f"{op} {count}" for op, count in Counter(ops).most_common())


def _format_byte_count(byte_count: int) -> str:
    unit, scale = next((pair for pair in (("GB", 1e9), ("MB", 1e6)) if byte_count >= pair[1]), ("kB", 1e3))
    return f"{byte_count / scale:.1f} {unit}"


def format_shape(shape: Iterable[object]) -> str:
    """Format a shape like `[b, 3]`. An unnamed dynamic dimension is `?`."""
    return f"[{', '.join('?' if str(dim) in ('-1', 'None') else str(dim) for dim in shape)}]"
