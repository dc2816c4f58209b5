"""Interleaved timing, and Markdown tables."""

import statistics
import time

ROUND_COUNT, SECONDS_PER_ROUND = 7, 0.15


def create_timer(run):
    """Return a function that calls `run` `count` times and returns the mean seconds per call."""

    def measure_seconds(count):
        start = time.perf_counter()
        for _ in range(count):
            run()
        return (time.perf_counter() - start) / count

    return measure_seconds


def measure_interleaved(timers):
    """Return each timer's median milliseconds. The timers are interleaved, so that system load affects all alike."""
    counts = {name: max(1, int(SECONDS_PER_ROUND / max(timer(2), 1e-5))) for name, timer in timers.items()}
    rounds = [{name: timer(counts[name]) for name, timer in timers.items()} for _ in range(ROUND_COUNT)]
    return {name: 1e3 * statistics.median(times[name] for times in rounds) for name in timers}


def print_row(*cells):
    """Print a row of a Markdown table."""
    texts = ("-" if x is None else f"{float(f'{x:.3g}'):g}" if isinstance(x, float) else str(x) for x in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(title, *columns):
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))
