"""Releasing the runtimes that an exception keeps alive."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def clear_frames_on_error() -> Iterator[None]:
    """Clear the local variables of the frames that an exception has unwound.

    A traceback that refers to a runtime keeps its model file mapped, and Windows cannot replace or delete that file.
    """
    outer_error = sys.exception()
    try:
        yield
    except BaseException as raised:
        error: BaseException | None = raised
        while error is not None and error is not outer_error:
            traceback.clear_frames(error.__traceback__)
            error = error.__context__
        raise
