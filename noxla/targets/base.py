"""What a target defines, and the ops that every target has."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from noxla.ir.graph import Graph
from noxla.ir.rewriter import Pass
from noxla_rules.errors import LoweringError
from noxla_rules.ops.traits import get_op_def
from noxla_rules.registry import RuleTable
from noxla_rules.target import OpSupport, TargetInfo
from noxla_rules.value import Node

BOOL, I8, I32, I64, F32, F64 = (
    frozenset({np.dtype(name)}) for name in ("bool", "int8", "int32", "int64", "float32", "float64")
)
NUMBERS = I32 | F32
ALL_DTYPES = BOOL | NUMBERS
ANY_RANK = 32


@dataclass(frozen=True)
class Target(TargetInfo):
    """`noxla.compiler.get_passes` shows where each of a target's rules and passes runs."""

    # These are tried before the shared lowering rules.
    lowering_rules: tuple[RuleTable, ...] = ()
    passes_before_lowering: tuple[Pass, ...] = ()
    # One of these must replace the `size` nodes: see `make_dynamic_shapes_pass`.
    passes_after_lowering: tuple[Pass, ...] = ()
    # Finds the nodes that are illegal for a reason that the op table cannot express.
    find_illegal_nodes: Callable[[Graph], Mapping[Node, LoweringError]] | None = None
    # The ops, dtypes and ranks that only export passes may add: see `get_export_passes` in the target's module.
    export_ops: Mapping[str, OpSupport] = field(default_factory=dict)


def make_op_table(*rows: tuple[str, OpSupport]) -> dict[str, OpSupport]:
    """Return the support of each op in `rows`, whose names are separated by spaces. A later row overrides."""
    return {op: support for ops, support in rows for op in ops.split() if get_op_def(op)}


COMMON_OPS = make_op_table(
    ("Reshape Shape Cast StatelessWhile StatelessIf", OpSupport(ALL_DTYPES, ANY_RANK)),
    ("Abs Floor Ceil Round Exp Log Sqrt Rsqrt Square Tanh Sigmoid", OpSupport(F32, 4)),
    ("Relu Relu6 Elu LeakyRelu RealDiv Pow SquaredDifference Softmax Mean", OpSupport(F32, 4)),
    ("AddV2 Sub Mul FloorMod Maximum Minimum Less LessEqual Sum Max Min Prod ArgMax Cumsum", OpSupport(NUMBERS, 4)),
    ("FloorDiv Range", OpSupport(I32, 4)),
    ("Equal NotEqual Slice ConcatV2 BroadcastTo Fill", OpSupport(ALL_DTYPES, 4)),
    ("LogicalAnd LogicalOr LogicalNot Any All", OpSupport(BOOL, 4)),
    ("SelectV2 Pad PadV2 ReverseV2 ScatterNd TopKV2", OpSupport(NUMBERS, 4)),
    ("FusedMatMul", OpSupport(F32, 2)),
    ("BatchMatMulV2 FusedConv2D FusedDepthwiseConv2D MaxPool AvgPool ResizeBilinear", OpSupport(F32, 4)),
)
