import gc
import os
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("NODE_PATH", str(Path(__file__).parents[1] / "node_modules"))
# Each garbage collection traverses all of JAX and TensorFlow, which would take a third of the time.
gc.set_threshold(100_000, 20, 20)


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run the exhaustive tests too")


def pytest_configure(config):
    config.addinivalue_line("markers", "exhaustive: a slow test, run only with --exhaustive")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--exhaustive"):
        items[:] = [item for item in items if "exhaustive" not in item.keywords]


@pytest.fixture
def x64():
    import jax

    with jax.enable_x64(True):
        yield
