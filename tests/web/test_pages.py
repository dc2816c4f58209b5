"""`noxla serve`, and the example page."""

import shutil
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import jax
import pytest

import edge_export
from benchmarks import zoo
from edge_export.serve import Server
from support import sample_normal
from web.browser import find_node_modules, run_server

MARKUP = "<img src=x onerror=document.title='run'>"
EXAMPLE = Path(__file__).parents[2] / "examples" / "digits"
STROKES = {
    1: [(140, 50), (140, 230)],
    7: [(70, 60), (210, 60), (120, 230)],
    0: [(140, 50), (90, 80), (75, 140), (90, 200), (140, 230), (190, 200), (205, 140), (190, 80), (140, 50)],
}


def read_results_table(browser, path):
    with run_server(Server(path, 0)) as server:
        browser.open(server.url)
        browser.call("waitFor", "body[data-state=done]")
        rows = browser.evaluate("[...document.querySelectorAll('tbody tr')].map((row) => row.innerText)")
    return {row.split("\t")[0]: row for row in rows}


@pytest.mark.parametrize(("exporter", "backends"), [("to_tfjs", "wasm webgl webgpu cpu"), ("to_tflite", "wasm webgpu")])
def test_each_backend_shows_latency_and_agreement_and_names_are_escaped(browser, tmp_path, exporter, backends):
    def fn(x):
        return jax.nn.softmax(x @ sample_normal(8, 4))

    getattr(edge_export, exporter)(fn, (sample_normal(2, 8),), tmp_path / "m", input_names=[MARKUP])
    rows = read_results_table(browser, tmp_path / "m")

    assert all(" ms" in rows[name] and "✓" in rows[name] for name in backends.split()), rows
    assert "float32[2, 8]" in rows[MARKUP]
    assert browser.evaluate("document.images.length") == 0


@pytest.mark.parametrize("name", ["policy", "lstm", "detector_head"])
def test_tflite_files_run_correctly_in_litert_js(browser, tmp_path, name):
    edge_export.to_tflite(*zoo.CASES[name](), tmp_path / "m.tflite")
    assert "✓" in read_results_table(browser, tmp_path / "m.tflite")["wasm"]


def test_the_server_is_local_and_serves_only_the_model(tmp_path):
    edge_export.to_tfjs(jax.nn.relu, (sample_normal(2),), tmp_path / "m")
    (tmp_path / "m" / "notes.txt").write_text("private")

    with run_server(Server(tmp_path / "m", 0)) as server:

        def get_status(path, **headers):
            connection = HTTPConnection(*server.server_address)
            connection.request("GET", path, headers=headers)
            return connection.getresponse().status

        assert server.server_address[0] == "127.0.0.1"
        assert get_status("/model/model.json") == 200
        assert {get_status(path) for path in ("/model/notes.txt", "/model/../m/notes.txt", "/model/model.mjs")} == {404}
        assert get_status("/model/model.json", Host="other.example") == 403


def test_the_example_page_classifies_a_drawn_digit(browser, tmp_path):
    page = shutil.copytree(EXAMPLE, tmp_path / "digits", ignore=shutil.ignore_patterns("node_modules", "model"))
    (page / "node_modules").symlink_to(find_node_modules())
    subprocess.run([sys.executable, page / "train.py"], check=True)
    browser.open(browser.get_url(page / "index.html"))
    browser.call("waitFor", "body[data-state=ready]")
    corner = browser.evaluate("document.querySelector('canvas').getBoundingClientRect().toJSON()")

    for digit, stroke in STROKES.items():
        browser.call("click", "button")
        browser.call("drag", [(corner["x"] + x, corner["y"] + y) for x, y in stroke])
        browser.call("waitForTimeout", 500)
        assert browser.evaluate("document.querySelector('output').value") == str(digit)
