"""Loaders for the deployment runtimes. Each runs on one thread and returns (results, timer)."""

import base64
import json

import numpy as np

from benchmarks.timing import create_timer
from support import load_interpreter, to_storage


def load_in_litert(path, args):
    from ai_edge_litert.interpreter import Interpreter

    signature = Interpreter(str(path), num_threads=1).get_signature_runner()
    feed = {name: to_storage(args[int(name[2:])], x["dtype"]) for name, x in signature.get_input_details().items()}
    return load_interpreter(path)(*args), create_timer(lambda: signature(**feed))


def load_in_tensorflow(path, args):
    import tensorflow as tf

    model, tensors = tf.saved_model.load(str(path)), list(map(tf.constant, args))
    outputs = model.f(*tensors)
    return [outputs[f"out{i}"] for i in range(len(outputs))], create_timer(lambda: model.f(*tensors))


def load_in_chromium(browser, path, args):
    """Load a TF.js directory on the wasm backend, or a .tflite file in LiteRT.js. `browser` has browser.html open."""
    arrays = [to_storage(x, np.float32 if x.dtype.kind == "f" else np.int32) for x in args]
    inputs = [{"data": base64.b64encode(x.tobytes()).decode(), "dtype": x.dtype.name, "shape": x.shape} for x in arrays]
    url = json.dumps(browser.get_url(path))
    outputs = browser.evaluate(f"loadAndRunModel({url}, {json.dumps(inputs)})")
    results = [np.frombuffer(base64.b64decode(y["data"]), y["dtype"]).reshape(y["shape"]) for y in outputs]
    return results, lambda count: browser.evaluate(f"measureSeconds({url}, {count})")
