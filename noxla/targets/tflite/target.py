"""LiteRT 1.4 and later, with or without XNNPACK, in float32 or float16, and with or without the GPU accelerator."""

from collections.abc import Sequence

import numpy as np

from noxla.ir.rewriter import Pass
from noxla.passes.legalize.dynamic_shapes import make_dynamic_shapes_pass
from noxla.passes.rule_sets import LOWERED_CLEANUP, make_lowering_rules
from noxla.targets.base import ALL_DTYPES, ANY_RANK, COMMON_OPS, F32, I8, I32, NUMBERS, Target, make_op_table
from noxla.targets.tflite import data_movement, export_passes, small_tensors, static_shapes
from noxla.targets.tflite.gpu import channel_padding, fusion_barriers, kernels, reduced_sums
from noxla.targets.tflite.prepare_arithmetic import PREPARE_ENCODING
from noxla_rules.target import CostModel, KernelQuirks, OpSupport

_LOWERING_RULES = (data_movement.lowering,)
# A workaround's own ops, and those that compute symbolic sizes, need both lowering and the workarounds.
_GPU_WORKAROUNDS = make_lowering_rules(kernels.rewrite, *_LOWERING_RULES)
# The dtypes that a file declares for its inputs and outputs, although it computes on them in int32.
NARROW_PORT_DTYPES = frozenset(map(np.dtype, ("int8", "uint8", "int16")))

TFLITE = Target(
    name="tflite",
    ops=COMMON_OPS
    | make_op_table(
        ("Sin Cos Log Exp Sqrt Rsqrt RealDiv", OpSupport(F32, 5)),
        ("AddV2", OpSupport(NUMBERS, 5)),
        ("BatchMatMulV2", OpSupport(F32 | I8, 4)),  # int8 operands give an int32 result
        ("Gelu HardSwish ReluN1To1 FusedMatMul", OpSupport(F32, 4)),
        ("BitwiseXor RightShift", OpSupport(I32, 4)),
        ("Bitcast", OpSupport(NUMBERS, ANY_RANK)),
        ("Transpose Slice StridedSlice ConcatV2 GatherV2 DynamicUpdateSlice", OpSupport(ALL_DTYPES, 5)),
        ("SelectV2 ReverseV2", OpSupport(ALL_DTYPES, 4)),
        ("Pow", OpSupport(F32, 4, limits_only_broadcasts=True)),
        ("FloorMod", OpSupport(NUMBERS, 4, limits_only_broadcasts=True)),
    ),
    quirks=KernelQuirks(
        no_explicit_convolution_padding=True,
        elementary_functions_fail_at_extremes=True,
        neg_loses_negative_zero=True,
        max_reduction_drops_nan=True,
        sparse_max_pool_clamps_infinity=True,
        softmax_needs_batch_axis=True,
        fused_pad_fails_on_empty_input=True,
        symbolic_slice_is_dynamic=True,
        symbolic_top_k_is_dynamic=True,
        may_compute_in_float16=True,
    ),
    costs=CostModel(
        max_unrolled_op_count=256,
        max_unrolled_weight_count=1 << 17,  # what stays in a core's cache between iterations
        slow_ops=frozenset({"SelectV2", "Less", "Pow", "AvgPool"}),
        min_materialized_select_size=1 << 9,
    ),
    lowering_rules=_LOWERING_RULES,
    passes_after_lowering=(
        Pass.from_rules("canonicalize_lowered", LOWERED_CLEANUP.extend(small_tensors.rewrite)),
        Pass.for_each_subgraph(reduced_sums.protect_reduced_sums),
        Pass.for_each_subgraph(channel_padding.protect_channel_padding),
        Pass.for_each_subgraph(fusion_barriers.insert_fusion_barriers),
        Pass.from_rules("apply_gpu_workarounds", _GPU_WORKAROUNDS),
        make_dynamic_shapes_pass(_GPU_WORKAROUNDS, PREPARE_ENCODING),
        Pass("copy_prepared_outputs", static_shapes.copy_prepared_outputs),
    ),
    find_illegal_nodes=static_shapes.find_dynamic_nodes,
    export_ops=make_op_table(
        ("Cast", OpSupport(ALL_DTYPES | NARROW_PORT_DTYPES, ANY_RANK)),
        ("Reshape", OpSupport(ALL_DTYPES | I8, ANY_RANK)),  # the copy of an int8 matmul operand that a subgraph returns
    ),
)


def get_export_passes(input_dtypes: Sequence[np.dtype], output_dtypes: Sequence[np.dtype]) -> list[Pass]:
    """Return the passes that run before the writer, for a signature that declares these dtypes."""
    return [
        Pass("convert_weight_layouts", export_passes.convert_weight_layouts),
        Pass("copy_constant_matmul_operands", export_passes.copy_constant_matmul_operands),
        Pass("cast_ports", lambda graph: export_passes.cast_ports(graph, input_dtypes, output_dtypes)),
        Pass("copy_aliased_outputs", export_passes.copy_aliased_outputs),
    ]
