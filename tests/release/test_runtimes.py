"""The goldens and the zoo on the oldest LiteRT and on the newest, with XNNPACK on and off."""

import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import edge_export
from benchmarks import reports, zoo
from goldens import store
from support import assert_close, get_port_names
from support.environments import get_environment_path, get_executable_path

PYTHONS = [get_environment_path("oldest") / "bin/python", get_executable_path("python")]


def check_in_all_runtimes(model, inputs, expected_outputs, output_directory, rtol=None):
    for python in PYTHONS:
        subprocess.run(
            [python, Path(__file__).with_name("litert_process.py"), model, inputs, output_directory], check=True
        )
        for xnnpack in ("on", "off"):
            for actual, expected in zip(store.load_arrays(output_directory, xnnpack), expected_outputs, strict=True):
                try:
                    assert_close(actual, expected, rtol)
                except AssertionError as error:
                    error.add_note(f"{python}, XNNPACK {xnnpack}")
                    raise


@pytest.mark.parametrize(
    "directory",
    [file.parent for file in sorted(store.STORED_DIRECTORY.glob("*/*.tflite"))],
    ids=lambda directory: directory.name,
)
def test_a_golden_in_all_runtimes(directory, tmp_path):
    # The int8 kernels of each runtime round their inputs differently.
    rtol = 5e-2 if directory.name == "int8" else None
    expected_outputs = store.load_arrays(directory, "outputs.tflite")
    check_in_all_runtimes(directory / "model.tflite", directory / "inputs.npz", expected_outputs, tmp_path, rtol)


@pytest.mark.parametrize("name", zoo.CASES | reports.CASES)
def test_a_benchmark_model_in_all_runtimes(name, tmp_path):
    fn, args, *shapes = (zoo.CASES | reports.CASES)[name]()
    options = {"polymorphic_shapes": shapes[0] if shapes else None, "verify": False, **get_port_names(fn, args)}
    edge_export.to_tflite(fn, args, tmp_path / "m.tflite", **options)
    np.savez(tmp_path / "inputs.npz", *args)
    check_in_all_runtimes(tmp_path / "m.tflite", tmp_path / "inputs.npz", jax.tree.leaves(jax.jit(fn)(*args)), tmp_path)


def test_operator_versions_follow_types_and_options(tmp_path):
    def get_operator_versions(directory):
        model = schema.ModelT.InitFromPackedBuf((store.STORED_DIRECTORY / directory / "model.tflite").read_bytes())
        return {code.builtinCode: code.version for code in model.operatorCodes}

    builtin = schema.BuiltinOperator
    assert (
        get_operator_versions("int8")[builtin.FULLY_CONNECTED] == 12
        and get_operator_versions("float16")[builtin.DEQUANTIZE] == 3
    )
    assert (
        get_operator_versions("moves")[builtin.BROADCAST_TO] == 2
        and get_operator_versions("layers")[builtin.RESIZE_BILINEAR] == 3
    )
