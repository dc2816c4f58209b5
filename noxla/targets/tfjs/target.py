"""TF.js 4.22 and later."""

from collections.abc import Container

from noxla.ir.builder import RuleSet
from noxla.ir.rewriter import Pass
from noxla.passes.legalize.dynamic_shapes import make_dynamic_shapes_pass
from noxla.passes.loops import hoist
from noxla.passes.rule_sets import FUSION, LOWERED_CLEANUP, MAX_ITERATIONS, make_lowering_rules
from noxla.passes.simplify import fold_reshapes, sink_transposes
from noxla.targets.base import ALL_DTYPES, ANY_RANK, COMMON_OPS, F32, NUMBERS, Target, make_op_table
from noxla.targets.tfjs import (
    data_movement,
    fold_unit_dims,
    kernel_workarounds,
    materialize_broadcasts,
    matmul,
    reductions,
)
from noxla.targets.tfjs.float_workarounds import apply_float_workarounds
from noxla.targets.tfjs.host_placement import isolate_host_operands
from noxla_rules.target import CostModel, KernelQuirks, OpSupport

_LOWERING_RULES = (data_movement.lowering, materialize_broadcasts.lowering, matmul.lowering, reductions.lowering)
_MATMUL_PACKING = FUSION.extend(sink_transposes.matmul_packing, hoist.rewrite)

TFJS = Target(
    name="tfjs",
    ops=COMMON_OPS
    | make_op_table(
        ("Neg Erf ClipByValue", OpSupport(F32, 4)),
        ("Transpose", OpSupport(ALL_DTYPES, 6)),
        ("GatherNd TensorScatterUpdate Less", OpSupport(ALL_DTYPES, 4)),
    ),
    quirks=KernelQuirks(
        no_grouped_convolution=True,
        no_strides_with_dilation=True,
        floor_div_rounds_to_float32=True,
        sin_cos_are_inaccurate=True,
        clamps_drop_nan=True,
        relu_tests_sign_bit=True,
        avg_pool_overflows_stack=True,
        broadcasts_to_empty_incorrectly=True,
        rounds_integer_pad_value=True,
        gather_skips_bounds_check=True,
        prunes_unused_nodes=True,
    ),
    costs=CostModel(
        max_unrolled_op_count=2048,
        slow_ops=frozenset({"SelectV2", "Exp", "Tanh", "LeakyRelu", "Sum"}),
        min_materialized_select_size=materialize_broadcasts.MIN_SLOW_TILE_SIZE,
        has_slow_dispatch=True,
        reshape_copies=False,
        has_free_matmul_transpose=False,
        has_slow_short_broadcasts=True,
        needs_exact_depthwise_sizes=True,
    ),
    lowering_rules=_LOWERING_RULES,
    passes_before_lowering=(Pass.from_rules("reduce_matmul_packing", _MATMUL_PACKING, MAX_ITERATIONS, ("matmul",)),),
    passes_after_lowering=(
        Pass.from_rules(
            "fold_unit_dims", RuleSet((fold_reshapes.reshape_merging, fold_unit_dims.rewrite), best_effort=True)
        ),
        Pass.from_rules("canonicalize_lowered", LOWERED_CLEANUP.extend(fold_unit_dims.canonicalization)),
        make_dynamic_shapes_pass(make_lowering_rules(*_LOWERING_RULES)),
    ),
    export_ops=make_op_table(
        ("Identity", OpSupport(ALL_DTYPES, ANY_RANK)),
        # These follow a Cast or a Transpose at its own rank, and their second operand is then a scalar.
        ("Mul", OpSupport(NUMBERS, ANY_RANK)),
        ("NotEqual", OpSupport(ALL_DTYPES, 6)),
    ),
)


def get_export_passes(workaround_ops: Container[str]) -> list[Pass]:
    """Return the passes that run before the writer. `workaround_ops` are the ops that get a float workaround."""
    return [
        Pass("apply_float_workarounds", lambda graph: apply_float_workarounds(graph, workaround_ops)),
        Pass("isolate_host_operands", isolate_host_operands),
        Pass("materialize_casts", kernel_workarounds.materialize_casts),
        Pass("materialize_matmul_operands", kernel_workarounds.materialize_matmul_operands),
        Pass("transpose_integers_as_floats", kernel_workarounds.transpose_integers_as_floats),
        Pass("copy_outputs", kernel_workarounds.copy_outputs),
    ]
