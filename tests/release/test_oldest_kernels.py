"""The ends of the ranges of exp, sqrt and rsqrt, where the kernels of LiteRT 1.4 differ from JAX."""

import subprocess
from pathlib import Path

import jax
import numpy as np
from jax import lax

import edge_export
from support import assert_close, get_op_types, get_port_names
from support.environments import get_environment_path

EDGE_VALUES = np.float32([np.nan, np.inf, -np.inf, 0, -1, 2, 3e38])


def apply_kernels(x):
    return lax.exp(x), lax.exp(-abs(x)), lax.sqrt(x), lax.rsqrt(x), lax.sqrt(x * x), lax.rsqrt(x * x + 1)


def test_exp_and_roots_of_nan_and_infinity(tmp_path):
    def fn(*arrays):
        return [*map(apply_kernels, arrays), jax.nn.sigmoid(arrays[0]), lax.sign(arrays[0])]

    # Arrays of one element take another path through Minimum and Maximum.
    args = (np.tile(EDGE_VALUES, 5), EDGE_VALUES[:1], EDGE_VALUES[1:2], EDGE_VALUES[4:5])
    model, inputs = tmp_path / "model.tflite", tmp_path / "inputs.npz"
    edge_export.to_tflite(fn, args, model, verify=False, **get_port_names(fn, args))
    np.savez(inputs, *args)
    script = Path(__file__).with_name("litert_process.py")
    subprocess.run([get_environment_path("oldest") / "bin/python", script, model, inputs, tmp_path], check=True)
    expected_outputs = jax.tree.leaves(jax.jit(fn)(*args))
    for actual, expected in zip(np.load(tmp_path / "on.npz").values(), expected_outputs, strict=True):
        assert_close(actual, expected, atol=0)


def test_bounded_operands_need_no_guard():
    assert get_op_types(lambda x: lax.rsqrt(lax.tanh(x) ** 2 + 2), EDGE_VALUES) == ["Tanh", "Square", "AddV2", "Rsqrt"]
    assert get_op_types(jax.nn.softmax, EDGE_VALUES[None]) == ["Softmax"]
