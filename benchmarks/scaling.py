"""How export time and run time scale when the problem size grows tenfold."""

import tempfile
import time
from pathlib import Path

import jax.numpy as jnp
from jax import lax

from benchmarks import runtimes
from benchmarks.converters import export_model
from benchmarks.timing import measure_interleaved, print_header, print_row
from benchmarks.zoo import sample_integers, sample_normal


def create_equation_chain(count):
    def fn(x):
        for step in range(count // 4):
            x = lax.add(lax.tanh(lax.mul(x, 1 + step / count)), lax.abs(x) if step % 2 else lax.neg(x))
        return x

    return fn, (sample_normal(8),)


def create_scan(steps):
    return lambda xs: lax.scan(lambda c, x: (jnp.tanh(c + x),) * 2, xs[0], xs)[1], (sample_normal(steps, 256),)


def create_scatter(count):
    return lambda x, i, y: (x.at[i].add(y), x.at[i].set(y)), (
        sample_normal(count, 4),
        sample_integers(count, count),
        sample_normal(count, 4),
    )


WORKLOADS = {
    "equations": (create_equation_chain, 5_000),
    "scan steps": (create_scan, 400),
    "sort": (lambda count: (jnp.sort, (sample_normal(count),)), 100_000),
    "scatter": (create_scatter, 20_000),
    "FFT": (lambda count: (jnp.fft.rfft, (sample_normal(count),)), 50_000),
}


def benchmark_scaling():
    from edge_export.tfjs import runner

    print_header(
        "Growth", "workload", "size", "TFLite export (s)", "LiteRT (ms)", "TF.js export (s)", "wasm in Node (ms)"
    )
    for name, (create_workload, base_size) in WORKLOADS.items():
        for size in (base_size, 10 * base_size):
            fn, args = create_workload(size)
            feed, cells = {f"in{i}": x for i, x in enumerate(args)}, []
            with tempfile.TemporaryDirectory() as directory:
                for path in (Path(directory, "noxla.tflite"), Path(directory, "noxla.tfjs")):
                    start = time.perf_counter()
                    export_model(path.name, fn, args, path)
                    cells.append(time.perf_counter() - start)
                    if path.is_dir():
                        cells.append(1e3 * min(runner.time_model(path, feed, 3)))
                    else:
                        cells += measure_interleaved({name: runtimes.load_in_litert(path, args)[1]}).values()
            print_row(name, f"{size:,}", *cells)
