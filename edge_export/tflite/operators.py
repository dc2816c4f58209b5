"""Selects the TFLite builtin and its options for each node of a graph that has been through the export passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from noxla.ir.graph import Graph
from noxla_rules.value import Node, Value, try_get_constant


@dataclass(frozen=True)
class Operator:
    """A builtin with its operands. An omitted optional operand is None."""

    builtin: str
    inputs: Sequence[Value | None] = ()
    # The name of the schema's options table, without the suffix "Options", and that table's fields.
    options_type: str = ""
    options: dict[str, Any] = field(default_factory=dict)


# Ops whose operands are TensorFlow's, in the same order, and whose options are the defaults.
_BUILTINS_WITHOUT_OPTIONS = {
    "Abs": "ABS", "Floor": "FLOOR", "Ceil": "CEIL", "Round": "ROUND", "Exp": "EXP", "Log": "LOG",
    "Sqrt": "SQRT", "Rsqrt": "RSQRT", "Square": "SQUARE", "Sin": "SIN", "Cos": "COS", "Tanh": "TANH",
    "Sigmoid": "LOGISTIC", "Relu": "RELU", "Relu6": "RELU6", "Elu": "ELU", "HardSwish": "HARD_SWISH", "Pow": "POW",
    "SquaredDifference": "SQUARED_DIFFERENCE", "Maximum": "MAXIMUM", "Minimum": "MINIMUM", "FloorDiv": "FLOOR_DIV",
    "FloorMod": "FLOOR_MOD", "Equal": "EQUAL", "NotEqual": "NOT_EQUAL", "Less": "LESS", "LessEqual": "LESS_EQUAL",
    "LogicalAnd": "LOGICAL_AND", "LogicalOr": "LOGICAL_OR", "LogicalNot": "LOGICAL_NOT", "BitwiseXor": "BITWISE_XOR",
    "RightShift": "RIGHT_SHIFT", "SelectV2": "SELECT_V2", "Cast": "CAST", "Bitcast": "BITCAST", "Reshape": "RESHAPE",
    "Transpose": "TRANSPOSE", "BroadcastTo": "BROADCAST_TO", "Slice": "SLICE", "Pad": "PAD", "PadV2": "PADV2",
    "ReverseV2": "REVERSE_V2", "Range": "RANGE", "Fill": "FILL", "ScatterNd": "SCATTER_ND",
    "TopKV2": "TOPK_V2", "DynamicUpdateSlice": "DYNAMIC_UPDATE_SLICE", "ReluN1To1": "RELU_N1_TO_1",
}  # fmt: skip

_REDUCTION_BUILTINS = {
    "Sum": "SUM", "Mean": "MEAN", "Max": "REDUCE_MAX", "Min": "REDUCE_MIN", "Prod": "REDUCE_PROD",
    "Any": "REDUCE_ANY", "All": "REDUCE_ALL",
}  # fmt: skip
_ARITHMETIC_OPTIONS_TYPES = {"AddV2": "Add", "Sub": "Sub", "Mul": "Mul", "RealDiv": "Div"}
_ACTIVATIONS = {None: 0, "Relu": schema.ActivationFunctionType.RELU, "Relu6": schema.ActivationFunctionType.RELU6}


def select_operator(node: Node, write_subgraph: Callable[[Graph], int]) -> Operator:
    """Return the operator for `node`. `write_subgraph` writes a body or a branch, and returns its index."""
    op, inputs, attrs = node.op, node.inputs, node.params
    if op in _BUILTINS_WITHOUT_OPTIONS:
        return Operator(_BUILTINS_WITHOUT_OPTIONS[op], inputs)
    if op in _ARITHMETIC_OPTIONS_TYPES:
        return Operator(_ARITHMETIC_OPTIONS_TYPES[op].upper(), inputs, _ARITHMETIC_OPTIONS_TYPES[op])
    if op in _REDUCTION_BUILTINS:
        return Operator(_REDUCTION_BUILTINS[op], inputs, "Reducer", {"keepDims": attrs["keep_dims"]})
    match op:
        case "Shape":
            return Operator("SHAPE", inputs, "Shape", {"outType": schema.TensorType.INT32})
        case "ArgMax":
            return Operator("ARG_MAX", inputs, "ArgMax", {"outputType": schema.TensorType.INT32})
        case "Softmax":
            return Operator("SOFTMAX", inputs, "Softmax", {"beta": 1.0})
        case "Gelu":
            return Operator("GELU", inputs, "Gelu", {"approximate": attrs["approximate"]})
        case "LeakyRelu":
            return Operator("LEAKY_RELU", inputs, "LeakyRelu", {"alpha": attrs["alpha"]})
        case "StridedSlice":
            return Operator("STRIDED_SLICE", inputs, "StridedSlice", {"endMask": attrs.get("end_mask", 0)})
        case "Cumsum":
            return Operator("CUMSUM", inputs, "Cumsum", {name: attrs[name] for name in ("exclusive", "reverse")})
        case "ConcatV2":
            return Operator("CONCATENATION", inputs[:-1], "Concatenation", {"axis": int(inputs[-1].get_constant())})
        case "GatherV2":
            options = {"axis": int(inputs[2].get_constant()), "batchDims": attrs.get("batch_dims", 0)}
            return Operator("GATHER", inputs[:2], "Gather", options)
        case "ResizeBilinear":
            return Operator(
                "RESIZE_BILINEAR", inputs, "ResizeBilinear", {"halfPixelCenters": attrs["half_pixel_centers"]}
            )
        case "BatchMatMulV2":
            return Operator("BATCH_MATMUL", inputs, "BatchMatMul", {"adjX": attrs["adj_x"], "adjY": attrs["adj_y"]})
        case "FusedMatMul":
            x, weights, bias = inputs
            options = {"fusedActivationFunction": _ACTIVATIONS[attrs["activation"]], "keepNumDims": x.ndim > 2}
            is_zero = (array := try_get_constant(bias)) is not None and not array.any()
            return Operator("FULLY_CONNECTED", [x, weights, None if is_zero else bias], "FullyConnected", options)
        case "FusedConv2D":
            return Operator("CONV_2D", inputs, "Conv2D", _encode_convolution_options(node))
        case "FusedDepthwiseConv2D":
            options = _encode_convolution_options(node) | {"depthMultiplier": attrs["depth_multiplier"]}
            return Operator("DEPTHWISE_CONV_2D", inputs, "DepthwiseConv2D", options)
        case "MaxPool" | "AvgPool":
            options = _encode_window_options(node) | {
                "filterHeight": attrs["ksize"][1],
                "filterWidth": attrs["ksize"][2],
            }
            return Operator("MAX_POOL_2D" if op == "MaxPool" else "AVERAGE_POOL_2D", inputs, "Pool2D", options)
        case "StatelessWhile":
            options = {f"{role}SubgraphIndex": write_subgraph(attrs[role]) for role in ("cond", "body")}
            return Operator("WHILE", inputs, "While", options)
        case "StatelessIf":
            options = {f"{role}SubgraphIndex": write_subgraph(attrs[f"{role}_branch"]) for role in ("then", "else")}
            return Operator("IF", inputs, "If", options)
    raise AssertionError(f"op={op!r} is legal for the tflite target, but has no builtin.")


def _encode_window_options(node: Node) -> dict[str, int]:
    _, row_stride, column_stride, _ = node.params["strides"]
    return {"padding": getattr(schema.Padding, node.params["padding"]), "strideH": row_stride, "strideW": column_stride}


def _encode_convolution_options(node: Node) -> dict[str, int]:
    return _encode_window_options(node) | {
        "dilationHFactor": node.params["dilations"][1],
        "dilationWFactor": node.params["dilations"][2],
        "fusedActivationFunction": _ACTIVATIONS[node.params["activation"]],
    }
