"""A model is written and verified in a hidden staging directory near its destination, and only then published."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from edge_export.io.file_locks import hold_lock

_PREFIX, _LOCK_SUFFIX = ".noxla-partial-", ".lock"


@contextmanager
def report_write_errors(destination: Path) -> Iterator[None]:
    """Report a full disk or a read-only directory under the path that the user gave."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, f"Cannot write {destination}: {error.strerror}") from error


@contextmanager
def create_staging_path(destination: Path) -> Iterator[Path]:
    """Yield an unused path on the file system of `destination`. Its parent directory is deleted on exit."""
    directories = [path for path in (destination, *destination.parents) if path.is_dir()]
    # An earlier export staged in an ancestor if the directories below that ancestor did not exist yet.
    for directory in directories:
        _remove_abandoned_directories(directory)
    staging_directory = directories[0] / f"{_PREFIX}{secrets.token_hex(8)}"
    with ExitStack() as stack:
        with report_write_errors(destination):
            # Locking before mkdir ensures that an unlocked staging directory is always an abandoned one.
            stack.enter_context(hold_lock(_get_lock_path(staging_directory)))
            stack.callback(shutil.rmtree, staging_directory, ignore_errors=True)
            staging_directory.mkdir(mode=0o700)
        yield staging_directory / "model"


def _get_lock_path(staging_directory: Path) -> Path:
    return staging_directory.with_name(staging_directory.name + _LOCK_SUFFIX)


def _remove_abandoned_directories(parent: Path) -> None:
    """Delete the staging directories and lock files that killed exports left in `parent`."""
    for name in {path.name.removesuffix(_LOCK_SUFFIX) for path in parent.glob(f"{_PREFIX}*")}:
        with suppress(OSError), hold_lock(_get_lock_path(parent / name), blocking=False):
            shutil.rmtree(parent / name)


def list_files_recursively(path: Path) -> list[Path]:
    """Return the files under `path`, or `path` itself if it is a file."""
    return list(filter(Path.is_file, (path, *path.rglob("*"))))


def sync_files(model_path: Path) -> None:
    """Flush a model to disk, so that a power failure cannot leave empty files under its published name."""
    for path in list_files_recursively(model_path):
        with open(path, "rb+") as file:
            os.fsync(file.fileno())
