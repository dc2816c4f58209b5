"""What shared rules may know about a target: its legal ops, its kernel quirks and its costs, but never its name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class OpSupport:
    """The legal dtypes of an op's data operand, and the highest legal rank of its operands and results."""

    dtypes: frozenset[np.dtype]
    max_rank: int
    # Whether `max_rank` applies only to operands of different shapes.
    limits_only_broadcasts: bool = False
    # A converter rejects the op, so it is used only where nothing else is exact.
    is_discouraged: bool = False


@dataclass(frozen=True)
class KernelQuirks:
    """One defect or restriction each. A rule that ignores one that is set produces incorrect results."""

    no_grouped_convolution: bool = False
    no_explicit_convolution_padding: bool = False
    no_strides_with_dilation: bool = False
    # A depthwise convolution with dilation or unequal strides.
    no_irregular_depthwise_convolution: bool = False
    floor_div_rounds_to_float32: bool = False
    # Exp, Log, Sqrt, Rsqrt, Sigmoid, Sin and Cos are approximations that fail at the ends of their ranges.
    elementary_functions_fail_at_extremes: bool = False
    # Sin and Cos lose digits at ordinary angles.
    sin_cos_are_inaccurate: bool = False
    neg_loses_negative_zero: bool = False
    # Relu and the other clamps may turn NaN into a number, whether they are fused into another op or not.
    clamps_drop_nan: bool = False
    # Relu tests the sign bit, so it keeps only a positive NaN.
    relu_tests_sign_bit: bool = False
    max_reduction_drops_nan: bool = False
    max_pool_clamps_infinity: bool = False
    # The same, but only if a stride exceeds the window.
    sparse_max_pool_clamps_infinity: bool = False
    # Softmax takes the only axis of a vector for the batch, and returns ones.
    softmax_needs_batch_axis: bool = False
    avg_pool_overflows_stack: bool = False
    # A Pad is merged into the convolution that uses it, which then fails on an empty image.
    fused_pad_fails_on_empty_input: bool = False
    # Broadcasting an axis of size 1 to size 0 may leave it at 1.
    broadcasts_to_empty_incorrectly: bool = False
    # PadV2 passes its fill value through float32.
    rounds_integer_pad_value: bool = False
    # An out-of-range index gives undefined results, and no error.
    gather_skips_bounds_check: bool = False
    # A node runs only if an output depends on it.
    prunes_unused_nodes: bool = False
    # Slice and TopKV2 make their results dynamic tensors if their operand has a symbolic dimension.
    symbolic_slice_is_dynamic: bool = False
    symbolic_top_k_is_dynamic: bool = False
    # An optimizer runs afterward. It folds x * 0, reassociates, and removes copies.
    has_downstream_optimizer: bool = False
    # The application may run float32 ops in float16, with constants rounded to float16 too.
    may_compute_in_float16: bool = False


@dataclass(frozen=True)
class CostModel:
    """What chooses between lowerings that are all correct."""

    # The op count up to which a loop body is unrolled.
    max_unrolled_op_count: int
    # The weight count up to which it is unrolled, if the runtime packs a copy of the weights for each op.
    max_unrolled_weight_count: float = math.inf
    # Ops whose kernels take several times as long as vectorized float arithmetic on as many elements.
    slow_ops: frozenset[str] = frozenset()
    # From this element count on, a broadcasting SelectV2 is slower than explicit broadcasts and a plain one.
    min_materialized_select_size: float = math.inf
    # The executor spends microseconds on each op, even a Reshape.
    has_slow_dispatch: bool = False
    reshape_copies: bool = True
    # Whether the matmul kernel transposes an operand for free while it packs it.
    has_free_matmul_transpose: bool = True
    # Whether a broadcast along a short last axis is much slower than one of a scalar.
    has_slow_short_broadcasts: bool = False
    # Whether a depthwise convolution is fast only at the kernel sizes that have their own code.
    needs_exact_depthwise_sizes: bool = False


@dataclass(frozen=True)
class TargetInfo:
    name: str
    ops: Mapping[str, OpSupport]
    quirks: KernelQuirks
    costs: CostModel

    @property
    def dtypes(self) -> frozenset[np.dtype]:
        return self.ops["Reshape"].dtypes

    def is_legal(self, op: str, dtype: np.dtype | type) -> bool:
        return op in self.ops and any(dtype == legal_dtype for legal_dtype in self.ops[op].dtypes)

    def is_preferred(self, op: str, dtype: np.dtype | type = np.float32) -> bool:
        return self.is_legal(op, dtype) and not self.ops[op].is_discouraged

    def get_max_rank(self, op: str) -> int:
        return self.ops[op].max_rank
