"""Finding the npm packages that the user has installed."""

import os
from collections.abc import Sequence
from pathlib import Path

TFJS = ("@tensorflow/tfjs", "@tensorflow/tfjs-backend-wasm")


def find_modules(packages: Sequence[str], model: Path) -> Path | None:
    """Return the first directory with all `packages`: on NODE_PATH, or a node_modules above the cwd or `model`."""
    node_path = [Path(entry) for entry in os.environ.get("NODE_PATH", "").split(os.pathsep) if entry]
    # The model's directory is not searched, so that a downloaded model cannot supply the code that runs it.
    ancestors = (Path.cwd(), *Path.cwd().parents, *model.resolve().parents)
    for directory in (*node_path, *(ancestor / "node_modules" for ancestor in ancestors)):
        if all((directory / package / "package.json").is_file() for package in packages):
            return directory.resolve()
    return None


def require_modules(packages: Sequence[str], model: Path) -> Path:
    if (directory := find_modules(packages, model)) is None:
        raise FileNotFoundError(
            f"Some npm packages are missing. Run `npm install {' '.join(packages)}` in this directory, "
            "or set NODE_PATH to a node_modules directory that has them."
        )
    return directory
