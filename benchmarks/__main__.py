"""Prints the tables of docs/performance.md, and draws its chart. Start it with scripts/benchmark."""

import argparse

from benchmarks import pretrained, scaling, speed
from support.environments import ROOT

SECTIONS = {
    "tflite": speed.benchmark_tflite,
    "web": speed.benchmark_web,
    "symbolic": speed.benchmark_symbolic_batch,
    "tensorflow": speed.benchmark_tensorflow,
    "export_cost": speed.benchmark_export_cost,
    "scaling": scaling.benchmark_scaling,
    "pretrained": pretrained.benchmark_pretrained,
}


def draw_speedup_chart(speedups):
    from matplotlib.figure import Figure

    models = sorted(speedups, key=speedups.get)
    figure = Figure(figsize=(7, 0.27 * len(models) + 1), layout="constrained")
    axes = figure.subplots()
    colors = ["#3b5bdb" if model in speed.SUITES["zoo"] else "#91a7ff" for model in models]
    bars = axes.barh(models, [speedups[model] - 1 for model in models], left=1, color=colors)
    axes.bar_label(bars, [f"{speedups[model]:.2f}" for model in models], padding=3)
    axes.set(xscale="log", xlim=(0.7, 16), xlabel="times as fast as the fastest baseline in LiteRT (dark: the zoo)")
    axes.set_xticks([1, 2, 4, 8], ["1", "2", "4", "8"])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs" / "speed.png", dpi=110)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"some of {', '.join(SECTIONS)}; by default, all")
section_names = parser.parse_args().sections or SECTIONS
if unknown := set(section_names) - set(SECTIONS):
    parser.error(f"unknown sections: {', '.join(unknown)}")
for name in section_names:
    results = SECTIONS[name]()
    if name == "tflite":
        draw_speedup_chart(results)
