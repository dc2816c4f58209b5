"""Writing weight shards, and distinguishing a model's files from the user's files in the same directory."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edge_export.io.weights import iterate_chunks

MODEL, MODULE, TYPES = "model.json", "model.mjs", "model.d.mts"
_SHARD_BYTES = 1 << 22
SHARD_NAME = re.compile(r"weights-[0-9a-f]{16}\.bin")


def compute_digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]


def write_shards(arrays: Sequence[np.ndarray], directory: Path) -> list[str]:
    """Return the names of the shards. They are content-addressed, so no cache pairs a model.json with old weights."""
    names = []
    for shard in _iterate_shards(arrays):
        names.append(f"weights-{compute_digest(shard)}.bin")
        (directory / names[-1]).write_bytes(shard)
    return names


def _iterate_shards(arrays: Sequence[np.ndarray]) -> Iterator[bytes]:
    pieces: list[memoryview] = []
    free_bytes = _SHARD_BYTES
    for array in arrays:
        for chunk in iterate_chunks(array):
            while len(chunk) >= free_bytes:
                yield b"".join([*pieces, chunk[:free_bytes]])
                pieces, chunk, free_bytes = [], chunk[free_bytes:], _SHARD_BYTES
            pieces.append(chunk)
            free_bytes -= len(chunk)
    if free_bytes < _SHARD_BYTES:
        yield b"".join(pieces)


def read_metadata(directory: Path) -> dict[str, Any]:
    """Return noxla's metadata in model.json: the inputs and outputs, the backends and the files."""
    return json.loads((directory / MODEL).read_bytes())["userDefinedMetadata"]["noxla"]


def list_model_files(directory: Path) -> list[Path]:
    """Return the files of a previous export, with model.json last. A loader that was edited counts as the user's."""
    try:
        metadata = read_metadata(directory)
        shards = [directory / name for name in dict.fromkeys(metadata["shards"]) if SHARD_NAME.fullmatch(name)]
        digests = {directory / name: metadata["digests"][name] for name in (MODULE, TYPES)}
    except OSError, ValueError, LookupError, TypeError:
        return []
    unmodified = [x for x, digest in digests.items() if x.is_file() and compute_digest(x.read_bytes()) == digest]
    return [*filter(Path.is_file, shards), *unmodified, directory / MODEL]


def check_conflicts(directory: Path) -> None:
    """Raise if a model written to `directory` would replace a file that no export wrote."""
    model_files = list_model_files(directory)
    for name in (MODULE, TYPES, MODEL):
        if (directory / name).exists() and directory / name not in model_files:
            raise FileExistsError(
                f"{directory / name} was not written by noxla, or was edited since. Move it, or export elsewhere."
            )
