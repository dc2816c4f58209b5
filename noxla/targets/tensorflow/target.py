"""TensorFlow itself, and the subset of it that the stock converters and both edge runtimes handle correctly."""

from collections.abc import Mapping
from dataclasses import replace

from noxla.ir.rewriter import Pass
from noxla.passes.legalize.dynamic_shapes import make_dynamic_shapes_pass
from noxla.passes.rule_sets import LOWERED_CLEANUP, make_lowering_rules
from noxla.targets.base import ALL_DTYPES, ANY_RANK, COMMON_OPS, F32, F64, I32, I64, NUMBERS, Target, make_op_table
from noxla.targets.tensorflow.optimization_barriers import block_converter_rewrites, block_grappler_rewrites
from noxla_rules.target import CostModel, KernelQuirks, OpSupport


def _add_64_bit_dtypes(ops: Mapping[str, OpSupport]) -> dict[str, OpSupport]:
    """TensorFlow runs each op on the 64-bit counterparts of its dtypes too."""
    counterparts = {F32: F64, I32: I64}
    return {
        op: replace(support, dtypes=support.dtypes.union(*(y for x, y in counterparts.items() if x <= support.dtypes)))
        for op, support in ops.items()
    }


_TENSORFLOW_OPS = make_op_table(
    ("OpaqueScalar Neg Sin Cos Erf Erfc Tan Atan2 Log1p Expm1 Lgamma", OpSupport(F32, 4)),
    ("BitwiseAnd BitwiseOr BitwiseXor RightShift", OpSupport(I32, 4)),
    ("Bitcast", OpSupport(NUMBERS, ANY_RANK)),
    ("Transpose Slice StridedSlice ConcatV2 GatherV2 TensorScatterUpdate", OpSupport(ALL_DTYPES, 5)),
    ("SelectV2 ReverseV2", OpSupport(ALL_DTYPES, 4)),
    ("UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin", OpSupport(NUMBERS, 4)),
)
_PORTABLE_OPS = make_op_table(
    ("OpaqueScalar Neg StridedSlice", OpSupport(F32, 4)),
    ("Sin Cos", OpSupport(F64, 4)),
    ("GatherNd", OpSupport(ALL_DTYPES, 4)),
    ("Transpose", OpSupport(ALL_DTYPES, 5)),
    ("Bitcast", OpSupport(NUMBERS, ANY_RANK, is_discouraged=True)),
)
_SHARED_PASSES = (
    Pass.from_rules("canonicalize_lowered", LOWERED_CLEANUP),
    make_dynamic_shapes_pass(make_lowering_rules()),
)
_GRAPPLER_BARRIERS = Pass.for_each_subgraph(block_grappler_rewrites)

TENSORFLOW = Target(
    name="tensorflow",
    ops=_add_64_bit_dtypes(COMMON_OPS | _TENSORFLOW_OPS),
    quirks=KernelQuirks(
        no_grouped_convolution=True,
        no_explicit_convolution_padding=True,
        no_strides_with_dilation=True,
        no_irregular_depthwise_convolution=True,  # only oneDNN has it, and only some processors use oneDNN
        max_reduction_drops_nan=True,
        max_pool_clamps_infinity=True,
        gather_skips_bounds_check=True,
        prunes_unused_nodes=True,
        has_downstream_optimizer=True,
    ),
    costs=CostModel(max_unrolled_op_count=64),
    passes_after_lowering=(*_SHARED_PASSES, _GRAPPLER_BARRIERS),
)
PORTABLE = replace(
    TENSORFLOW,
    name="portable",
    ops=_add_64_bit_dtypes(COMMON_OPS | _PORTABLE_OPS),
    quirks=replace(
        TENSORFLOW.quirks,
        floor_div_rounds_to_float32=True,
        elementary_functions_fail_at_extremes=True,
        broadcasts_to_empty_incorrectly=True,
        rounds_integer_pad_value=True,
    ),
    passes_after_lowering=(*_SHARED_PASSES, Pass.for_each_subgraph(block_converter_rewrites), _GRAPPLER_BARRIERS),
)
