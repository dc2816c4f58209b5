"""Parsing an `--input` in any of its syntaxes: `float32[b,224,224,3]`, `image = F32 (None, 3)`, `ids.npy`."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_SPEC = re.compile(r"(?P<dtype>[^\[\]()]*?)\s*(?:\[(?P<axes>.*)\]|\((?P<tuple>.*)\))?", re.DOTALL)
_NAMED = re.compile(
    r"(?P<name>[^=\[(]+?)\s*=\s*(?P<rest>.*)|(?P<word>\w{2,}|\w(?!:[\\/]))\s*:\s*(?P<type>.*)", re.DOTALL
)
_DTYPE_PREFIXES = {"f": "float", "fp": "float", "bf": "bfloat", "i": "int", "s": "int", "u": "uint", "c": "complex"}
_DTYPE_ALIASES = {
    "float": "float32",
    "half": "float16",
    "double": "float64",
    "int": "int32",
    "long": "int64",
    "boolean": "bool",
}
DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool", "key"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
_EXAMPLE = "as in 'float32[b,224,224,3]'"


@dataclass(frozen=True)
class InputOption:
    """`shape` is a spec for `jax.export.symbolic_shape`. An input from a file has `contents` too."""

    name: str | None
    dtype: str
    shape: str
    contents: np.ndarray | None = None


def parse_input_option(text: str, position: int) -> InputOption:
    name, spec = None, text.strip()
    if (named := _NAMED.fullmatch(spec)) and not (spec.lower().endswith(".npy") and Path(spec).is_file()):
        name, spec = named["name"] or named["word"], named["rest"] or named["type"] or ""
    if spec.lower().endswith(".npy"):
        array = read_array(Path(spec))
        return InputOption(name, array.dtype.name, ", ".join(map(str, array.shape)), array)
    if not (spec_match := _SPEC.fullmatch(spec)):
        raise ValueError(f"--input {text!r} has unmatched brackets. Give a type and its dimensions, {_EXAMPLE}.")
    dtype = _parse_dtype(spec_match["dtype"], text)
    axes = (spec_match["axes"] or spec_match["tuple"] or "").strip().removesuffix(",")
    if re.fullmatch(r"\d+(\s*x\s*\d+)+|\d+(\s+\d+)+", axes, re.IGNORECASE):
        axes = ",".join(re.findall(r"\d+", axes))
    # A comma inside brackets belongs to a call, such as max(a, 1).
    dims = [dim.strip() for dim in re.split(r",(?![^()]*\))", axes)] if axes else []
    return InputOption(
        name, dtype, ", ".join(_normalize_dim(dim, position, axis, text) for axis, dim in enumerate(dims))
    )


def _parse_dtype(dtype_text: str, text: str) -> str:
    name = dtype_text.lower().rpartition(".")[2]  # jnp.float32
    if short := re.fullmatch(r"([a-z]+)(\d+)", name):
        name = _DTYPE_PREFIXES.get(short[1], short[1]) + short[2]
    if (name := _DTYPE_ALIASES.get(name, name)) in DTYPES:
        return name
    problem = f"has the unknown type {dtype_text!r}" if dtype_text else "has no type"
    raise ValueError(f"--input {text!r} {problem}. Start with one of {', '.join(DTYPES)}, {_EXAMPLE}.")


def _normalize_dim(dim: str, position: int, axis: int, text: str) -> str:
    if dim.lower() in ("none", "?", "-1"):
        return f"size_{position}_{axis}" if axis else "batch"
    if not dim or dim in ("_", "...") or dim.startswith("-"):
        raise ValueError(f"--input {text!r} has {dim!r} for axis {axis}. Give a number or a variable name.")
    return dim


def read_array(path: Path) -> np.ndarray:
    with open(path.expanduser(), "rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise ValueError(f"{path} is not a .npy file of numbers: {error}") from None
