"""The pretrained examples, in each format and precision."""

import importlib
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import create_timer, print_header, print_row
from support.environments import ROOT

EXAMPLES = ("resnet", "minilm", "smollm", "whisper")


def measure_milliseconds(example, model):
    """Return the latency of a call on the example's input or, for the language model, of one token."""
    if hasattr(example, "generate_text"):
        functions = (model["prefill"], model["decode"]) if model.path.suffix == ".tflite" else (model, model)
        return 1e3 / example.generate_text(*functions, max_tokens=12)[1]
    args = example.create_example_inputs()
    timer = create_timer(lambda: model(*args))
    return 1e3 * min(timer(1) for _ in range(2 if timer(1) > 1 else 10))


def benchmark_pretrained():
    sys.path.insert(0, str(ROOT / "examples"))
    print_header("Pretrained", "model", "format", "precision", "MB", "ms", "error", "export and verification (s)")
    for name in EXAMPLES:
        example = importlib.import_module(name)
        for suffix in (".tflite", ".tfjs"):
            for quantize in (None, "float16", "int8"):
                with tempfile.TemporaryDirectory() as directory:
                    start = time.perf_counter()
                    model = example.export_model(Path(directory, name + suffix), quantize)
                    seconds, report = time.perf_counter() - start, model.report
                    error = max(function.verification.error for function in report.functions)
                    cells = report.bytes / 1e6, measure_milliseconds(example, model), f"{error:.0e}", seconds
                    print_row(name, report.format, quantize or "float32", *cells)
        del sys.modules[name]
