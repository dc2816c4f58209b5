"""The graphs that the targets' workaround passes produce. The runtime tests check that these graphs are correct."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from edge_export.export_passes import run_export_passes
from noxla.compiler import TARGETS
from noxla.targets.tfjs import target as tfjs
from noxla.targets.tflite import target as tflite
from passes.rewrite_cases import WEIGHTS, XY, X, make_inputs
from passes.test_rewrites import format_ops
from support import lower_function

INTEGERS, BATCHES = make_inputs((2, 3, 4), dtype=np.int32), make_inputs((2, 4, 8))
UPDATE = [*make_inputs((4, 8), (1, 8)), np.int32(0)]

# name: (target, function, inputs, expected graph)
CASES = {
    "gpu_dynamic_update": (
        "tflite",
        lambda x, y, i: lax.dynamic_update_slice(x, y, (i, 0), allow_negative_indices=False),
        UPDATE,
        "Reshape[1] ConcatV2[2] Cast DynamicUpdateSlice[4,8]",
    ),
    "gpu_integer_constant": ("tflite", lambda x: x + 100_000, INTEGERS, "Reshape[] AddV2[2,3,4]"),
    "gpu_cumsum": ("tflite", lambda x: lax.cumsum(x, 1, reverse=True), X, "Reshape[] Cumsum[4,8]"),
    "gpu_reverse": ("tflite", lambda x: x[:, ::-1], X, "Reshape[1] ReverseV2[4,8]"),
    "gpu_pad": ("tflite", lambda x: jnp.pad(x, 1), BATCHES, "Reshape[2,1,4,8] Pad[4,1,6,10] Reshape[4,6,10]"),
    "gpu_nonzero_pad": ("tflite", lambda x: jnp.pad(x, 1, constant_values=2), X, "Reshape[2,2] PadV2[6,10]"),
    "gpu_bitcast": (
        "tflite",
        lambda x: lax.bitcast_convert_type(x, np.int32),
        X,
        "Reshape[1,1,1,1,32] Bitcast Reshape[4,8]",
    ),
    "gpu_reduced_sum": (
        "tflite",
        lambda x, y: (x + y, (x + y).sum(1)),
        XY,
        "Reshape[1,1,1,4,8] AddV2 Reshape[4,8] Sum[4,1] Reshape[4]",
    ),
    "gpu_channel_padding": (
        "tflite",
        lambda x, y: (x / y).sum(1),
        make_inputs((4, 5), (4, 5)),
        "Reshape[1,1,1,4,5] RealDiv Reshape[4,5] Sum[4,1] Reshape[4]",
    ),
    "gpu_fusion_barrier": ("tflite", lambda x: (y := x @ WEIGHTS, y + WEIGHTS[0]), X, "FusedMatMul Sub"),
    "computed_weight_layout": (
        "tflite",
        lambda x, k: lax.conv_general_dilated(x, k, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")),
        make_inputs((1, 4, 4, 2), (3, 3, 2, 5)),
        "Transpose[5,3,3,2] Reshape[5] FusedConv2D[1,4,4,5]",
    ),
    "constant_matmul_operand": (
        "tflite",
        lambda x: x @ np.stack([WEIGHTS, -WEIGHTS]),
        BATCHES,
        "Reshape[2,8,8] BatchMatMulV2[2,4,8]",
    ),
    "aliased_outputs": ("tflite", lambda x: (x, x + 1, x + 1), X, "Reshape AddV2 Reshape"),
    "materialized_cast": ("tfjs", lambda x: x.astype(np.float32), INTEGERS, "Cast Mul Identity"),
    "integer_transpose": (
        "tfjs",
        lambda x: x.transpose(2, 1, 0),
        make_inputs((2, 3, 4), dtype=np.uint8),
        "Cast Mul Transpose[4,3,2] Cast Identity",
    ),
    "copied_output": ("tfjs", lambda x: x, X, "Identity"),
    "zero_factor": ("tensorflow", lambda x: x * 0, X, "OpaqueScalar[] AddV2 Mul[4,8]"),
    "consecutive_offsets": ("tensorflow", lambda x: (x + 1e8) - 1e8, X, "AddV2 Maximum AddV2"),
    "infinite_constant": ("portable", lambda x: x == np.inf, X, "OpaqueScalar[] Mul Exp Equal[4,8]"),
}


def compile_for_export(target, function, inputs):
    graph = lower_function(function, *inputs, target=target)
    dtypes = [x.dtype for x in graph.inputs], [y.dtype for y in graph.outputs]
    export_passes = {"tflite": tflite.get_export_passes(*dtypes), "tfjs": tfjs.get_export_passes(())}
    return run_export_passes(graph, export_passes.get(target, []), TARGETS[target])


@pytest.mark.parametrize("name", CASES)
def test_a_workaround_produces_the_expected_graph(name):
    target, function, inputs, expected = CASES[name]
    assert format_ops(compile_for_export(target, function, inputs)) == expected
