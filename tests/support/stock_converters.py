"""Converted functions as TensorFlow graphs, and the stock TFLite and TF.js converters."""

import json
import os
import subprocess

import jax
import tensorflow as tf

import noxla
from noxla.frontend.shape_specs import make_symbolic_specs
from noxla.tf.tensors import get_tensor_spec
from support import load_interpreter, load_tfjs
from support.environments import get_environment_path

TFJS_CONVERTER = get_environment_path("tfjs") / "bin/tensorflowjs_converter"


def list_graph_nodes(function):
    definition = function.graph.as_graph_def()
    return [*definition.node, *(node for inner in definition.library.function for node in inner.node_def)]


def create_tf_module(fn, args, shapes=None, constraints=(), **options):
    """Return a module whose `f` takes the arrays in0, in1, ... and returns out0, out1, ..."""
    converted = noxla.convert(fn, polymorphic_shapes=shapes, polymorphic_constraints=constraints, **options)
    specs = map(get_tensor_spec, make_symbolic_specs(args, shapes, constraints))
    module = tf.Module()
    module.f = tf.function(
        lambda *xs: {f"out{i}": y for i, y in enumerate(jax.tree.leaves(converted(*xs)))},
        input_signature=[tf.TensorSpec.from_spec(spec, f"in{i}") for i, spec in enumerate(specs)],
        autograph=False,
    )
    return module


def load_tf_module(module):
    def run(*leaves):
        outputs = module.f(*leaves)
        return [outputs[f"out{i}"].numpy() for i in range(len(outputs))]

    return run


def convert_with_tflite_converter(module, directory):
    converter = tf.lite.TFLiteConverter.from_concrete_functions([module.f.get_concrete_function()], module)
    (directory / "stock.tflite").write_bytes(converter.convert())
    return load_interpreter(directory / "stock.tflite")


def convert_with_tfjs_converter(module, directory, control_flow_v2=True):
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(directory / "saved"), signatures=module.f, options=options)
    flags = ["--input_format=tf_saved_model", *["--control_flow_v2=True"] * control_flow_v2]
    command = [TFJS_CONVERTER, *flags, directory / "saved", directory / "stock"]
    # oneDNN, which is on for some processors only, makes the converter fuse more.
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"})
    assert process.returncode == 0, process.stderr[-2000:]
    _restore_names(directory / "stock" / "model.json")
    return load_tfjs(directory / "stock")


def _restore_names(path):
    """The converter keeps a signature's name only where no other tensor has the same type and shape."""
    model = json.loads(path.read_text())
    inputs, outputs = (model["signature"][side].values() for side in ("inputs", "outputs"))
    # TensorFlow numbers the Identity nodes in the order of the sorted keys.
    keys = sorted(f"out{i}" for i in range(len(outputs)))
    model["signature"] = {
        "inputs": {x["name"].removesuffix(":0"): x for x in inputs},
        "outputs": {keys[int(y["name"].removesuffix(":0").partition("_")[2] or 0)]: y for y in outputs},
    }
    path.write_text(json.dumps(model))
