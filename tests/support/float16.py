"""Running a .tflite file in float16.

XNNPACK computes only the ops that it takes in float16. A GPU also does so for selects, casts, comparisons and gathers,
which `load_float16_emulator` reproduces by rounding every float tensor of the model.
"""

from pathlib import Path

import jax
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from support import as_array, assert_close, export_and_load, load_interpreter, lower_function

FLOAT32, FLOAT16 = schema.TensorType.FLOAT32, schema.TensorType.FLOAT16


def round_to_float16(x):
    x = as_array(x)
    if x.dtype == np.complex64:
        return (round_to_float16(x.real) + 1j * round_to_float16(x.imag)).astype(x.dtype)
    with np.errstate(over="ignore"):
        return x.astype(np.float16).astype(x.dtype) if x.dtype == np.float32 else x


def _round_results(graph, cast_opcode):
    """Redirect each float32 result of an operator of `graph` through casts to float16 and back."""

    def add_tensor(original, tensor_type):
        tensor = schema.TensorT()
        tensor.shape, tensor.shapeSignature, tensor.type = original.shape, original.shapeSignature, tensor_type
        graph.tensors.append(tensor)
        return len(graph.tensors) - 1

    operators = []
    for operator in graph.operators or ():
        operators.append(operator)
        operator.outputs = list(operator.outputs)
        for position, index in enumerate(operator.outputs):
            if graph.tensors[index].type == FLOAT32:
                unrounded, rounded = (add_tensor(graph.tensors[index], type_) for type_ in (FLOAT32, FLOAT16))
                operator.outputs[position] = unrounded
                for source, destination in ((unrounded, rounded), (rounded, index)):
                    cast = schema.OperatorT()
                    cast.opcodeIndex, cast.inputs, cast.outputs = cast_opcode, [source], [destination]
                    operators.append(cast)
    graph.operators = operators


def load_float16_emulator(path):
    """Run the model at `path` with every float32 constant and result rounded to float16."""
    model = flatbuffer_utils.read_model(str(path))
    cast = schema.OperatorCodeT()
    cast.builtinCode = cast.deprecatedBuiltinCode = schema.BuiltinOperator.CAST
    model.operatorCodes = [*(model.operatorCodes or ()), cast]
    for graph in model.subgraphs:
        for buffer in (model.buffers[tensor.buffer] for tensor in graph.tensors if tensor.type == FLOAT32):
            if buffer.data is not None:
                buffer.data = round_to_float16(np.frombuffer(bytes(buffer.data), np.float32)).view(np.uint8)
        _round_results(graph, len(model.operatorCodes) - 1)
    rounded_path = Path(path).with_name("float16.tflite")
    flatbuffer_utils.write_model(model, str(rounded_path))
    return load_interpreter(rounded_path, xnnpack=False)


def assert_close_in_float16(actual, expected, tolerance):
    """Compare integers exactly, and floats within `tolerance` times their magnitude plus the root mean square."""
    expected = as_array(expected)
    if expected.dtype.kind in "biu":
        return assert_close(actual, expected)
    magnitudes = np.abs(expected[np.isfinite(expected)]).astype(np.float64)
    root_mean_square = np.sqrt(np.mean(magnitudes**2)) if magnitudes.any() else 1
    return assert_close(actual, expected, tolerance, tolerance * root_mean_square)


def check_in_float16(fn, *args, directory, tolerance=1e-2):
    """Compare with JAX in XNNPACK's float16 and in emulated float16, on `args` rounded to float16."""
    args = [round_to_float16(x) for x in args]
    expected_outputs = jax.tree.leaves(jax.jit(fn)(*args))
    runners = {"XNNPACK": export_and_load(fn, args, "float16", directory)}
    runners["emulated"] = load_float16_emulator(Path(directory, "model.tflite"))
    for name, run in runners.items():
        for index, (actual, expected) in enumerate(zip(run(*args), expected_outputs, strict=True)):
            try:
                assert_close_in_float16(actual, expected, tolerance)
            except AssertionError as error:
                error.add_note(f"output {index} in {name} float16")
                raise


def find_overflowing_constants(fn, *args):
    """Return (op, value) for each constant that becomes infinite in float16 and is a factor, a divisor or an addend.

    An infinite bound of a comparison, a clamp or a select is harmless. So is one that only a Relu uses.
    """
    graph, overflowing = lower_function(fn, *args), []
    rectified = {node.inputs[0].node for node in graph.walk() if node.op == "Relu"}
    bounds = {node.inputs[1].node for node in graph.walk() if node.op in ("Maximum", "Minimum")}
    for node in graph.walk():
        is_arithmetic = node.op in ("Mul", "RealDiv", "AddV2", "Sub", "FusedMatMul", "BatchMatMulV2")
        is_bound = node.op in ("AddV2", "Sub") and (node in rectified or node in bounds)
        for position, x in enumerate(node.inputs):
            if is_arithmetic and not is_bound and x.op == "constant" and x.dtype == np.float32:
                magnitudes = np.abs(x.get_constant()[np.isfinite(x.get_constant())])
                is_subnormal_divisor = (magnitudes < 2.0**-14) & (node.op == "RealDiv" and position == 1)
                overflowing += [(node.op, value) for value in magnitudes[(magnitudes > 65504) | is_subnormal_divisor]]
    return overflowing
