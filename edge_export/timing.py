"""Timing a runtime that runs in this process."""

import time
from collections.abc import Callable

from edge_export.format import NamedArrays, Timer


def create_local_timer(run: Callable[[str | None, NamedArrays], object]) -> Timer:
    """Return a timer for `run`, which takes a signature's name and its inputs."""

    def time_runs(name: str | None, inputs: NamedArrays, run_count: int) -> list[float]:
        durations = []
        for _ in range(run_count):
            start = time.perf_counter()
            run(name, inputs)
            durations.append(time.perf_counter() - start)
        return durations

    return time_runs
