"""Reading the signatures, metadata and op counts of a .tflite file, which noxla need not have written."""

import json
import mmap
import struct
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ai_edge_litert import schema_py_generated as schema

from edge_export import embedded_test_vector
from edge_export.embedded_test_vector import InputSpec
from edge_export.format import FULL_INTEGER
from edge_export.model_info import ModelInfo, Signature
from edge_export.report import GpuFallback, Report, Tensor, format_shape
from edge_export.tflite import gpu
from edge_export.tflite.runner import Runner
from edge_export.versions import TFLITE_METADATA_NAME, read_versions

if TYPE_CHECKING:  # Reading a model does not import JAX.
    from noxla_rules.location import Location

# Each input or output of a signature, with its name.
type NamedTensors = Sequence[tuple[bytes | None, schema.TensorT]]
_DTYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_BUILTIN_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_LITERT_JS_DTYPES = ("float32", "int32", "uint8")


def read_model_info(path: Path) -> ModelInfo:
    return _open_model(path)[0]


def read_report(path: Path, locations: Mapping[str, Location | None] | None = None) -> Report:
    """`locations` maps tensor names to source locations. Only the process that wrote the file has them."""
    info, model, runner = _open_model(path)
    partition_count = runner.count_xnnpack_partitions()
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes or ()]
    names = [_BUILTIN_NAMES.get(code, f"builtin {code}") for code in codes]
    op_counts = Counter(names[op.opcodeIndex] for graph in model.subgraphs for op in graph.operators or ())
    by_location: dict[Location | None, Counter[str]] = defaultdict(Counter)
    for graph in model.subgraphs:
        for op in gpu.find_cpu_fallbacks(model, graph, names):
            output_name = _decode_name(graph.tensors[op.outputs[0]].name if len(op.outputs) else None)
            by_location[(locations or {}).get(output_name)][names[op.opcodeIndex]] += 1
    by_line: dict[str | None, Counter[str]] = defaultdict(Counter)
    for location, counts in by_location.items():
        by_line[location.line if location else None] += counts
    fallbacks = [GpuFallback(line, dict(counts)) for line, counts in by_line.items()]
    report = info.create_report(path, "TFLite", op_counts)
    return replace(report, xnnpack_partitions=partition_count, gpu_fallbacks=fallbacks)


def _open_model(path: Path) -> tuple[ModelInfo, schema.ModelT, Runner]:
    model = _parse_flatbuffer(path)
    versions = read_versions(_get_metadata(model, TFLITE_METADATA_NAME), path)
    runner = Runner(path)  # LiteRT validates the file before its tensor indices are used.
    signatures = _read_signatures(model)
    encoded = _get_metadata(model, embedded_test_vector.METADATA_NAME)
    test_vector = json.loads(encoded) if encoded else None
    backends: dict[str, str | None] = dict.fromkeys(("wasm", "webgpu"), _find_litert_js_exclusion(signatures[0]))
    info = ModelInfo({"model.tflite": path}, signatures, versions, _infer_quantize(model), backends, test_vector)
    return info, model, runner


def _parse_flatbuffer(path: Path) -> schema.ModelT:
    """The buffers of the result are views of the mapped file."""
    with open(path, "rb") as file:
        if file.read(8)[4:] != b"TFL3":
            raise ValueError(f"{path} is not a .tflite file.")
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        model = schema.ModelT.InitFromPackedBuf(contents)
        if model.subgraphs and all(buffer.offset + buffer.size <= len(contents) for buffer in model.buffers):
            return model
    except struct.error, LookupError, TypeError, ValueError:
        pass
    raise ValueError(f"{path} is truncated or corrupt.")


def _get_metadata(model: schema.ModelT, name: str) -> bytes | None:
    indices = [x.buffer for x in model.metadata or () if _decode_name(x.name) == name]
    data = model.buffers[indices[0]].data if indices and indices[0] < len(model.buffers) else None
    return None if data is None else bytes(data)


def _infer_quantize(model: schema.ModelT) -> str | None:
    """Return "full_int8" if activations are quantized, and otherwise the narrowest dtype of the weights."""
    tensors = [x for graph in model.subgraphs for x in graph.tensors or ()]
    if any(not gpu.is_constant(model, x) and x.quantization and x.quantization.scale is not None for x in tensors):
        return FULL_INTEGER
    dtypes = {_DTYPE_NAMES.get(x.type) for x in tensors if gpu.is_constant(model, x)}
    return next((name for name in ("int4", "int8", "float16") if name in dtypes), None)


def _read_signatures(model: schema.ModelT) -> list[Signature]:
    signatures = []
    for definition in model.signatureDefs or ():
        tensors, sides = model.subgraphs[definition.subgraphIndex].tensors, (definition.inputs, definition.outputs)
        inputs, outputs = ([(x.name, tensors[x.tensorIndex]) for x in side or ()] for side in sides)
        signatures.append(_create_signature(_decode_name(definition.signatureKey), inputs, outputs))
    if signatures:
        return signatures
    main = model.subgraphs[0]
    inputs, outputs = ([(main.tensors[i].name, main.tensors[i]) for i in side] for side in (main.inputs, main.outputs))
    return [_create_signature(None, inputs, outputs)]


def _create_signature(name: str | None, inputs: NamedTensors, outputs: NamedTensors) -> Signature:
    input_tensors, output_tensors = ([_describe_tensor(*pair) for pair in side] for side in (inputs, outputs))
    specs = [InputSpec(name=x.name, dtype=x.dtype, shape=_get_shape(t)) for x, (_, t) in zip(input_tensors, inputs)]
    return Signature(name, input_tensors, output_tensors, specs)


def _describe_tensor(name: bytes | None, tensor: schema.TensorT) -> Tensor:
    shape = _get_shape(tensor) if tensor.shapeSignature is None else tensor.shapeSignature
    return Tensor(_decode_name(name), _DTYPE_NAMES.get(tensor.type, "unknown"), format_shape(shape))


def _get_shape(tensor: schema.TensorT) -> list[int]:
    return [] if tensor.shape is None else list(map(int, tensor.shape))


def _decode_name(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


def _find_litert_js_exclusion(signature: Signature) -> str | None:
    """Return the reason that LiteRT.js cannot call `signature`, or None."""
    for tensor in (*signature.inputs, *signature.outputs):
        if tensor.dtype not in _LITERT_JS_DTYPES:
            return f'LiteRT.js passes only float32, int32 and uint8, and "{tensor.name}" is {tensor.dtype}.'
    return None
