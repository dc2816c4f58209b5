"""What LiteRT's CompiledModel needs beyond the Interpreter: every shape resolved before the model runs."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ai_edge_litert.compiled_model import CompiledModel
from jax import lax

import edge_export
from edge_export.tflite.format import TFLite
from edge_export.tflite.model_builder import SubgraphBuilder
from noxla import UnsupportedError
from noxla.passes.legalize import dynamic_shapes
from noxla.passes.rule_sets import make_lowering_rules
from support import assert_matches_jax, sample_normal

MAX, MIN = jax.core.max_dim, jax.core.min_dim
SIZE_EXPRESSIONS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: 3 - 2 * a,
    lambda a, b: (a - 4) * (b - 3),
    lambda a, b: (a - 6) // 4,
    lambda a, b: (a - 2 * b) // b,
    lambda a, b: (a - 6) // -4,
    lambda a, b: (a - 6) % 4,
    lambda a, b: (5 - a) % b,
    lambda a, b: MAX(a - 3, b - 5),
    lambda a, b: MIN(a - 3, 2 - b),
    lambda a, b: a * 100_000_000 // 7,
]


@pytest.mark.parametrize("in_loop", [False, True])
def test_size_expressions_are_evaluated_as_python_does(in_loop):
    def evaluate(x):
        return jnp.array([expression(*x.shape) for expression in SIZE_EXPRESSIONS])

    def evaluate_in_loop(x):
        return lax.while_loop(lambda total: total[0] == 0, lambda total: total + evaluate(x), jnp.zeros(12, int))

    others = [(sample_normal(a, b),) for a, b in itertools.product((1, 2, 6, 7, 13), (1, 3, 8))]
    assert_matches_jax(
        evaluate_in_loop if in_loop else evaluate, sample_normal(4, 5), shapes=["a, b"], also=others, targets="tflite"
    )


def test_scalar_and_constant_outputs():
    assert_matches_jax(
        lambda x: (x.sum(), x[0].argmax(), jnp.float32(2), x[:0], x), sample_normal(2, 8), targets="tflite"
    )


def test_outputs_that_depend_only_on_shapes_follow_a_resize(tmp_path):
    """An app may bind its buffers without asking for the output shapes first."""
    model = edge_export.to_tflite(
        lambda x: jnp.arange(x.shape[0]), sample_normal(3), tmp_path / "m", polymorphic_shapes="n"
    )
    compiled = CompiledModel.from_file(str(model.path))
    for size in (3, 7, 2):
        compiled.resize_input_tensor(0, [size])
        inputs, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
        compiled.run_by_index(0, inputs, outputs)
        np.testing.assert_array_equal(outputs[0].read(size, np.int32), np.arange(size))


def test_verification_runs_compiled_model_and_prints_nothing(tmp_path, capfd):
    model = edge_export.to_tflite(jnp.sum, sample_normal(3), tmp_path / "m")
    assert "verified in LiteRT and CompiledModel" in str(model)
    assert "accelerator" not in capfd.readouterr().err.lower()


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint8, np.int16])
def test_verification_passes_every_port_dtype(dtype, tmp_path):
    x = np.array([0, 1, 100, 0]).astype(dtype)
    np.testing.assert_array_equal(edge_export.to_tflite(lambda x: x ^ x[1], x, tmp_path / "m")(x), x ^ x[1])


def test_verification_rejects_a_file_that_only_the_interpreter_runs(tmp_path, monkeypatch):
    add_constant = SubgraphBuilder.add_constant

    def add_constant_without_empty_buffer(self, array, quantization=None):
        index = add_constant(self, array, quantization)
        self.table.tensors[index].buffer *= bool(array.size)
        return index

    monkeypatch.setattr(SubgraphBuilder, "add_constant", add_constant_without_empty_buffer)
    with pytest.raises(edge_export.VerificationError, match="in CompiledModel"):
        edge_export.to_tflite(jnp.sum, sample_normal(3), tmp_path / "m")


def test_a_shape_that_prepare_cannot_compute_is_rejected(tmp_path, monkeypatch):
    passes = (dynamic_shapes.make_dynamic_shapes_pass(make_lowering_rules()),)
    monkeypatch.setattr(TFLite, "target", replace(TFLite.target, passes_after_lowering=passes))
    with pytest.raises(UnsupportedError, match="known only while the model runs"):
        edge_export.to_tflite(lambda x: jnp.ones(x.size + 1), sample_normal(3), tmp_path / "m", polymorphic_shapes="n")
