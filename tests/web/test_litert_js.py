"""Static .tflite files in LiteRT.js on wasm, in Chromium."""

import jax
import numpy as np
import pytest

import edge_export
from accelerators.gpu_cases import CONTROL_FLOW
from accelerators.harness_cases import has_nonempty_outputs, iterate_cases, list_groups
from support import assert_close, get_port_names

# LiteRT.js rejects a file that has a bool, int8 or int16 input or output.
DTYPES = (np.float32, np.complex64, np.int32, np.uint32)


def check_in_litert_js(browser, directory, function, args, expected_outputs):
    path = edge_export.to_tflite(
        function, args, directory / "m.tflite", verify=False, **get_port_names(function, args)
    ).path
    for actual, expected in zip(browser.run_tflite(path, args), expected_outputs, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("group_name", list_groups(DTYPES, stride=4))
def test_a_primitive_matches_jax(browser, tmp_path, group_name):
    """Outputs are not empty, because LiteRT.js cannot allocate a buffer of 0 bytes."""
    cases = iterate_cases(group_name, DTYPES, (*DTYPES, np.bool_))
    name, case = next((name, case) for name, case in cases if has_nonempty_outputs(case))
    function, _, [(args, expected_outputs)] = case
    print(name)

    def cast_bool_outputs(*inputs):
        return [y.astype(np.int32) if y.dtype == np.bool_ else y for y in jax.tree.leaves(function(*inputs))]

    check_in_litert_js(browser, tmp_path, cast_bool_outputs, args, expected_outputs)


@pytest.mark.parametrize("name", ["gru", "nested loops", "branches in a loop"])
def test_control_flow_matches_jax(browser, tmp_path, name):
    function, *args = CONTROL_FLOW[name]
    check_in_litert_js(browser, tmp_path, function, args, jax.tree.leaves(jax.jit(function)(*args)))
