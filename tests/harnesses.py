"""The primitive test cases that ship inside the `jax` package, run through the real runtimes.

python tests/harnesses.py tflite --only scatter --per-group 5
"""

import argparse
import collections
import functools
import itertools
import random
import re
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from jax._src.internal_test_util import test_harnesses

from noxla import UnsupportedError
from noxla_rules.registry import UNSUPPORTED
from support import ALL_TARGETS, assert_close, export_and_load

# Their results are not unique, so the tests of linear algebra and of sorting check them in other ways.
NON_UNIQUE_GROUPS = {"qr", "svd", "eig", "eigh", "approx_top_k", "cholesky"}
TOLERANCE = {"bfloat16": 4e-2, "float16": 1e-2}
# JAX 0.12 has about 140 groups. Far fewer means that its internal registry or its filter has changed.
MIN_GROUP_COUNT = 120
# This case orders NaN by its sign, which some runtimes cannot read.
NAN_SIGN_HARNESS = "top_k_sort_inf_nan_inshape_float32_5_k_5"


def has_unique_result(harness):
    has_ties = harness.group_name == "sort" and harness.params["num_arrays"] > 1 and not harness.params["is_stable"]
    return harness.group_name not in NON_UNIQUE_GROUPS and not has_ties


@functools.cache
def load_harness_groups(per_group=None, seed=0, only=""):
    """Return the harnesses of each primitive. They are sorted, because JAX's order differs between processes."""
    groups = collections.defaultdict(list)
    for harness in sorted(test_harnesses.all_harnesses, key=lambda harness: harness.fullname):
        if harness.filter("cpu") and has_unique_result(harness) and re.search(only, harness.fullname):
            groups[harness.group_name].append(harness)
    min_count = 1 if only else MIN_GROUP_COUNT
    assert len(groups) >= min_count, f"{len(groups)} harness groups match {only=}; expected at least {min_count}"
    rng = random.Random(seed)
    return {name: rng.sample(group, min(per_group or len(group), len(group))) for name, group in groups.items()}


def prepare_case(harness, batched=False):
    """Return (fn, polymorphic shapes, [(args, JAX's results)]). Raises if JAX itself cannot run the case."""
    samples = [harness.dyn_args_maker(np.random.RandomState(seed)) for seed in range(3 if batched else 1)]
    samples = [tuple(np.asarray(jax.numpy.asarray(x)) for x in sample) for sample in samples]
    fn, shapes, input_sets = harness.dyn_fun, None, samples[:1]
    if batched and samples[0]:
        args = tuple(map(np.stack, zip(*samples)))
        fn, shapes = jax.vmap(fn), ("b, ...",) * len(args)
        input_sets = [args, tuple(np.concatenate([x, x[:2]]) for x in args)]
        jax.eval_shape(fn, *jax.export.symbolic_args_specs(args, shapes))
    return fn, shapes, [(args, list(map(np.asarray, jax.tree.leaves(jax.jit(fn)(*args))))) for args in input_sets]


def try_prepare_case(harness, batched=False):
    """Return the result of `prepare_case`, or None if JAX itself cannot run the case."""
    try:
        return prepare_case(harness, batched)
    except Exception:
        return None


def prepare_cases(harnesses, batched=False):
    """Yield (harness, case) for each harness that JAX can run. Raises if there are harnesses and JAX can run none."""
    errors = []
    for harness in harnesses:
        try:
            case = prepare_case(harness, batched)
        except Exception as error:
            errors.append(error)
        else:
            yield harness, case
    if harnesses and len(errors) == len(harnesses):
        raise AssertionError(f"JAX can run none of the {len(errors)} cases of {harnesses[0].group_name}") from errors[0]


def run_case(case, target):
    fn, shapes, input_sets = case
    with tempfile.TemporaryDirectory() as directory:
        run = export_and_load(fn, input_sets[0][0], target, directory, shapes)
        for args, expected_outputs in input_sets:
            for actual, expected in zip(run(*args), expected_outputs, strict=True):
                assert_close(actual, expected, TOLERANCE.get(expected.dtype.name))


def get_outcome(case, target):
    try:
        run_case(case, target)
    except Exception as error:
        statuses = {UnsupportedError: "rejected", AssertionError: "wrong"}
        return statuses.get(type(error), "failed"), f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return "ok", ""


def render_coverage_page(outcomes, targets):
    def format_cell(counts):
        others = (f", {count} {status}" for status, count in counts.items() if status != "ok")
        return f"{counts['ok']}/{counts.total()}{''.join(others)}"

    names_by_reason = collections.defaultdict(list)
    for name, (reason, _) in UNSUPPORTED.items():
        names_by_reason[reason].append(f"`{name}`")
    rows = [["primitive", *targets], ["---"] * (len(targets) + 1)]
    rows += [[group, *map(format_cell, row.values())] for group, row in outcomes.items()]
    lines = [
        "# Coverage\n",
        f"How many of JAX {jax.__version__}'s own cases for each primitive give JAX's results in the real runtimes.",
        "Control flow, and results that are not unique, have tests of their own. [limits.md](limits.md) explains the",
        "differences. This page is written by:\n",
        f"```sh\n.venv/bin/python {' '.join(sys.argv)}\n```\n",
        *(f"| {' | '.join(row)} |" for row in rows),
        "\n## Rejected primitives\n\n| primitives | reason |\n| --- | --- |",
        *(f"| {', '.join(names)} | {reason} |" for reason, names in names_by_reason.items()),
    ]
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+", choices=ALL_TARGETS)
    parser.add_argument("--only", default="", help="a pattern that case names must contain")
    parser.add_argument("--per-group", type=int, help="sample this many cases of each primitive")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batched", action="store_true", help="under vmap, with a symbolic batch")
    parser.add_argument("--page", type=Path, help="write the outcomes as docs/coverage.md has them")
    options = parser.parse_args()
    outcomes = collections.defaultdict(lambda: {target: collections.Counter() for target in options.targets})
    for index, harness in enumerate(
        itertools.chain(*load_harness_groups(options.per_group, options.seed, options.only).values())
    ):
        if index % 200 == 0:
            jax.clear_caches()
        case = try_prepare_case(harness, options.batched)
        for target in options.targets if case else ():
            status, detail = get_outcome(case, target)
            outcomes[harness.group_name][target][status] += 1
            if status != "ok":
                print(status, target, harness.fullname, detail, sep="\t", flush=True)
    totals = {
        target: sum((row[target] for row in outcomes.values()), collections.Counter()) for target in options.targets
    }
    print(totals)
    if options.page:
        options.page.write_text(render_coverage_page({**outcomes, "**all**": totals}, options.targets))


if __name__ == "__main__":
    main()
