"""The other Python environments that scripts/setup makes."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def get_environment_path(name):
    return ROOT / f".venv-{name}"


def get_executable_path(name):
    """Return the path of the executable `name` in the environment that runs the tests."""
    return Path(sys.executable).with_name(name)
