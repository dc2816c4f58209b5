"""The exported models that the benchmarks time. Those of the baselines are cached between runs."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import jax

from benchmarks.converters import MODELS
from support.environments import ROOT, get_environment_path

OUTPUT_DIRECTORY = ROOT / "build" / "benchmarks"
BASELINES = ("native", "legacy")


def export_in_subprocess(model, converter):
    """Return the seconds and peak gigabytes, imports included, or None if `converter` cannot export `model`."""
    (OUTPUT_DIRECTORY / model).mkdir(parents=True, exist_ok=True)
    python = get_environment_path("tfjs") / "bin/python" if converter.startswith("legacy") else sys.executable
    command = [python, "-m", "benchmarks.converters", converter, model, OUTPUT_DIRECTORY / model / converter]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    return None if process.returncode else json.loads(process.stdout.splitlines()[-1])


@functools.cache
def get_exported_path(model, converter) -> Path | None:
    path, failure_marker = OUTPUT_DIRECTORY / model / converter, OUTPUT_DIRECTORY / model / f"{converter}.failed"
    if not converter.startswith(BASELINES):
        from benchmarks.converters import export_model

        export_model(converter, *load_case(model)[:2], path)
    elif not (path.exists() or failure_marker.exists()) and export_in_subprocess(model, converter) is None:
        failure_marker.touch()
    return path if path.exists() else None


@functools.lru_cache(maxsize=1)
def load_case(model):
    """Return the function, its arguments, and JAX's results."""
    fn, args = MODELS[model]()
    return fn, args, jax.tree.leaves(jax.jit(fn)(*args))
