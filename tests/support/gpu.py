"""Calls on LiteRT's GPU accelerator run in a child process, so that an abort fails one test and not the test run."""

import functools
import multiprocessing
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

SWIFTSHADER_MANIFEST = "vk_swiftshader_icd.json"


def find_swiftshader():
    """Return the manifest of the software Vulkan driver that Chromium ships."""
    executable = Path(shutil.which(os.environ.get("CHROMIUM", "chromium")) or "chromium").resolve()
    candidates = [directory / SWIFTSHADER_MANIFEST for directory in (executable.parent, Path("/usr/lib/chromium"))]
    manifest = next(filter(Path.exists, candidates), None)
    assert manifest, f"Install Chromium, or set VK_DRIVER_FILES to the path of {SWIFTSHADER_MANIFEST}."
    return manifest


@functools.cache
def _start_executor():
    environment = {
        "VK_DRIVER_FILES": os.environ.get("VK_DRIVER_FILES") or str(find_swiftshader()),
        "XDG_RUNTIME_DIR": os.environ.get("XDG_RUNTIME_DIR") or tempfile.gettempdir(),
    }
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _update_environment, (environment,))


def _update_environment(variables):
    os.environ.update(variables)


def call_in_gpu_process(function, *args):
    """Return `function(*args)`, computed in a process that has a Vulkan driver. The process restarts after a crash."""
    try:
        return _start_executor().submit(function, *args).result()
    except BrokenProcessPool:
        _start_executor.cache_clear()
        raise AssertionError("The GPU process crashed. Its log is in the captured stderr.") from None
