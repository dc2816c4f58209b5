"""Operator versions, by which a runtime that is too old for an operator's dtypes or options rejects the file.

The numbers are those of TFLite's own converter (tools/versioning/op_version.cc), for the forms that noxla writes.
"""

from collections.abc import Sequence

from ai_edge_litert.schema_py_generated import TensorT, TensorType

from edge_export.tflite.operators import Operator

_BOOL, _INT8 = TensorType.BOOL, TensorType.INT8

# The version that added a dtype for the data operand.
_VERSIONS_BY_DTYPE = {
    "BATCH_MATMUL": {_INT8: 2},
    "DEQUANTIZE": {TensorType.FLOAT16: 3, _INT8: 5},
    "FILL": {_BOOL: 2},
    "GATHER": {_INT8: 2, _BOOL: 3},
    "REVERSE_V2": {_BOOL: 2},
    "STRIDED_SLICE": {_BOOL: 3},
    "TRANSPOSE": {_BOOL: 3},
}
_RANK_5_VERSIONS = {"DIV": 2, "SLICE": 5, "STRIDED_SLICE": 4, "TRANSPOSE": 4}


def get_op_version(op: Operator, inputs: Sequence[TensorT], outputs: Sequence[TensorT]) -> int:
    """Return the lowest version that supports `op` on these tensors. An omitted operand is None."""
    data = inputs[1 if op.builtin == "FILL" else 0] if inputs else outputs[0]
    dtype_version = _VERSIONS_BY_DTYPE.get(op.builtin, {}).get(data.type, 1)
    rank_version = _RANK_5_VERSIONS.get(op.builtin, 1) if outputs and len(outputs[0].shape) >= 5 else 1
    return max(dtype_version, rank_version, _get_feature_version(op, inputs, outputs))


def _get_feature_version(op: Operator, inputs: Sequence[TensorT], outputs: Sequence[TensorT]) -> int:
    match op.builtin:
        case "BROADCAST_TO":
            return 2
        case "CAST" if _INT8 in (inputs[0].type, outputs[0].type):
            return 3
        case "CONV_2D" if inputs[0].shape[3] != inputs[1].shape[3]:
            return 6
        case "CONV_2D" if inputs[1].type == _INT8:
            return 5
        case "DEPTHWISE_CONV_2D" if op.options["depthMultiplier"] > 1 and list(inputs[1].shape[1:3]) == [1, 1]:
            return 7  # LiteRT's GPU accelerator computes this form incorrectly, and declines this version
        case "DEPTHWISE_CONV_2D" if max(op.options["dilationHFactor"], op.options["dilationWFactor"]) > 1:
            return 2
        case "FULLY_CONNECTED" if inputs[1].type == _INT8:
            return 12
        case "FULLY_CONNECTED" if op.options["keepNumDims"]:
            return 5
        case "GATHER" if op.options["batchDims"]:
            return 5
        case "DYNAMIC_UPDATE_SLICE" if inputs[2].type == TensorType.INT64:
            return 2
        case "RESIZE_BILINEAR":
            return 3
        case "SELECT_V2" if len(set(map(id, inputs))) < len(inputs):
            return 2  # LiteRT's GPU accelerator aborts on a repeated operand, and declines this version
    return 1
