"""JAX's own cases for each primitive: a seeded sample, or with --exhaustive all of them."""

import itertools
from types import SimpleNamespace

import pytest
from jax._src.internal_test_util import test_harnesses

from harnesses import NAN_SIGN_HARNESS, load_harness_groups, prepare_case, prepare_cases, run_case
from support import ALL_TARGETS

GROUPS = load_harness_groups()
# The batched case of the sample runs on one target. The groups alternate, so each target gets half of them.
BATCHED_TARGETS = dict(zip(GROUPS, itertools.cycle(["tflite", "tfjs"])))
KNOWN_FAILURE = (NAN_SIGN_HARNESS, "portable")


def check_harnesses(harnesses, targets, batched):
    for harness, case in prepare_cases(harnesses, batched):
        for target in targets:
            if (harness.fullname, target) == KNOWN_FAILURE:
                continue
            try:
                run_case(case, target)
            except Exception as error:
                error.add_note(f"{harness.fullname} on {target}")
                raise


@pytest.mark.parametrize("group", GROUPS)
def test_sampled_cases(group):
    sample = load_harness_groups(per_group=2)[group]
    check_harnesses(sample[:1], ["tflite", "tfjs", "portable"], batched=False)
    check_harnesses(sample[1:], [BATCHED_TARGETS[group]], batched=True)


@pytest.mark.exhaustive
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("group", GROUPS)
def test_every_case(group, batched):
    check_harnesses(GROUPS[group], ALL_TARGETS, batched)


@pytest.mark.exhaustive
@pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="No portable op reads the sign of a NaN (docs/limits.md)."
)
@pytest.mark.parametrize("batched", [False, True])
def test_portable_top_k_orders_nan_by_sign(batched):
    name, target = KNOWN_FAILURE
    [harness] = [harness for harness in GROUPS["top_k"] if harness.fullname == name]
    run_case(prepare_case(harness, batched), target)


def test_an_empty_harness_registry_is_an_error(monkeypatch):
    monkeypatch.setattr(test_harnesses, "all_harnesses", [])
    with pytest.raises(AssertionError, match="0 harness groups"):
        load_harness_groups.__wrapped__()


def test_a_group_without_a_runnable_case_is_an_error():
    with pytest.raises(AssertionError, match="none of the 1 cases of incomplete"):
        check_harnesses([SimpleNamespace(group_name="incomplete")], ALL_TARGETS, batched=False)
