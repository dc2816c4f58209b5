"""Weight quantization."""

import json
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import edge_export
import noxla
from support import assert_close, sample_integers, sample_normal
from support.environments import get_environment_path

QUANTIZER = get_environment_path("quantizer")
TABLE, DENSE, KERNEL = (
    sample_normal(500, 64),
    sample_normal(64, 256, seed=1) / 8,
    sample_normal(3, 3, 64, 64, seed=2) / 24,
)


def network(ids):
    x = jnp.asarray(TABLE)[ids].reshape(-1, 2, 4, 64)
    x = jax.nn.relu(lax.conv_general_dilated(x, KERNEL, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")))
    x, _ = lax.scan(lambda x, _: (jnp.tanh(x @ DENSE + 0.1)[..., :64], None), x, length=2)
    return x


@pytest.mark.parametrize("exporter", ["to_tflite", "to_tfjs"])
@pytest.mark.parametrize(("mode", "compression_ratio", "max_error"), [("float16", 1.9, 2e-3), ("int8", 3.4, 5e-2)])
def test_files_shrink_and_the_error_is_reported(exporter, mode, compression_ratio, max_error, tmp_path):
    export, ids = getattr(edge_export, exporter), sample_integers(0, 500, 2, 8)
    unquantized = export(network, (ids,), tmp_path / "full", polymorphic_shapes="b, 8", verify=False)
    quantized = export(network, (ids,), tmp_path / "small", polymorphic_shapes="b, 8", quantize=mode)
    difference = np.linalg.norm(quantized(ids) - network(ids)) / np.linalg.norm(network(ids))

    assert unquantized.report.bytes > compression_ratio * quantized.report.bytes
    assert 1e-5 < difference <= 1.01 * quantized.report.functions[0].verification.error < max_error


@pytest.mark.parametrize("exporter", ["to_tflite", "to_tfjs"])
def test_excessive_quantization_error_is_rejected(exporter, tmp_path):
    weights = sample_normal(64, 64)
    weights[0] = 1e4  # this row determines the scale, and its input is zero
    with pytest.raises(edge_export.VerificationError, match='without quantize="int8"'):
        getattr(edge_export, exporter)(
            lambda x: x @ weights, (DENSE.T * np.arange(64),), tmp_path / "m", quantize="int8"
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("exporter", ["to_tflite", "to_tfjs"])
def test_the_tables_of_exact_operations_are_not_quantized(exporter, tmp_path):
    def fn(x, key):
        return jnp.fft.rfft(x), jax.random.bits(key, (300,)), x.astype(np.int32) @ sample_integers(-999, 999, 128, 16)

    args = sample_normal(4, 128) * 100, jax.random.key(1)
    jax.tree.map(
        assert_close, getattr(edge_export, exporter)(fn, args, tmp_path / "m", quantize="int8")(*args), fn(*args)
    )


def test_tied_weights_and_several_functions_are_stored_once(tmp_path):
    table, gate, up = (sample_normal(512, 512, seed=seed) / 20 for seed in range(3))

    def step(ids):
        x = jnp.asarray(table)[ids] * sample_normal(512)
        return (jax.nn.silu(x @ gate) * (x @ up)) @ table.T

    functions, args = dict.fromkeys(("prefill", "decode"), step), {"prefill": np.int32([1, 2]), "decode": np.int32([1])}
    for mode, bytes_per_weight in ((None, 4), ("int8", 1)):
        model = edge_export.to_tflite(
            functions, args, tmp_path / "m", polymorphic_shapes={"prefill": "n"}, quantize=mode
        )
        assert model.report.bytes < 1.1 * bytes_per_weight * 3 * table.size


@pytest.mark.parametrize(
    ("exporter", "options", "message"),
    [
        ("to_tfjs", {"quantize": "int4"}, "one of 'float16', 'int8'"),
        ("to_tflite", {"quantize": "full_int8"}, "needs calibration"),
        ("to_tflite", {"calibration": [(DENSE,)]}, "used only with"),
    ],
)
def test_invalid_quantization_options_are_rejected(exporter, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        getattr(edge_export, exporter)(jnp.sin, (DENSE,), tmp_path / "m", **options)


@pytest.mark.parametrize(("mode", "compression_ratio", "max_error"), [("int4", 6.5, 0.25), ("full_int8", 3.4, 0.1)])
def test_the_modes_of_the_optional_quantizer(mode, compression_ratio, max_error, tmp_path):
    """Runs in a separate environment, because the extra pins an older LiteRT."""
    weights = sample_normal(256, 256) / 16
    np.save(tmp_path / "weights.npy", weights)
    np.save(tmp_path / "samples.npy", sample_normal(64, 256, seed=1))
    (tmp_path / "model.py").write_text(
        "import jax, numpy\npredict = lambda x: jax.nn.relu(x @ numpy.load('weights.npy'))"
    )
    command = [QUANTIZER / "bin/noxla", "export", "model.py:predict", "-i", "f32[b,256]", "-o", "m.tflite", "--json"]
    options = ["--quantize", mode, *["--calibration", "samples.npy"] * (mode == "full_int8")]
    report = json.loads(subprocess.run([*command, *options], cwd=tmp_path, capture_output=True).stdout)

    assert report.get("quantize") == mode, report
    assert report["exporter_version"] == noxla.__version__
    assert weights.nbytes > compression_ratio * report["bytes"]
    assert 1e-3 < report["functions"][0]["verification"]["error"] < max_error
