"""Running a SavedModel in TensorFlow."""

from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

from edge_export.format import NamedArrays, Timer
from edge_export.timing import create_local_timer

RUNTIME_NAME = "TensorFlow"


class Runner:
    def __init__(self, directory: Path) -> None:
        try:
            self._signatures = tf.saved_model.load(str(directory)).signatures
        except (tf.errors.OpError, OSError, IndexError) as error:
            raise ValueError(f"{directory} is truncated or corrupt: TensorFlow cannot load it.") from error

    def run(self, name: str | None, inputs: NamedArrays) -> Mapping[str, tf.Tensor]:
        try:
            return self._signatures[name](**inputs)
        except tf.errors.OpError as error:
            raise RuntimeError(f"TensorFlow failed: {error.message}") from None


def create_timer(path: Path, thread_count: int) -> tuple[str, Timer]:
    return RUNTIME_NAME, create_local_timer(Runner(path).run)
