"""Export one model with one converter, and print the seconds and peak memory of this process as JSON.

python -m benchmarks.converters CONVERTER MODEL PATH

CONVERTER is METHOD.FORMAT. The method "native" is the official one: jax2tf and then the TFLite converter. "legacy" is
JAX 0.4.30's enable_xla=False, and needs that version.
"""

import json
import resource
import sys
import time
from pathlib import Path

import jax

from benchmarks import others, zoo

MODELS = zoo.CASES | others.CASES


def create_tf_module(method, fn, args):
    import tensorflow as tf

    if method == "noxla":
        from noxla import convert

        converted = convert(fn, with_gradient=False)
    else:
        from jax.experimental import jax2tf

        options = {"enable_xla": False, "native_serialization": False} if method == "legacy" else {}
        converted = jax2tf.convert(fn, with_gradient=False, **options)

    def call_flat(*tensors):
        return {f"out{i}": y for i, y in enumerate(jax.tree_util.tree_leaves(converted(*tensors)))}

    module = tf.Module()
    specs = [tf.TensorSpec(x.shape, x.dtype, f"in{i}") for i, x in enumerate(args)]
    module.f = tf.function(call_flat, input_signature=specs, autograph=False)
    return module


def export_model(converter, fn, args, path):
    method, format = converter.split(".")
    if method in ("noxla", "symbolic") and format != "tf":
        import edge_export

        output_count = len(jax.tree.leaves(jax.eval_shape(fn, *args)))
        names = {
            "input_names": [f"in{i}" for i in range(len(args))],
            "output_names": [f"out{i}" for i in range(output_count)],
        }
        shapes = "b, ..." if method == "symbolic" else None
        getattr(edge_export, f"to_{format}")(fn, args, path, polymorphic_shapes=shapes, verify=False, **names)
        return
    import tensorflow as tf

    module = create_tf_module(method, fn, args)
    if format == "tf":
        tf.saved_model.save(module, str(path), signatures=module.f)
    else:
        path.write_bytes(
            tf.lite.TFLiteConverter.from_concrete_functions([module.f.get_concrete_function()], module).convert()
        )


if __name__ == "__main__":
    converter, model, path = sys.argv[1:]
    fn, args = MODELS[model]()
    start = time.perf_counter()
    export_model(converter, fn, args, Path(path))
    print(json.dumps([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20]))
