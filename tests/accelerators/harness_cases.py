"""Samples of JAX's primitive test cases, for runtimes that accept only some input and output dtypes."""

import random

import numpy as np
import pytest

from harnesses import load_harness_groups, try_prepare_case


def list_groups(dtypes, stride):
    """Return a pytest parameter for each primitive that has cases in `dtypes`. Every `stride`th is not exhaustive."""
    names = sorted(
        name for name, group in load_harness_groups().items() if any(harness.dtype in dtypes for harness in group)
    )
    assert names, f"no harness has a dtype in {dtypes}"
    return [pytest.param(name, marks=[pytest.mark.exhaustive] * bool(i % stride)) for i, name in enumerate(names)]


def iterate_cases(group_name, input_dtypes, output_dtypes):
    """Yield (name, static case) in a seeded order, for the cases that have only these dtypes."""
    harnesses = [harness for harness in load_harness_groups()[group_name] if harness.dtype in input_dtypes]
    for harness in random.Random(0).sample(harnesses, len(harnesses)):
        if case := try_prepare_case(harness):
            ((args, outputs),) = case[2]
            if all(x.dtype in input_dtypes for x in args) and all(y.dtype in output_dtypes for y in outputs):
                yield harness.fullname, case


def has_finite_inputs(case):
    return all(np.isfinite(x).all() for args, _ in case[2] for x in args)


def has_nonempty_outputs(case):
    return all(y.size for _, outputs in case[2] for y in outputs)
