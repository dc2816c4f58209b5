"""One of JAX's own float32, int32 or bool cases for each primitive, in float16."""

import functools
import random

import jax
import numpy as np
import pytest

from harnesses import load_harness_groups
from support import as_array
from support.float16 import check_in_float16, find_overflowing_constants, round_to_float16

DTYPES = ("float32", "int32", "bool")
# About 30 units in the last place, for the rounding errors that a long formula accumulates.
TOLERANCE = 3e-2
CANDIDATES = {
    group: candidates
    for group, harnesses in load_harness_groups().items()
    if (candidates := [harness for harness in harnesses if np.dtype(harness.dtype).name in DTYPES])
}
assert CANDIDATES, f"no harness has a dtype in {DTYPES}"


def has_float16_range(x):
    x = as_array(x)
    return bool((np.isfinite(round_to_float16(x)) == np.isfinite(x)).all())


@functools.cache
def sample_case(group):
    """Return the first of the shuffled cases whose operands have no NaN, and whose values are in float16's range."""
    for harness in random.Random(0).sample(CANDIDATES[group], len(CANDIDATES[group])):
        args = [as_array(x) for x in harness.dyn_args_maker(np.random.RandomState(0))]
        results = jax.tree.leaves(jax.jit(harness.dyn_fun)(*args))
        is_readable = all(y.dtype != np.int16 for y in results)  # CompiledModel's Python binding has no int16
        if is_readable and all(map(has_float16_range, (*args, *results))) and not any((x != x).any() for x in args):
            return harness.dyn_fun, args
    raise AssertionError(f"no case of {group} is in float16's range")


@pytest.mark.parametrize("group", CANDIDATES)
def test_a_sample_in_float16(group, tmp_path):
    fn, args = sample_case(group)
    assert find_overflowing_constants(fn, *args) == []
    check_in_float16(fn, *args, directory=tmp_path, tolerance=TOLERANCE)
