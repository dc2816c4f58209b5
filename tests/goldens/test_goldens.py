"""Stored models keep working, and new exports agree with them."""

import json
import shutil

import jax
import numpy as np
import pytest

from goldens import store
from goldens.cases import CASES
from noxla.compiler import TARGETS

GOLDEN_DIRECTORIES = sorted(store.STORED_DIRECTORY.iterdir())
for_each_golden = pytest.mark.parametrize("directory", GOLDEN_DIRECTORIES, ids=lambda directory: directory.name)


def test_every_case_has_a_golden():
    assert [directory.name for directory in GOLDEN_DIRECTORIES] == sorted(CASES)


@for_each_golden
def test_a_golden_is_unchanged_and_matches_its_stored_results(directory):
    record = store.read_record(directory)
    assert store.compute_digests(directory) == record["digests"]
    for target in record["ops"]:
        store.check_golden(directory, target)


@for_each_golden
def test_a_new_export_matches_its_golden(directory, tmp_path):
    with jax.enable_x64(CASES[directory.name].x64):
        targets = store.export_case(CASES[directory.name], tmp_path)
    for target in targets:
        store.check_golden(directory, target, tmp_path)


def find_uncovered_ops(target, ops):
    return set(ops) - {
        op for directory in GOLDEN_DIRECTORIES for op in store.read_record(directory)["plain_ops"].get(target, ())
    }


@pytest.mark.parametrize("target", TARGETS)
def test_every_op_that_can_be_emitted_is_in_a_golden(target):
    assert not find_uncovered_ops(target, TARGETS[target].ops)
    assert find_uncovered_ops(target, [*TARGETS[target].ops, "NewOp"]) == {"NewOp"}


@pytest.fixture
def golden_copy(tmp_path):
    return shutil.copytree(store.STORED_DIRECTORY / "fft", tmp_path / "fft")


def test_a_changed_output_is_detected(golden_copy):
    np.savez(golden_copy / "outputs.tflite.npz", *(y * 1.001 for y in store.load_arrays(golden_copy, "outputs.tflite")))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        store.check_golden(golden_copy, "tflite")


def test_a_changed_op_list_is_detected(golden_copy):
    record = store.read_record(golden_copy)
    record["ops"]["tfjs"].append("FFT")
    (golden_copy / store.RECORD_FILE).write_text(json.dumps(record))
    with pytest.raises(AssertionError, match="the ops have changed"):
        store.check_golden(golden_copy, "tfjs")


def test_a_golden_is_never_rewritten():
    with pytest.raises(SystemExit, match="never rewritten"):
        store.add_golden("fft")
