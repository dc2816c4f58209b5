"""Installing in a clean environment outside the checkout, as a user would."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from support.environments import ROOT, get_environment_path

UV = get_environment_path("uv") / "bin/uv"
MODEL = """
import jax, jax.numpy as jnp
def predict(x):
    total = jax.lax.scan(lambda c, row: (c + jnp.tanh(row), c), x[0], x)[1]
    return jax.nn.softmax(jnp.sort(total)) + jax.random.normal(jax.random.key(0), x.shape), jnp.fft.rfft(x)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    directory = tmp_path_factory.mktemp("source")
    for name in ("noxla", "rules", "edge_export"):
        shutil.copytree(ROOT / name, directory / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, directory)
    for command in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test"]):
        subprocess.run(["git", *command], cwd=directory, check=True, capture_output=True)
    return directory


@pytest.fixture(scope="module")
def wheel(source):
    subprocess.run([UV, "build", "--quiet", "--wheel"], cwd=source, check=True)
    return next(source.glob("dist/*.whl"))


def test_the_wheel_has_the_page_the_loader_and_the_type_markers(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    patterns = ("*.js", "*.mjs", "*.cjs", "*.mts", "*.html", "*.css")
    assets = {
        file.relative_to(ROOT).as_posix() for pattern in patterns for file in (ROOT / "edge_export").rglob(pattern)
    }
    assert len(assets) >= 7
    assert names >= assets | {f"{package}/py.typed" for package in ("noxla", "noxla_rules", "edge_export")}


@pytest.mark.parametrize("origin", ["git", "wheel"])
def test_the_package_installs_and_exports(origin, source, wheel, tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": ""}, text=True)

    run(UV, "venv", "--quiet", "--python", sys.executable, "env")
    run(UV, "pip", "install", "--quiet", "--python", "env", wheel if origin == "wheel" else f"git+{source.as_uri()}")
    (tmp_path / "model.py").write_text(MODEL)

    for output, runtime in (("model.tflite", "LiteRT and CompiledModel"), ("web", "TF.js (wasm)")):
        report = json.loads(
            run("env/bin/noxla", "export", "model.py:predict", "-i", "f32[b,6]", "-o", output, "--json")
        )
        assert report["functions"][0]["verification"]["runtime"] == runtime
        assert "float32[" in run("env/bin/noxla", "inspect", output)
