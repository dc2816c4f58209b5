"""The default .tflite file on LiteRT's GPU accelerator with CPU fallback. SwiftShader is the GPU."""

import os

import jax
import numpy as np
import pytest
from jax import lax

import edge_export
from accelerators.gpu_cases import CONTROL_FLOW, OP_REGRESSIONS, SYMBOLIC_SIZES
from accelerators.harness_cases import has_finite_inputs, iterate_cases, list_groups
from accelerators.random_programs import create_program
from benchmarks import zoo
from harnesses import run_case
from support import assert_matches_jax, count_gpu_ops, sample_normal
from support.gpu import call_in_gpu_process

DTYPES = (np.float32, np.complex64, np.int32, np.uint32, np.bool_)


def test_the_gpu_runs_a_network(tmp_path):
    def run_network(x):
        x = lax.conv_general_dilated(
            x, sample_normal(3, 3, 3, 8), (2, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        return jax.nn.softmax(jax.nn.relu(x + 1).mean((1, 2)) @ sample_normal(8, 5))

    model = edge_export.to_tflite(run_network, sample_normal(1, 8, 8, 3), tmp_path / "m.tflite", verify=False)
    assert count_gpu_ops(model.path) == sum(model.report.ops.values())
    assert_matches_jax(run_network, sample_normal(1, 8, 8, 3), targets="gpu")


def test_a_crash_fails_only_its_own_call():
    with pytest.raises(AssertionError, match="crashed"):
        call_in_gpu_process(os._exit, 1)
    assert call_in_gpu_process(abs, -1) == 1


@pytest.mark.parametrize("group_name", list_groups(DTYPES, stride=3))
def test_a_primitive_matches_jax(group_name):
    """Inputs are finite, because a shader need not propagate NaN or infinity."""
    cases = iterate_cases(group_name, DTYPES, DTYPES)
    name, case = next((name, case) for name, case in cases if has_finite_inputs(case))
    print(name)
    run_case(case, "gpu")


@pytest.mark.parametrize("name", OP_REGRESSIONS | CONTROL_FLOW)
def test_a_program_matches_jax(name):
    function, *args = (OP_REGRESSIONS | CONTROL_FLOW)[name]
    assert_matches_jax(function, *args, targets=("gpu", "tflite"))


@pytest.mark.parametrize("name", SYMBOLIC_SIZES)
def test_symbolic_sizes_that_are_set_before_the_first_call(name):
    assert_matches_jax(
        SYMBOLIC_SIZES[name],
        sample_normal(2, 5, 6),
        shapes=["b, n, 6"],
        also=[(sample_normal(3, 37, 6),)],
        targets="gpu",
    )


@pytest.mark.parametrize("name", ["lstm", "policy", "detector_head"])
def test_a_zoo_model_matches_jax(name):
    function, args = zoo.CASES[name]()
    assert_matches_jax(function, *args, targets="gpu")


@pytest.mark.parametrize(
    "seeds", [range(12), *(pytest.param(range(s, s + 100), marks=pytest.mark.exhaustive) for s in range(12, 2012, 100))]
)
def test_random_programs_match_jax(seeds):
    for seed in seeds:
        function, args = create_program(seed)
        try:
            assert_matches_jax(function, *args, targets="gpu")
        except Exception as error:
            error.add_note(f"seed: {seed}")
            raise


def test_a_strided_slice_that_keeps_one_element_of_an_axis():
    assert_matches_jax(lambda x: lax.slice(x, (0, 0), (4, 2), (2, 3)), sample_normal(4, 2), targets=("gpu", "tflite"))
