"""Errors that verification detects, and correct models that it must accept."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

import edge_export
import noxla
from edge_export import VerificationError
from support import sample_integers, sample_normal

EXPORTERS = ["to_tflite", "to_tfjs", "to_saved_model"]


def create_faulty_primitive(decomposition):
    """Return a primitive that doubles its operand in JAX and is exported as `decomposition`."""
    primitive = Primitive("double")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(lambda x: x * 2, multiple_results=False))
    noxla.decomposition(primitive)(decomposition)
    return primitive.bind


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_mismatch_reports_output_error_and_location_and_keeps_the_previous_model(exporter, tmp_path):
    double, export = create_faulty_primitive(lambda x: x * 2.5), getattr(edge_export, exporter)

    def fn(x):
        y = double(jnp.sin(x) + 1)
        return {"fine": x + 1, "scaled": jnp.cumsum(y)}

    previous = export(jnp.negative, (sample_normal(4),), tmp_path / "m")
    with pytest.raises(VerificationError) as raised:
        export(fn, (sample_normal(4),), tmp_path / "m")

    assert "'scaled' differs in 4 of 4 elements" in str(raised.value) and "25.00% overall" in str(raised.value)
    assert f"diverges is double(float32[4])\n  at {__file__}:{fn.__code__.co_firstlineno + 1} " in str(raised.value)
    np.testing.assert_array_equal(previous(sample_normal(4)), -sample_normal(4))


def test_the_first_divergent_op_is_found_inside_a_loop(tmp_path):
    double = create_faulty_primitive(lambda x: x * 3)
    with pytest.raises(VerificationError, match=r"diverges is double\(float32\[\]\)"):
        edge_export.to_tflite(
            lambda x: lax.scan(lambda c, v: (c + double(v), c), 0.0, x), (sample_normal(5),), tmp_path / "m"
        )


def test_a_mismatch_at_another_size_is_detected(tmp_path):
    double = create_faulty_primitive(lambda x: x * x.shape[0])
    with pytest.raises(VerificationError, match="resized to b = 3"):
        edge_export.to_tflite(double, (sample_normal(2),), tmp_path / "m", polymorphic_shapes="b")


@pytest.mark.parametrize("example", [np.zeros(4, np.float32), jax.ShapeDtypeStruct((4,), np.float32)])
def test_a_zero_or_abstract_example_hides_no_mismatch(example, tmp_path):
    with pytest.raises(VerificationError, match="random input"):
        edge_export.to_tflite(create_faulty_primitive(lambda x: x), (example,), tmp_path / "m")


CORRECT_PROGRAMS = {
    "eigenvectors": (lambda a: jnp.linalg.eigh(a + a.T)[1] * 2, sample_normal(5, 5)),
    "singular vectors": (lambda a: jnp.linalg.svd(a), sample_normal(5, 3)),
    "an unstable sort": (lambda x: jnp.argsort(x, stable=False), sample_integers(0, 3, 200)),
    "cancellation": (lambda x: jax.nn.standardize(x * 50 + 100, algorithm="stable").sum(1), sample_normal(3, 500)),
    "bfloat16": (lambda x: jax.nn.softmax(x.astype(jnp.bfloat16) @ x.T.astype(jnp.bfloat16) / 8), sample_normal(8, 64)),
    "a narrow domain": (lambda x: jnp.log(x) + jnp.sqrt(x), jax.ShapeDtypeStruct((9,), np.float32)),
}


@pytest.mark.parametrize("name", CORRECT_PROGRAMS)
def test_a_correct_model_passes(name, tmp_path):
    fn, example = CORRECT_PROGRAMS[name]
    assert edge_export.to_tflite(fn, (example,), tmp_path / "m").report.functions[0].verification.error is not None
