"""Writing a TF.js graph model: model.json, the weight shards and the loader."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edge_export.embedded_test_vector import TestVector
from edge_export.signature.entry_point import EntryPoint, Port
from edge_export.tfjs import backend_support, metadata, workaround_budget
from edge_export.tfjs.graph_def import DTYPES, GraphDefBuilder, create_node_def, encode_shape
from edge_export.tfjs.quantization import ENCODINGS, quantize_graph
from edge_export.tfjs.shards import MODEL, MODULE, TYPES, compute_digest, write_shards
from edge_export.versions import VERSION_METADATA
from noxla_rules.value import Value


def _describe_weight(name: str, array: np.ndarray) -> dict[str, Any]:
    if encoding := ENCODINGS.get(array.dtype.name):
        return {"name": name, "shape": array.shape, "dtype": "float32", "quantization": encoding}
    return {"name": name, "shape": array.shape, "dtype": array.dtype.name}


def _describe_tensors(ports: Sequence[Port], names: Sequence[str], values: Sequence[Value]) -> dict[str, Any]:
    return {
        port.name: {"name": f"{name}:0", "dtype": DTYPES[x.dtype.name], "tensorShape": encode_shape(x.shape)}
        for port, name, x in zip(ports, names, values)
    }


def write_model(entry: EntryPoint, directory: Path, quantize: str | None, test_vector: TestVector | None) -> None:
    """Write the shards, the loader and model.json.

    Args:
        quantize: "float16" or "int8", to store large weights in that dtype.
        test_vector: the expected results, against which `noxla serve` checks each backend.
    """
    repaired = workaround_budget.select_workarounds(entry)
    model, graph = GraphDefBuilder(repaired), quantize_graph(entry.graph, quantize) if quantize else entry.graph
    inputs = [model.create_name() for _ in graph.inputs]
    placeholders = [
        create_node_def(name, "Placeholder", dtype=x.dtype, shape={"shape": encode_shape(x.shape)})
        for name, x in zip(inputs, graph.inputs)
    ]
    nodes, outputs = model.encode_main_graph(graph, inputs)
    weights = model.weights
    arrays = list(weights.values())
    shards, interface = write_shards(arrays, directory), metadata.describe_interface(entry)
    sources = {MODULE: metadata.generate_loader(shards).encode(), TYPES: metadata.generate_types(interface).encode()}
    noxla_metadata = {
        **VERSION_METADATA,
        **interface,
        **backend_support.describe_backends(entry, repaired),
        "isAsync": bool(model.functions),
        "quantize": quantize,
        "shards": shards,
        "weightBytes": sum(array.nbytes for array in arrays),
        "digests": {name: compute_digest(source) for name, source in sources.items()},
        "example": test_vector,
    }
    description = {
        "format": "graph-model",
        "generatedBy": "noxla",
        "userDefinedMetadata": {"noxla": noxla_metadata},
        "signature": {
            "inputs": _describe_tensors(entry.inputs, inputs, graph.inputs),
            "outputs": _describe_tensors(entry.outputs, outputs, graph.outputs),
        },
        "modelTopology": {"node": placeholders + nodes, "library": {"function": model.functions}, "versions": {}},
        "weightsManifest": [{"paths": shards, "weights": list(map(_describe_weight, weights, arrays))}],
    }
    files = sources | {MODEL: json.dumps(description, separators=(",", ":")).encode()}
    for name, contents in files.items():
        (directory / name).write_bytes(contents)
