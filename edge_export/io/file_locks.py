"""Cross-process locks that leave no file behind."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_POLL_INTERVAL_SECONDS = 0.01


@contextmanager
def hold_lock(path: Path, *, blocking: bool = True) -> Iterator[None]:
    """Lock `path` against other threads and processes. The lock is released if the process is killed.

    Raises:
        TimeoutError: if `blocking` is False and the lock is held.
    """
    with FileLock(path, blocking=blocking, poll_interval=_POLL_INTERVAL_SECONDS):
        try:
            yield
        finally:
            # On Windows, FileLock deletes the file on release. On POSIX, a waiter that locks an unlinked file retries.
            if os.name == "posix":
                with suppress(OSError):
                    path.unlink()
