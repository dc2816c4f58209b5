"""The ES module beside model.json: from a script tag, from Node and from a bundler."""

import json
import subprocess

import jax
import numpy as np
import pytest

import edge_export
from support import assert_close, sample_normal
from web.browser import find_node_modules

X = sample_normal(3, 2)
CALL = f"model.run({{ batch: {{ x: {X.tolist()} }}, count: 2 }})"
PRINT = f"JSON.stringify([...(await {CALL}).scaled[0].data])"
IMPORTS = """
import * as tf from "@tensorflow/tfjs";
import { load } from "./model/model.mjs";
"""


def scale(batch, count):
    return {"scaled": (batch["x"] * count, batch["x"].argmax(1)), "count": count}


@pytest.fixture
def project(tmp_path):
    """A web project with a model in model/."""
    args = {"x": X}, np.uint8(2)
    shapes = {"polymorphic_shapes": ["b, 2", None], "polymorphic_constraints": ["b <= 8"]}
    edge_export.to_tfjs(scale, args, tmp_path / "model", **shapes)
    (tmp_path / "node_modules").symlink_to(find_node_modules())
    return tmp_path


def evaluate_with_model(browser, directory, body, options="{}"):
    load = f"(await import({json.dumps(browser.get_url(directory / 'model.mjs'))})).load({options})"
    return browser.evaluate_with_tfjs(f"(async () => {{ const model = await {load}; {body} }})()")


def test_the_loader_restores_the_output_structure_from_a_script_tag(browser, project):
    body = f"const y = await {CALL}; return [model.backend, [...y.scaled[1].data], y.scaled[0].shape, y.count.data[0]]"
    assert evaluate_with_model(browser, project / "model", body) == ["wasm", X.argmax(1).tolist(), [3, 2], 2]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("{ batch: { x: [[1, 2, 3]] }, count: 1 }", r"has the shape \[1, 3\], not \[b, 2\]"),
        ("{ batch: { x: new Float32Array(18) }, count: 1 }", "break the constraint b <= 8"),
        ("{ batch: { x: [1, 2] }, count: 300 }", "not a value of uint8"),
        ("{ count: 1 }", "batch.x.* is missing"),
    ],
)
def test_invalid_inputs_are_rejected_by_name(browser, project, inputs, message):
    with pytest.raises(RuntimeError, match=message):
        evaluate_with_model(browser, project / "model", f"await model.run({inputs})")


@pytest.mark.parametrize("has_loop", [False, True])
def test_a_thousand_calls_leak_no_tensor(browser, tmp_path, has_loop):
    def fn(x):
        return (jax.lax.while_loop(lambda x: x.sum() < 9, lambda x: x * 2, x) if has_loop else x + 1), x, np.ones(2)

    edge_export.to_tfjs(fn, (np.ones(2, np.float32),), tmp_path)
    body = """const before = tf.memory().numTensors;
        for (let i = 0; i < 1000; i++) await model.run({ x: [1, 2] });
        return tf.memory().numTensors - before"""
    assert evaluate_with_model(browser, tmp_path, body) == 0


def test_a_model_with_a_key_rejects_webgl_with_a_reason(browser, tmp_path):
    edge_export.to_tfjs(lambda key: jax.random.bits(key, (2,)), (key := jax.random.PRNGKey(2**31 + 5),), tmp_path)

    bits = evaluate_with_model(browser, tmp_path, f"return [...(await model.run({{ key: {key.tolist()} }})).data]")
    assert bits == jax.random.bits(key, (2,)).tolist()
    with pytest.raises(RuntimeError, match=r"not exact on webgl.*needs 32 bits"):
        evaluate_with_model(browser, tmp_path, "", "{ backend: 'webgl' }")


def test_node(project):
    wasm = 'import "@tensorflow/tfjs-backend-wasm";'
    (project / "main.mjs").write_text(f"{IMPORTS}{wasm} const model = await load({{ tf }}); console.log({PRINT});")
    printed = subprocess.check_output(["node", project / "main.mjs"], text=True)
    assert_close(np.float32(json.loads(printed.splitlines()[-1])), 2 * X.ravel())


def test_a_bundler(browser, project):
    (project / "index.html").write_text('<script type="module" src="main.js"></script>')
    (project / "main.js").write_text(
        f"{IMPORTS} load({{ tf, backend: 'cpu' }}).then(async (model) => (document.body.dataset.result = {PRINT}));"
    )
    build = [
        find_node_modules() / ".bin/vite",
        "build",
        "--base",
        "./",
        "--minify",
        "false",
        "--assetsInlineLimit",
        "0",
    ]
    subprocess.run(build, cwd=project, check=True)
    browser.open(browser.get_url(project / "dist/index.html"))
    browser.call("waitForSelector", "body[data-result]", {"state": "attached"})

    assert_close(np.float32(json.loads(browser.evaluate("document.body.dataset.result"))), 2 * X.ravel())


def test_typescript_declarations_match_the_structure(project):
    (project / "main.mts").write_text(
        f"""import {{ load }} from "./model/model.mjs";
        const model = await load();
        const best: Int32Array = (await {CALL}).scaled[1].data;
        await model.run({{ batch: {{ y: [1] }}, count: 2 }});"""
    )
    command = [
        find_node_modules() / ".bin/tsc",
        "--noEmit",
        "--strict",
        "--module",
        "nodenext",
        "--typeRoots",
        "no-types",
        "main.mts",
    ]
    errors = subprocess.run(command, cwd=project, capture_output=True, text=True).stdout.splitlines()
    assert [error.partition(",")[0] for error in errors] == ["main.mts(4"]
