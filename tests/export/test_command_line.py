"""The `noxla` command."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from edge_export.cli import app
from edge_export.cli.specs import DTYPES, parse_input_option

MODEL = """
import jax, jax.numpy as jnp, numpy as np
print("loading")
WEIGHTS = np.random.default_rng(0).standard_normal((64, 64)).astype(np.float32)

def predict(x):
    return jnp.tanh(x @ WEIGHTS)

def pair(x, ids, key):
    return x[ids] + jax.random.uniform(key)

def logged(x):
    y = jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x)
    return jax.pure_callback(np.cos, jax.ShapeDtypeStruct(x.shape, x.dtype), y)
"""


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*args, code=0):
        result = CliRunner().invoke(app, args, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in args else result.stderr if code == 2 else result.output

    return run


@pytest.mark.parametrize(
    ("output", "format"), [(["m.tflite"], "TFLite"), (["web"], "TF.js"), (["s", "--format=saved_model"], "SavedModel")]
)
def test_export_inspect_and_bench(run_cli, output, format):
    exported = run_cli("export", "model.py:predict", "-i", "rows=float32[b,64]", "--json", "-o", *output)
    inspected = run_cli("inspect", output[0], "--json")
    np.save("rows.npy", np.ones((7, 64)))
    [timing] = run_cli("bench", output[0], "--seconds", "0", "--input", "rows.npy", "--json")

    assert exported["functions"][0]["verification"]["error"] < 1e-5
    assert (inspected["format"], inspected["ops"], inspected["bytes"]) == (format, exported["ops"], exported["bytes"])
    assert "in   rows: float32[" in run_cli("inspect", output[0])
    assert timing["input_shapes"] == {"rows": [7, 64]} and timing["runs"] == 3 and timing["median_ms"] > 0


def test_examples_from_files_keys_constraints_and_quantization(run_cli):
    np.save("ids.npy", np.array([1, 0]))
    inputs = ["-i", "f32[n, 3]", "-i", "ids.npy", "-i", "key", "--constraint", "n >= 2"]
    assert "ids: int32[2]" in run_cli("export", "model.py:pair", *inputs, "-o", "m.tflite", "--output-name", "y")
    assert "TFLite, float16" in run_cli(
        "export", "model:predict", "-i", "f32[1,64]", "-o", "m.tflite", "--quantize=FP16"
    )


def test_check_lists_every_problem_and_writes_nothing(run_cli, tmp_path):
    problems = run_cli("check", "model.py:logged", "-i", "f32[3]", "--json", code=1)

    assert [problem["line"].split()[0] for problem in problems["tfjs"]] == [
        f"{tmp_path}/model.py:{n}" for n in (13, 14)
    ]
    assert "runs Python code" in problems["tflite"][0]["reason"]
    assert "tflite: everything converts" in run_cli("check", "model.py:predict", "-i", "f32[b,64]")
    assert len(run_cli("export", "model.py:logged", "-i", "f32[3]", "-o", "web", "--json", code=1)["problems"]) == 2
    assert not (tmp_path / "web").exists()


@pytest.mark.parametrize(
    ("function", "spec", "options", "message"),
    [
        ("model.py", "f32[1,64]", [], "as in model.py:predict"),
        ("absent.py:predict", "f32[1,64]", [], "absent.py does not exist"),
        ("model.py:Predict", "f32[1,64]", [], "It defines predict, pair, logged"),
        ("model.py:WEIGHTS", "f32[1,64]", [], "must be a function"),
        ("model.py:pair", "f32[1,64]", [], "missing a required argument: 'ids'"),
        ("model.py:predict", "flot[1,64]", [], "unknown type 'flot'"),
        ("model.py:predict", "f32[1,64", [], "unmatched brackets"),
        ("model.py:predict", "f32[1.5,64]", [], "no number, name or expression"),
        ("model.py:predict", "f32[1,63]", [], 'model.py", line 7, in predict'),
        ("model.py:predict", "f32[1,64]", ["--quantize", "int3"], "'float16', 'int8'"),
        ("model.py:predict", "f32[1,64]", ["--format", "tfjs"], "writes a directory"),
        ("model.py:predict", "f32[b,64]", ["--constraint", "b >= ("], "syntax error"),
        ("model.py:predict", "f32[b,64]", ["--constraint", "b >= 'a"], "cannot read"),
    ],
)
def test_a_usage_error_prints_a_message_without_internal_frames(run_cli, function, spec, options, message):
    printed = run_cli("export", function, "--input", spec, "-o", "m.tflite", *options, code=2)
    assert message in printed and "edge_export/" not in printed and "site-packages" not in printed


@pytest.mark.parametrize("command", ["inspect", "bench", "serve"])
def test_a_truncated_or_foreign_file_gets_a_clear_message(run_cli, command):
    for output in ("m.tflite", "web", "cut"):
        run_cli("export", "model.py:predict", "-i", "f32[1,64]", "-o", output, "--no-verify")
    contents = Path("m.tflite").read_bytes()
    for length in (0, 6, 40, 400, len(contents) // 2):
        Path("cut.tflite").write_bytes(contents[:length])
        assert "cut.tflite is" in run_cli(command, "cut.tflite", code=2)
    next(Path("web").glob("*.bin")).write_bytes(b"1234")
    Path("cut/model.json").write_text('{"format": "graph')

    assert "truncated or corrupt" in run_cli(command, "web", code=2)
    assert "truncated or is not JSON" in run_cli(command, "cut/model.json", code=2)
    assert "not a .tflite file" in run_cli(command, "model.py", code=2)
    assert "is not a model" in run_cli(command, ".", code=2)
    assert "does not exist" in run_cli(command, "absent", code=2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("float32[b,224,224,3]", (None, "float32", "b, 224, 224, 3")),
        (" FLOAT32 [ B , 3 ] ", (None, "float32", "B, 3")),
        ("image = u8(None, 3,)", ("image", "uint8", "batch, 3")),
        ("x: jnp.bf16[1x8x3]", ("x", "bfloat16", "1, 8, 3")),
        ("int[-1, ?]", (None, "int32", "batch, size_0_1")),
        ("fp16[2*n, max(n, 4)]", (None, "float16", "2*n, max(n, 4)")),
        ("Bool", (None, "bool", "")),
    ],
)
def test_input_spec_syntax_variants(text, expected):
    spec = parse_input_option(text, 0)
    assert (spec.name, spec.dtype, spec.shape) == expected


@settings(max_examples=500, deadline=None, database=None, derandomize=True)
@given(st.lists(st.sampled_from(["f32", "int", "b", "3", *"[](),=:x ?-.\n"]) | st.text(max_size=2), max_size=9))
def test_any_input_spec_parses_or_is_quoted_in_the_error(pieces):
    text = "".join(pieces)
    try:
        assert parse_input_option(text, 0).dtype in DTYPES
    except ValueError as error:
        assert repr(text) in str(error)


def test_the_installed_command_is_quiet_and_help_imports_no_framework(run_cli):
    script = "import sys, atexit; atexit.register(lambda: print('jax' in sys.modules)); import edge_export.cli as c"
    help_process = subprocess.run(
        [sys.executable, "-c", f"{script}; c.main()", "--help"], capture_output=True, text=True
    )
    command = [Path(sys.executable).with_name("noxla"), "export", "model.py:predict", "-i", "f32[1,64]", "--json"]
    exported = subprocess.run([*command, "-o", "s", "--format", "saved_model"], capture_output=True, text=True)

    assert "Exit codes" in help_process.stdout and help_process.stdout.endswith("False\n")
    assert (exported.stderr, json.loads(exported.stdout)["format"]) == ("loading\n", "SavedModel")
