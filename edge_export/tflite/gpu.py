"""The operators that LiteRT's mobile GPU delegate leaves to the CPU.

These are the conditions in the delegate's source (delegates/gpu/common/model_builder.cc and
tools/versioning/gpu_compatibility.cc). The analyzer in the Python packages reports every model as compatible.
"""

from collections.abc import Iterator, Sequence

from ai_edge_litert.schema_py_generated import ModelT, OperatorT, SubGraphT, TensorT, TensorType

_ELEMENTWISE_OPS = """
ABS ADD COS DIV ELU EXP FLOOR FLOOR_DIV FLOOR_MOD GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC MAXIMUM MINIMUM MUL NEG
POW PRELU RELU RELU6 RELU_N1_TO_1 RSQRT SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE SUB TANH ADD_N
"""
_OTHER_OPS = """
AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION CONV_2D CUMSUM DEPTH_TO_SPACE DEQUANTIZE MAX_POOL_2D PACK QUANTIZE SOFTMAX
SPACE_TO_DEPTH SPLIT SPLIT_V TILE TRANSPOSE_CONV UNPACK FULLY_CONNECTED DEPTHWISE_CONV_2D
"""
# All the operands of these ops but the first must be constants.
_CONSTANT_PARAMETER_OPS = """
MEAN MIRROR_PAD PAD PADV2 REDUCE_MAX REDUCE_MIN REDUCE_PROD RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE
STRIDED_SLICE SUM TRANSPOSE
"""
# The dtypes that an op supports besides `_COMMON_DTYPES`.
_EXTRA_DTYPES = {
    **dict.fromkeys(("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"), (TensorType.BOOL,)),
    **dict.fromkeys(("LOGICAL_AND", "SELECT", "SELECT_V2"), (TensorType.BOOL,)),
    **dict.fromkeys(("GATHER", "ONE_HOT"), (TensorType.INT32,)),
    "CAST": (TensorType.BOOL, TensorType.INT32),
}
_COMMON_DTYPES = (TensorType.FLOAT32, TensorType.FLOAT16, TensorType.INT8, TensorType.UINT8)
_MAX_RANK = 4


def is_constant(model: ModelT, tensor: TensorT) -> bool:
    buffer = model.buffers[tensor.buffer]
    return bool(buffer.size) or buffer.data is not None


def find_cpu_fallbacks(model: ModelT, graph: SubGraphT, builtins: Sequence[str]) -> Iterator[OperatorT]:
    """Yield the ops of `graph` that the delegate rejects. `builtins` has the name of each operator code."""
    for op in graph.operators or ():
        inputs = [graph.tensors[index] for index in op.inputs if index >= 0]
        tensors = [*(x for x in inputs if not is_constant(model, x)), *(graph.tensors[index] for index in op.outputs)]
        if not _is_delegated(builtins[op.opcodeIndex], tensors, all(is_constant(model, x) for x in inputs[1:])):
            yield op


def _is_delegated(builtin: str, tensors: Sequence[TensorT], has_constant_parameters: bool) -> bool:
    if any(x.shape is not None and len(x.shape) > _MAX_RANK for x in tensors):
        return False
    if any(x.type not in (*_COMMON_DTYPES, *_EXTRA_DTYPES.get(builtin, ())) for x in tensors):
        return False
    if builtin in _CONSTANT_PARAMETER_OPS.split():
        return has_constant_parameters
    return builtin in _EXTRA_DTYPES or builtin in (_ELEMENTWISE_OPS + _OTHER_OPS).split()
