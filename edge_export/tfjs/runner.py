"""Running a TF.js model on the wasm backend of TF.js, in one long-lived Node process."""

import atexit
import json
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edge_export.format import NamedArrays, Timer
from edge_export.tfjs import npm

RUNTIME_NAME = "TF.js (wasm)"
_lock = threading.Lock()
# One process for each node_modules directory in use.
_processes: dict[Path, subprocess.Popen[str]] = {}


def is_available(directory: Path) -> bool:
    """Return whether Node is installed, and the TF.js packages are found for a model in `directory`."""
    return bool(shutil.which("node") and npm.find_modules(npm.TFJS, directory))


def run_model(directory: Path, inputs: NamedArrays) -> dict[str, np.ndarray]:
    """Run a model on arrays of its declared dtypes."""
    return _call_model(directory, inputs, 0)[0]


def time_model(directory: Path, inputs: NamedArrays, run_count: int) -> list[float]:
    """Return the duration in seconds of each of `run_count` warm calls, measured inside Node."""
    return _call_model(directory, inputs, run_count)[1]


def create_timer(path: Path, thread_count: int) -> tuple[str, Timer]:
    return RUNTIME_NAME, lambda _, inputs, run_count: time_model(path, inputs, run_count)


def _call_model(directory: Path, inputs: NamedArrays, run_count: int) -> tuple[dict[str, np.ndarray], list[float]]:
    modules = npm.require_modules(npm.TFJS, directory)
    if not shutil.which("node"):
        raise FileNotFoundError("Running a TF.js model needs Node.js, and `node` is not on the PATH.")
    with tempfile.TemporaryDirectory(prefix="noxla-") as scratch:
        for index, x in enumerate(inputs.values()):
            x.tofile(Path(scratch, f"in{index}"))
        declared = [{"name": name, "dtype": x.dtype.name, "shape": x.shape} for name, x in inputs.items()]
        request = {"model": str(directory.resolve()), "scratch": scratch, "inputs": declared, "runCount": run_count}
        with _lock:
            reply = _send_request(modules, request)
        outputs = {
            y["name"]: np.fromfile(Path(scratch, f"out{index}"), y["dtype"]).reshape(y["shape"])
            for index, y in enumerate(reply["outputs"])
        }
    return outputs, reply["seconds"]


def _send_request(modules: Path, request: Mapping[str, object]) -> dict[str, Any]:
    if modules not in _processes or _processes[modules].poll() is not None:
        command = ["node", str(Path(__file__).with_name("runner.cjs")), str(modules)]
        _processes[modules] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
    node = _processes[modules]
    assert node.stdin and node.stdout
    try:
        print(json.dumps(request), file=node.stdin, flush=True)
        reply = json.loads(node.stdout.readline() or '{"error": "Node stopped"}')
        if "error" in reply:
            raise RuntimeError(f"TF.js failed: {reply['error']}")
    except BaseException:
        # A wasm trap corrupts the heap, and an interrupt leaves a reply that the next call would read.
        stop_processes()
        raise
    return reply


@atexit.register
def stop_processes() -> None:
    """Kill the Node processes. The next run starts a new one."""
    while _processes:
        _, node = _processes.popitem()
        node.kill()
        node.communicate()
