"""Runs a .tflite file with XNNPACK on and off, in any environment that has LiteRT.

python litert_process.py MODEL INPUTS.npz OUTPUT_DIRECTORY
"""

import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

model, inputs, output_directory = sys.argv[1:]
for name, resolver in (("on", OpResolverType.AUTO), ("off", OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)):
    signature = Interpreter(model, experimental_op_resolver_type=resolver).get_signature_runner()
    details = signature.get_input_details()
    outputs = signature(
        **{f"in{i}": x.astype(details[f"in{i}"]["dtype"]) for i, x in enumerate(np.load(inputs).values())}
    )
    np.savez(f"{output_directory}/{name}.npz", *(outputs[f"out{i}"] for i in range(len(outputs))))
