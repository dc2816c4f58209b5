"""Golden exports: models that this project once wrote, which must keep running.

Add one for a case in cases.py with:  PYTHONPATH=tests python -m goldens.store NAME
"""

import hashlib
import json
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np
import tensorflow as tf

import edge_export
from edge_export.format import locate_model
from goldens.cases import CASES
from support import as_array, assert_close, get_port_names, load_interpreter, load_tfjs, lower_function
from support.stock_converters import create_tf_module

STORED_DIRECTORY = Path(__file__).with_name("stored")
RECORD_FILE = "record.json"
# Each target's file or directory. The last is saved from `noxla.convert`.
MODEL_PATHS = {"tflite": "model.tflite", "tfjs": "tfjs", "portable": "saved_model", "tensorflow": "converted"}


def export_case(case, directory):
    """Export a case, and return the targets that it has a model for."""
    options = {"polymorphic_shapes": case.shapes, **get_port_names(case.function, case.args)}
    if not case.x64:
        edge_export.to_tflite(
            case.function, case.args, directory / MODEL_PATHS["tflite"], quantize=case.quantize, **options
        )
        edge_export.to_tfjs(
            case.function, case.args, directory / MODEL_PATHS["tfjs"], quantize=case.quantize, **options
        )
    if not case.quantize:
        edge_export.to_saved_model(case.function, case.args, directory / MODEL_PATHS["portable"], **options)
        module = create_tf_module(case.function, case.args, case.shapes, target="tensorflow", with_gradient=False)
        tf.saved_model.save(module, str(directory / MODEL_PATHS["tensorflow"]), signatures=module.f)
    return [target for target, name in MODEL_PATHS.items() if (directory / name).exists()]


def run_model(directory, target, inputs):
    path = directory / MODEL_PATHS[target]
    if target in ("tflite", "tfjs"):
        return (load_interpreter if target == "tflite" else load_tfjs)(path)(*inputs)
    signature = tf.saved_model.load(str(path)).signatures["serving_default"]
    outputs = signature(**{f"in{i}": tf.constant(x) for i, x in enumerate(inputs)})
    return [outputs[f"out{i}"].numpy() for i in range(len(outputs))]


def list_ops(directory, target):
    format_info, path = locate_model(directory / MODEL_PATHS[target])
    return sorted(format_info.load_reader().read_report(path).ops)


def compute_digests(directory):
    files = sorted(file for file in directory.rglob("*") if file.is_file() and file.name != RECORD_FILE)
    return {
        file.relative_to(directory).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()[:16] for file in files
    }


def read_record(directory):
    return json.loads((directory / RECORD_FILE).read_text())


def load_arrays(directory, name):
    return list(np.load(directory / f"{name}.npz").values())


def check_golden(directory, target, model_directory=None):
    """Compare a golden's own model, or the one in `model_directory`, with what was stored."""
    if model_directory is None:
        assert list_ops(directory, target) == read_record(directory)["ops"][target], "the ops have changed"
    results = run_model(model_directory or directory, target, load_arrays(directory, "inputs"))
    for actual, expected in zip(results, load_arrays(directory, f"outputs.{target}"), strict=True):
        with jax.enable_x64(True):
            assert_close(actual, expected)


def add_golden(name):
    case, destination = CASES[name], STORED_DIRECTORY / name
    if destination.exists():
        sys.exit(f"{destination} exists, and a golden is never rewritten. Add a case with another name.")
    with tempfile.TemporaryDirectory() as temporary_directory, jax.enable_x64(case.x64):
        directory = Path(temporary_directory)
        targets = export_case(case, directory)
        np.savez(directory / "inputs.npz", *case.args)
        expected_outputs = list(map(as_array, jax.tree.leaves(jax.jit(case.function)(*case.args))))
        for target in targets:  # a quantized model is its own reference
            np.savez(
                directory / f"outputs.{target}.npz",
                *(run_model(directory, target, case.args) if case.quantize else expected_outputs),
            )
        graphs = {
            target: lower_function(case.function, *case.args, target=target, shapes=case.shapes) for target in targets
        }
        record = {
            "versions": {package: version(package) for package in ("noxla", "jax", "tensorflow", "ai-edge-litert")},
            "ops": {target: list_ops(directory, target) for target in targets},
            "plain_ops": {target: sorted({node.op for node in graph.walk()}) for target, graph in graphs.items()},
            "digests": compute_digests(directory),
        }
        (directory / RECORD_FILE).write_text(json.dumps(record) + "\n")
        shutil.copytree(directory, destination)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        add_golden(name)
