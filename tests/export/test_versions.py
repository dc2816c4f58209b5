"""The package version, the versions that models record, and reading the models of earlier versions."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import jax.numpy as jnp
import pytest
from typer.testing import CliRunner

import edge_export
import noxla
from edge_export.cli import app
from edge_export.format import FORMATS, locate_model
from edge_export.serve import Server
from edge_export.versions import FORMAT_VERSION, VERSION_METADATA, Versions, read_versions
from goldens.store import MODEL_PATHS, STORED_DIRECTORY
from support import sample_normal
from web.browser import find_node_modules, run_server

X = sample_normal(2, 64)
STORED_MODELS = sorted(path for name in MODEL_PATHS.values() for path in STORED_DIRECTORY.glob(f"*/{name}"))


def run_command(*args, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.stderr if exit_code else result.stdout


def export_model(format_name, path):
    return getattr(edge_export, f"to_{format_name}")(jnp.sin, (X,), path, verify=False)


def test_the_package_and_the_command_report_the_project_version():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert noxla.__version__ == project["version"]
    assert run_command("--version") == f"noxla {noxla.__version__}\n"


@pytest.mark.parametrize("format_name", FORMATS)
def test_a_model_records_both_versions(format_name, tmp_path):
    export_model(format_name, tmp_path / "m")
    report = export_model(format_name, tmp_path / "m").report  # This export replaces the first.
    inspected = json.loads(run_command("inspect", tmp_path / "m", "--json"))

    assert (report.format_version, report.exporter_version) == (1, noxla.__version__)
    assert (inspected["format_version"], inspected["exporter_version"]) == (1, noxla.__version__)
    assert f"format version 1, exported by noxla {noxla.__version__}" in run_command("inspect", tmp_path / "m")


@pytest.mark.parametrize("format_name", FORMATS)
def test_a_higher_format_version_is_rejected(format_name, tmp_path, monkeypatch):
    monkeypatch.setitem(VERSION_METADATA, "formatVersion", FORMAT_VERSION + 1)
    export_model(format_name, tmp_path / "m")
    for command in ("inspect", "bench", "serve")[: 3 if FORMATS[format_name].browser_runtime else 2]:
        message = run_command(command, tmp_path / "m", exit_code=2)
        assert f"has format version {FORMAT_VERSION + 1}" in message and f"up to {FORMAT_VERSION}" in message


def test_the_loader_rejects_a_higher_format_version(tmp_path, monkeypatch):
    monkeypatch.setitem(VERSION_METADATA, "formatVersion", FORMAT_VERSION + 1)
    export_model("tfjs", tmp_path / "model")
    (tmp_path / "node_modules").symlink_to(find_node_modules())
    (tmp_path / "main.mjs").write_text(
        'import * as tf from "@tensorflow/tfjs"; import { load } from "./model/model.mjs"; await load({ tf });'
    )
    stderr = subprocess.run(["node", tmp_path / "main.mjs"], capture_output=True, text=True).stderr
    assert f"version {FORMAT_VERSION + 1}, and this loader reads format versions up to {FORMAT_VERSION}." in stderr


@pytest.mark.parametrize("metadata", [None, {}, b"{}"])
def test_a_model_without_versions_is_version_1(metadata):
    assert read_versions(metadata, Path("m")) == Versions(1, None)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (b'{"formatV', "not a JSON object"),
        (b"[1]", "not a JSON object"),
        (b"\xff", "not a JSON object"),
        ({"formatVersion": "1"}, "formatVersion '1', which must be a positive integer"),
        ({"formatVersion": 0}, "formatVersion 0"),
        ({"exporterVersion": 2}, "exporterVersion 2, which must be a string"),
    ],
)
def test_corrupt_version_metadata_is_reported(metadata, message):
    with pytest.raises(ValueError, match=message):
        read_versions(metadata, Path("m"))


def test_inspect_imports_neither_jax_nor_tensorflow_for_a_browser_format():
    paths = [str(STORED_DIRECTORY / "layers" / MODEL_PATHS[name]) for name in ("tflite", "tfjs")]
    script = f"""if True:
        import sys
        from edge_export.cli import app
        for path in {paths!r}:
            app(["inspect", path], standalone_mode=False)
        assert not {{"jax", "tensorflow"}} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("path", STORED_MODELS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_golden_opens_in_inspect_bench_and_serve(path):
    report = json.loads(run_command("inspect", path, "--json"))
    [timing] = json.loads(run_command("bench", path, "--seconds", 0, "--json"))
    assert report["format_version"] == 1 and report["ops"]
    assert timing["median_ms"] > 0

    if not locate_model(path)[0].browser_runtime:
        assert "A browser runs only" in run_command("serve", path, exit_code=2)
        return
    with run_server(Server(path, 0)) as server:
        with build_opener(ProxyHandler({})).open(f"{server.url}description.json") as response:
            description = json.load(response)
        assert description["inputs"] == report["functions"][0]["inputs"]
        assert all(f"input/{index}" in server.routes for index in range(len(description["inputs"])))
