"""The exporters' results, called like the function."""

import subprocess
import sys
from collections import namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import edge_export
import noxla
from edge_export.tfjs import runner
from support import as_array, assert_close, sample_normal

EXPORTERS = ["to_tflite", "to_tfjs", "to_saved_model"]
W = sample_normal(64, 64) / 8
Pair = namedtuple("Pair", "left right")


def dense(x):
    return jnp.tanh(x @ W)


def assert_same_tree(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for actual_leaf, expected_leaf in zip(jax.tree.leaves(actual), jax.tree.leaves(expected)):
        assert actual_leaf.dtype == expected_leaf.dtype
        assert_close(as_array(actual_leaf), expected_leaf)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_output_pytrees_and_dtypes_match_jax(exporter, tmp_path):
    def mix_dtypes(batch, key, scale):
        bits = batch["bits"] + np.uint32(2**31)
        halves = batch["pixels"].astype(jnp.bfloat16), (batch["wave"].real * scale).astype(jnp.float16)
        parts = {"bits": bits, "wave": batch["wave"] * 1j, "dark": batch["pixels"] < 9, "nothing": None}
        return parts, Pair(*halves), batch["pixels"] + 200, jax.random.fold_in(key, 1), batch["wave"].sum()

    def create_batch(size):
        wave = (sample_normal(size, 2) + 1j * sample_normal(size, 2, seed=1)).astype(np.complex64)
        return {"bits": np.arange(size, dtype=np.uint32), "pixels": np.arange(size, dtype=np.uint8) * 50, "wave": wave}

    args = create_batch(2), jax.random.key(0), 2.0
    model = getattr(edge_export, exporter)(mix_dtypes, args, tmp_path / "m", polymorphic_shapes=["b, ...", None, None])

    assert_same_tree(
        model(create_batch(5), scale=3, key=jax.random.key(1)), mix_dtypes(create_batch(5), jax.random.key(1), 3.0)
    )
    [function] = model.report.functions
    assert [x.name for x in function.inputs] == ["batch_bits", "batch_pixels", "batch_wave", "key", "scale"]
    assert function.verification.sizes == [{"b": 2}, {"b": 3}]
    assert "batch_wave: complex64[b, 2]" in str(model)
    assert model.report.bytes > 0


def test_invalid_arguments_are_rejected_by_name(tmp_path):
    args = sample_normal(2, 3), np.zeros(2, np.uint8)
    model = edge_export.to_tflite(lambda x, n: x.sum(1) + n, args, tmp_path / "m", polymorphic_shapes="b, ...")

    assert_close(model([[1, 2, 3]], [4]), np.float32([10]))
    with pytest.raises(ValueError, match=r"x must have shape \[b, 3\], and has \[2, 4\]"):
        model(sample_normal(2, 4), args[1])
    with pytest.raises(ValueError, match="must equal 'b'"):
        model(sample_normal(3, 3), args[1])
    with pytest.raises(TypeError, match="n must be an array of uint8"):
        model(args[0], sample_normal(2))
    with pytest.raises(ValueError, match="do not fit in uint8"):
        model(args[0], [1, 300])
    with pytest.raises(TypeError, match="structure of the example"):
        model(args[0])


def test_a_stale_model_object_does_not_run_a_later_export(tmp_path):
    first = edge_export.to_tflite(jnp.sin, (sample_normal(2),), tmp_path / "m", verify=False)
    edge_export.to_tflite(jnp.cos, (sample_normal(2),), tmp_path / "m", verify=False)
    with pytest.raises(RuntimeError, match="was replaced"):
        first(sample_normal(2))


def test_report_has_ops_partitions_and_gpu_fallback_locations(tmp_path):
    def with_cpu_fallback(x):
        return jnp.cumsum(dense(x), 1) @ W, jax.lax.bitwise_xor(x.astype(np.int32), 1)

    report = edge_export.to_tflite(with_cpu_fallback, (sample_normal(2, 64),), tmp_path / "m").report
    simple = edge_export.to_tflite(dense, (sample_normal(2, 64),), tmp_path / "simple").report

    assert report.bytes == (tmp_path / "m").stat().st_size
    line = f"{__file__}:{with_cpu_fallback.__code__.co_firstlineno + 1} "
    assert any(fallback.line.startswith(line) and "BITWISE_XOR" in fallback.ops for fallback in report.gpu_fallbacks)
    assert (simple.ops, simple.xnnpack_partitions, simple.gpu_fallbacks) == ({"FULLY_CONNECTED": 1, "TANH": 1}, 1, [])
    assert 0 <= simple.functions[0].verification.error < 1e-5


@pytest.mark.parametrize("exporter", ["to_tflite", "to_saved_model"])
def test_several_functions_share_their_weights(exporter, tmp_path):
    shared_weights = sample_normal(256, 256) / 16

    def predict(head, x):
        return jnp.tanh(x @ shared_weights) @ head

    def train(head, x, y):
        loss, gradient = jax.value_and_grad(lambda head: jnp.mean((predict(head, x) - y) ** 2))(head)
        return head - 0.1 * gradient, loss

    head, x, y = sample_normal(256, 2), sample_normal(4, 256), sample_normal(4, 2)
    model = getattr(edge_export, exporter)(
        {"predict": predict, "train": train},
        {"predict": (head, x), "train": (head, x, y)},
        tmp_path / "m",
        polymorphic_shapes={"predict": [None, "b, _"]},
        output_names={"train": ["head", "loss"]},
    )

    assert_same_tree(model["predict"](head, x[:3]), predict(head, x[:3]))
    assert_same_tree(model["train"](head, x, y), train(head, x, y))
    assert shared_weights.nbytes < model.report.bytes < 1.3 * shared_weights.nbytes
    with pytest.raises(TypeError, match=r"model\['predict'\]"):
        model(head, x)


@pytest.mark.parametrize(
    ("exporter", "args", "options", "message"),
    [
        ("to_tflite", (W,), {}, "args must be a dict"),
        ("to_tflite", {"f": (W,)}, {"input_names": {"g": ["x"]}}, "'g', which is none of the functions"),
        ("to_tfjs", {"f": (W,)}, {}, "holds one function"),
    ],
)
def test_invalid_multi_function_arguments_are_rejected(exporter, args, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        getattr(edge_export, exporter)({"f": dense}, args, tmp_path / "m", **options)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_unusual_names_work_or_are_rejected_by_name(exporter, tmp_path):
    export = getattr(edge_export, exporter)
    unusual_names = ["my input", "a/b:0", "\"quoted'", "画像", "class", "__proto__", "X", "x"]
    args = tuple(sample_normal(2, seed=seed) for seed in range(len(unusual_names)))

    def negate_all(*xs):
        return [-x for x in xs]

    inputs = unusual_names
    if exporter == "to_saved_model":
        with pytest.raises(ValueError, match="'my input'"):
            export(negate_all, args, tmp_path / "m", input_names=unusual_names)
        with pytest.raises(ValueError, match="'a_b' 2 times"):
            export(negate_all, args[:2], tmp_path / "m", input_names=["a/b", "a.b"])
        with pytest.raises(ValueError, match="'x' 2 times"):
            export(negate_all, args[:2], tmp_path / "m", input_names=["X", "x"])
        inputs = ["a/b", "a.c", "a-d", "a_e", "a", "Class", "X", "y"]
    assert_same_tree(
        export(negate_all, args, tmp_path / "m", input_names=inputs, output_names=unusual_names)(*args),
        negate_all(*args),
    )
    with pytest.raises(ValueError, match="'self'"):
        export(negate_all, args[:1], tmp_path / "m", input_names=["self"])
    with pytest.raises(ValueError, match="'x' 2 times"):
        export(negate_all, args[:2], tmp_path / "m", input_names=["x", "x"])


def test_a_file_runs_by_its_signature_in_the_stock_interpreter(tmp_path):
    model = edge_export.to_tflite(dense, (W,), tmp_path / "a" / "m.tflite", input_names=["image"], output_names=["y"])
    assert_close(Interpreter(str(model.path)).get_signature_runner()(image=W)["y"], dense(W))


def test_without_node_the_same_graph_runs_in_tensorflow(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not runner.is_available(tmp_path)
    model = edge_export.to_tfjs(dense, (W,), tmp_path / "web", quantize="int8")

    assert "verified in TensorFlow" in str(model)
    assert 1e-4 < model.report.functions[0].verification.error < 2e-2
    assert_close(model(W), dense(W), rtol=5e-2)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_rejected_function_writes_no_file(exporter, tmp_path):
    def callback(x):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    with pytest.raises(noxla.UnsupportedError, match="pure_callback"):
        getattr(edge_export, exporter)(callback, (W,), tmp_path / "new" / "m")
    assert not list(tmp_path.iterdir())


def test_exporting_loads_no_tensorflow(tmp_path):
    script = """if True:
        import sys, edge_export
        edge_export.to_tflite(lambda x: x + 1, (1.0,), "m.tflite").report
        edge_export.to_tfjs(lambda x: x + 1, (1.0,), "web").report
        assert "tensorflow" not in sys.modules
    """
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True).stdout == b""
