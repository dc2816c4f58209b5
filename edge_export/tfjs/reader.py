"""Reading a TF.js model that noxla wrote. A corrupt model, or one from another converter, is an error."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

from edge_export.embedded_test_vector import InputSpec
from edge_export.model_info import ModelInfo, Signature
from edge_export.report import DEFAULT_NAME, Report, Tensor
from edge_export.tfjs.shards import MODEL, SHARD_NAME, read_metadata
from edge_export.versions import read_versions

_NON_COMPUTE_OPS = ("Const", "Placeholder", "Identity")


def read_model_info(path: Path) -> ModelInfo:
    try:
        metadata = read_metadata(path)
    except ValueError as error:
        raise ValueError(f"{path / MODEL} is truncated or is not JSON.") from error
    except LookupError, TypeError:
        metadata = {}
    versions = read_versions(metadata, path / MODEL)
    try:
        inputs, outputs = (
            [Tensor(x["name"], x["dtype"], x["shapeText"]) for x in metadata[side]] for side in ("inputs", "outputs")
        )
        specs = [InputSpec(name=x["name"], dtype=x["carrier"], shape=x["exampleShape"]) for x in metadata["inputs"]]
        shards = [name for name in metadata["shards"] if SHARD_NAME.fullmatch(name)]
        files = {name: path / name for name in (MODEL, *shards)}
        backends = dict.fromkeys(metadata["backends"]) | metadata["excluded"]
        signatures = [Signature(DEFAULT_NAME, inputs, outputs, specs)]
        model = ModelInfo(files, signatures, versions, metadata["quantize"], backends, metadata["example"])
        expected_bytes = metadata["weightBytes"]
    except (LookupError, TypeError) as error:
        raise ValueError(f"{path / MODEL} was not written by edge_export.to_tfjs.") from error
    if missing := [name for name in shards if not files[name].is_file()]:
        raise FileNotFoundError(f"{path} lacks the weights file {missing[0]}.")
    if (actual_bytes := sum(files[name].stat().st_size for name in shards)) != expected_bytes:
        raise ValueError(f"The weights in {path} are truncated or corrupt: {actual_bytes} bytes, not {expected_bytes}.")
    return model


def read_report(path: Path) -> Report:
    model = read_model_info(path)
    topology = json.loads((path / MODEL).read_bytes())["modelTopology"]
    nodes = [*topology["node"], *(node for body in topology["library"]["function"] for node in body["nodeDef"])]
    op_counts = Counter(node["op"] for node in nodes if node["op"] not in _NON_COMPUTE_OPS)
    return replace(model.create_report(path, "TF.js", op_counts), backends=model.backends)
