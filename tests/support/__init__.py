"""Exporting a function, running it in the real runtimes, and comparing with JAX."""

import functools
import tempfile
from pathlib import Path

import jax
import numpy as np

import edge_export
from edge_export.report import DEFAULT_NAME
from edge_export.signature.entry_point import compile_entry_point
from edge_export.tfjs import runner
from noxla.compiler import TARGETS
from support.gpu import call_in_gpu_process

ALL_TARGETS = ("tflite", "tfjs", "portable", "tensorflow")
# These run the file of the target "tflite" through CompiledModel.
COMPILED_APIS = ("compiled", "float16", "gpu")
XNNPACK_FORCE_FLOAT16 = 7  # bit 2, with the two default int8 bits
TOLERANCE = {"bfloat16": 2e-2, "float16": 4e-3, "float64": 1e-9, "complex128": 1e-9}


def sample_normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def sample_integers(low, high, *shape, seed=0, dtype=np.int32):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def as_array(x):
    is_key = isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(x) if is_key else jax.numpy.asarray(x))


def to_storage(x, dtype):
    x = as_array(x)
    if x.dtype.kind == "c" and np.dtype(dtype).kind != "c":
        x = np.stack([x.real, x.imag], -1)
    return x.astype(dtype)


def assert_close(actual, expected, rtol=None, atol=None):
    """Compare integers exactly and floats within `rtol`. `atol` defaults to `rtol` times the median magnitude."""
    actual, expected = np.asarray(actual), as_array(expected)
    rtol = TOLERANCE.get(expected.dtype.name, 1e-4) if rtol is None else rtol
    if expected.dtype.kind == "c" and actual.dtype.kind != "c":
        expected = to_storage(expected, actual.dtype)
    assert actual.shape == expected.shape, f"shape {actual.shape}, JAX gives {expected.shape}"
    if expected.dtype.kind in "biu":
        assert actual.dtype.kind in "biu", f"dtype {actual.dtype}, JAX gives {expected.dtype}"
        has_same_width = actual.dtype.itemsize == expected.dtype.itemsize > 2
        np.testing.assert_array_equal(actual.view(expected.dtype) if has_same_width else actual, expected)
        return
    comparison_dtype = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(comparison_dtype), expected.astype(comparison_dtype)
    if atol is None:
        magnitudes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
        atol = rtol * (np.median(magnitudes) if magnitudes.size else 1e-2)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def get_port_names(fn, args):
    outputs = jax.tree.leaves(jax.eval_shape(fn, *args))
    return {
        "input_names": [f"in{i}" for i in range(len(jax.tree.leaves(args)))],
        "output_names": [f"out{i}" for i in range(len(outputs))],
    }


def _order_outputs(outputs):
    return [outputs[f"out{i}"] for i in range(len(outputs))]


def load_interpreter(path, xnnpack=True):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    signature = Interpreter(
        model_content=Path(path).read_bytes(), experimental_op_resolver_type=resolver
    ).get_signature_runner()

    def run(*leaves):
        details = signature.get_input_details()
        return _order_outputs(
            signature(**{name: to_storage(leaves[int(name[2:])], d["dtype"]) for name, d in details.items()})
        )

    return run


def _compile_model(path, api):
    from ai_edge_litert.compiled_model import CpuOptions, GpuOptions, HardwareAccelerator, Options

    from edge_export.tflite.compiled_runner import CompiledRunner

    options = {
        "compiled": None,
        "float16": Options(cpu_options=CpuOptions(xnnpack_flags=XNNPACK_FORCE_FLOAT16)),
        "gpu": Options(HardwareAccelerator.GPU | HardwareAccelerator.CPU, gpu_options=GpuOptions(enforce_f32=True)),
    }
    return CompiledRunner(Path(path), options[api])


def _run_compiled(compiled, *leaves):
    details = compiled.model.get_input_tensor_details(DEFAULT_NAME)
    inputs = {name: to_storage(leaves[int(name[2:])], d["dtype"]) for name, d in details.items()}
    return _order_outputs(compiled.run(DEFAULT_NAME, inputs))


def _run_on_gpu(path, arrays):
    """Compile anew: after a model's first call, LiteRT keeps the GPU buffers of its intermediate tensors on resize."""
    return _run_compiled(_compile_model(path, "gpu"), *arrays)


def _count_gpu_ops(path):
    accelerators = _compile_model(path, "gpu").model.get_delegation_metrics()["accelerators"]
    return sum(row["delegated_node_count"] for row in accelerators if "GPU" in row["accelerator_name"])


def count_gpu_ops(path):
    """Return how many ops of a .tflite file the GPU accelerator takes."""
    return call_in_gpu_process(_count_gpu_ops, path)


def load_compiled_model(path, api="compiled"):
    """Load a CompiledModel: on the CPU, in XNNPACK's "float16", or on the "gpu" in float32 with CPU fallback."""
    if api == "gpu":
        return lambda *leaves: call_in_gpu_process(_run_on_gpu, path, list(map(as_array, leaves)))
    return functools.partial(_run_compiled, _compile_model(path, api))


def _load_in_both_apis(path):
    """Return a function that runs the Interpreter and asserts that CompiledModel has the same results."""
    interpreter, compiled = load_interpreter(path), load_compiled_model(path)

    def run(*leaves):
        results = interpreter(*leaves)
        for actual, expected in zip(compiled(*leaves), results, strict=True):
            np.testing.assert_array_equal(actual, expected, "CompiledModel differs from the Interpreter", strict=True)
        return results

    return run


def load_tfjs(directory):
    def run(*leaves):
        arrays = map(as_array, leaves)
        feed = [
            to_storage(x, bool if x.dtype == bool else np.int32 if x.dtype.kind in "iu" else np.float32) for x in arrays
        ]
        return _order_outputs(runner.run_model(Path(directory), {f"in{i}": x for i, x in enumerate(feed)}))

    return run


def load_tensorflow(fn, args, target, shapes=None, constraints=()):
    import tensorflow as tf

    from noxla.tf import emitter

    graph = lower_function(fn, *args, target=target, shapes=shapes, constraints=constraints)
    specs = [tf.TensorSpec([d if isinstance(d, int) else None for d in x.shape], x.dtype) for x in graph.inputs]
    function = tf.function(lambda *xs: emitter.emit_graph(graph, *xs), input_signature=specs, autograph=False)
    return lambda *leaves: [
        y.numpy() for y in function(*(to_storage(x, v.dtype) for x, v in zip(leaves, graph.inputs)))
    ]


def lower_function(fn, *args, target="tflite", shapes=None, constraints=()):
    """Return the graph of TensorFlow ops that `fn` lowers to. It can be printed."""
    return compile_entry_point(fn, args, TARGETS[target], shapes, constraints).graph


def get_op_types(fn, *args, **options):
    return [node.op for node in lower_function(fn, *args, **options).walk() if node.op != "constant"]


def export_and_load(fn, args, target, directory, shapes=None, constraints=(), xnnpack=True):
    """Export `fn`, and return a function from its flat arguments to its flat results, in storage dtypes."""
    options = {"polymorphic_shapes": shapes, "polymorphic_constraints": constraints, "verify": False}
    if target in ("tflite", *COMPILED_APIS):
        path = edge_export.to_tflite(
            fn, args, Path(directory, "model.tflite"), **options, **get_port_names(fn, args)
        ).path
        if target != "tflite":
            return load_compiled_model(path, target)
        return _load_in_both_apis(path) if xnnpack else load_interpreter(path, xnnpack)
    if target == "tfjs":
        edge_export.to_tfjs(fn, args, Path(directory, "web"), **options, **get_port_names(fn, args))
        return load_tfjs(Path(directory, "web"))
    return load_tensorflow(fn, args, target, shapes, constraints)


def assert_matches_jax(
    fn, *args, shapes=None, constraints=(), also=(), targets=ALL_TARGETS, rtol=None, atol=None, xnnpack=True
):
    """Export `fn` once for each target, and compare with JAX on `args` and on each tuple of `also`."""
    input_sets = [args, *also]
    jitted = jax.jit(fn)
    expected_by_input = [jax.tree.leaves(jitted(*inputs)) for inputs in input_sets]
    for target in [targets] if isinstance(targets, str) else targets:
        with tempfile.TemporaryDirectory() as directory:
            try:
                run = export_and_load(fn, args, target, directory, shapes, constraints, xnnpack)
                for inputs, expected_outputs in zip(input_sets, expected_by_input):
                    for actual, expected in zip(run(*jax.tree.leaves(inputs)), expected_outputs, strict=True):
                        assert_close(actual, expected, rtol, atol)
            except Exception as error:
                error.add_note(f"target: {target}")
                raise
