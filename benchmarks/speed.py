"""The run time of exported models, compared with the baselines'."""

import functools
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks import others, runtimes, zoo
from benchmarks.exports import BASELINES, OUTPUT_DIRECTORY, export_in_subprocess, get_exported_path, load_case
from benchmarks.timing import measure_interleaved, print_header, print_row
from support import assert_close

SUITES = {"zoo": zoo.CASES, "others": others.CASES}
BATCHED_MODELS = (
    "resnet18",
    "mobilenet_v2",
    "vit_tiny",
    "bert_mini",
    "lstm",
    "unet",
    "keyword_spotter",
    "channels_first",
)


def measure_milliseconds(model, converters, load):
    """Return each converter's latency. A baseline is included only if its model runs and matches JAX."""
    _, args, expected_outputs = load_case(model)
    timers = {}
    for converter in converters:
        try:
            results, timer = load(get_exported_path(model, converter), args)
            for actual, expected in zip(results, expected_outputs, strict=True):
                assert_close(actual, expected)
            timers[converter] = timer
        except Exception:
            if not converter.startswith(BASELINES):
                raise
    return measure_interleaved(timers)


def compare_converters(title, candidates, baselines, create_loader, suites=SUITES):
    """Print a table for each suite, and return each model's speedup over the fastest baseline."""
    speedups = {}
    for suite, models in suites.items():
        print_header(f"{title}, {suite} (ms)", "model", *baselines, *candidates, "speedup")
        for model in models:
            times = measure_milliseconds(model, [*baselines, *candidates], create_loader())
            if baseline_times := [times[baseline] for baseline in baselines if baseline in times]:
                speedups[model] = min(baseline_times) / times[candidates[-1]]
            print_row(model, *map(times.get, [*baselines, *candidates]), speedups.get(model))
        mean = statistics.geometric_mean(speedups[model] for model in models if model in speedups)
        print_row("geometric mean", *[""] * len([*baselines, *candidates]), mean)
    return speedups


def benchmark_tflite():
    return compare_converters(
        "LiteRT", ["noxla.tflite"], [f"{baseline}.tflite" for baseline in BASELINES], lambda: runtimes.load_in_litert
    )


def benchmark_web():
    from web.browser import launch_browser

    with tempfile.TemporaryDirectory() as directory, launch_browser(root := Path(directory)) as browser:
        (root / "models").symlink_to(OUTPUT_DIRECTORY)
        shutil.copy(Path(__file__).with_name("browser.html"), root)

        def create_loader_on_new_page():
            browser.open(browser.get_url(root / "browser.html"))
            return lambda path, args: runtimes.load_in_chromium(
                browser, root / "models" / path.relative_to(OUTPUT_DIRECTORY), args
            )

        return compare_converters(
            "Chromium",
            ["noxla.tflite", "noxla.tfjs"],
            [f"{baseline}.tflite" for baseline in BASELINES],
            create_loader_on_new_page,
        )


def benchmark_tensorflow():
    compare_converters(
        "TensorFlow", ["noxla.tf"], ["legacy.tf"], lambda: runtimes.load_in_tensorflow, {"zoo": zoo.CASES}
    )


def benchmark_symbolic_batch():
    compare_converters(
        "A symbolic batch",
        ["symbolic.tflite"],
        ["noxla.tflite"],
        lambda: runtimes.load_in_litert,
        {"zoo": BATCHED_MODELS},
    )


def benchmark_export_cost():
    converters = ("native.tflite", "noxla.tflite", "noxla.tfjs")
    print_header("Export (seconds, peak GB)", "model", *converters)
    for model in ("resnet18", "bert_mini", "decode_step"):
        costs = map(functools.partial(export_in_subprocess, model), converters)
        print_row(model, *(f"{seconds:.2f} s, {peak:.2f} GB" for seconds, peak in costs))
