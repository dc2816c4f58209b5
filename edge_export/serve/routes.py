"""The table from URL path to content for the page of one model."""

import json
from pathlib import Path

import numpy as np

from edge_export.embedded_test_vector import OutputSample, decode_values, generate_inputs
from edge_export.format import FORMATS, locate_model

type Content = Path | bytes
_PAGE_DIRECTORY = Path(__file__).with_name("page")


def build_routes(path: Path) -> dict[str, Content]:
    format_info, path = locate_model(path)
    if not format_info.browser_runtime:
        supported = " or ".join(info.title for info in FORMATS.values() if info.browser_runtime)
        raise ValueError(f"{path} is a {format_info.title}. A browser runs only a {supported} model.")
    model = format_info.load_reader().read_model_info(path)
    runtime_files = format_info.load_browser().list_runtime_files(path)
    signature, test_vector = model.signatures[0], model.test_vector
    specs = signature.input_specs
    inputs = generate_inputs(test_vector["inputs"] if test_vector else specs)
    description = {
        "name": path.resolve().name,
        "format": format_info.browser_runtime,
        "bytes": model.byte_count,
        "quantize": model.quantize,
        "inputs": list(map(vars, signature.inputs)),
        "outputs": list(map(vars, signature.outputs)),
        "inputSpecs": specs,
        "backends": [{"name": name, "excluded": reason} for name, reason in model.backends.items()],
        "expected": test_vector and [{**y, "values": _format_values(y)} for y in test_vector["outputs"]],
    }
    return {
        **{file.name: file for file in _PAGE_DIRECTORY.iterdir()},
        **{f"runtime/{name}": content for name, content in runtime_files.items()},
        **{f"model/{name}": file for name, file in model.files.items()},
        **{f"input/{i}": inputs[spec["name"]].astype(spec["dtype"]).tobytes() for i, spec in enumerate(specs)},
        "description.json": json.dumps(description).encode(),
    }


def _format_values(sample: OutputSample) -> list[str]:
    """Return the values as strings, since JSON has no NaN or infinity."""
    return list(map(json.dumps, decode_values(sample).astype(np.float64).tolist()))
