"""Every op that a graph can hold, declared once with its traits. Registering a rule for any other name is an error.

JAX's primitives and noxla's internal ones have lowercase names. TensorFlow ops are capitalized.
"""

import enum
from dataclasses import dataclass


class OpKind(enum.Enum):
    """What an op does to its data, which decides how it is applied to a storage dtype."""

    DATA_MOVEMENT = "copies elements"
    ADDITIVE = "adds elements"
    COMPARISON = "compares elements, and returns some of them or their indices"
    ARITHMETIC = "anything else that, on integers, commutes with wraparound"


class Trait(enum.Flag):
    # Each operand is a scalar or has the result's rank. An axis of size 1 is broadcast.
    ELEMENTWISE = enum.auto()
    # It reduces the axes that its parameter or operand `axes` names.
    REDUCTION = enum.auto()
    # Each element of its result is an element of its first operand.
    SELECTS_ELEMENTS = enum.auto()


@dataclass(frozen=True)
class OpDef:
    kind: OpKind | None = None
    traits: Trait = Trait(0)  # noqa: RUF009
    # The operand whose dtype a target's op table describes.
    data_operand: int = 0
    # Operands whose values decide the result's shape.
    shape_operands: tuple[int, ...] = ()
    # Other operands that kernels read as parameters, such as axes and fill values.
    parameter_operands: tuple[int, ...] = ()
    weight_operands: tuple[int, ...] = ()


_MOVE, _ADD, _COMPARE, _COMPUTE = OpKind
_EACH, _REDUCE, _SELECT = Trait
_DECLARATIONS = {
    # Primitives that the passes rewrite.
    "add sub neg": OpDef(_ADD, _EACH),
    "eq ne lt le max min": OpDef(_COMPARE, _EACH),
    "broadcast_select fusion_barrier": OpDef(_MOVE, _EACH),
    "mul square and or xor not squared_difference power_kernel": OpDef(_COMPUTE, _EACH),
    "activation leaky_relu round_to_dtype": OpDef(_COMPUTE, _EACH),
    """div rem pow atan2 shift_left shift_right_logical shift_right_arithmetic gt ge abs sign floor ceil round exp log
    log1p expm1 sqrt rsqrt sin cos tan tanh logistic erf erfc lgamma digamma is_finite convert_element_type
    reduce_precision""": OpDef(None, _EACH),
    "reshape transpose broadcast_in_dim slice rev dynamic_slice take": OpDef(_MOVE, _SELECT),
    "pad pad_to concatenate dynamic_update_slice set_rows exact_cast with_assertion": OpDef(_MOVE),
    "reduce_sum": OpDef(_ADD, _REDUCE),
    "reduce_max reduce_min": OpDef(_COMPARE, _REDUCE | _SELECT),
    "argmax argmin": OpDef(_COMPARE, _REDUCE),
    "reduce_prod reduce_and reduce_or": OpDef(_COMPUTE, _REDUCE),
    "cumsum segment_sum": OpDef(_ADD),
    "cummax cummin top_k argsort max_pool2d": OpDef(_COMPARE),
    """cumprod reduce_xor linear matmul conv2d softmax mean resize_bilinear resize_axis segment_reduce
    threefry select_by_precision int8_matmul add_uniform_offset""": OpDef(_COMPUTE),
    "input constant unsupported size iota bitcast_convert_type graph_scan graph_while graph_cond": OpDef(),
    # Primitives that are inlined or decomposed.
    """
    acos acosh acospi add_any after_all all_gather all_gather_invariant all_gather_reduced all_to_all approx_top_k asin
    asinh asinpi atan atan2pi atanh atanpi axis_index bessel_i0e bessel_i1e cbrt check cholesky cholesky_update clamp
    clz composite cond conj conv_general_dilated copy cosh cospi create_token cumlogsumexp custom_jvp_call
    custom_linear_solve custom_partitioning custom_vjp_call dce_sink debug_callback debug_print device_put dim_as_value
    dot_general dot_general_ext eig eigh empty empty2 eq_to erf_inv eval_jaxpr exp2 exp2m1 fft fma fmuladd gather geqp3
    geqrf hessenberg householder_product igamma igamma_grad_a igammac inspect_sharding integer_pow iota_2x32_shape jit
    layout_constraint le_to log2 log2p1 lt_to lu lu_pivots_to_permutation mulhi name nextafter one_minus_square
    optimization_barrier ormqr pbroadcast pbroadcast_dynamic philox2x32 philox4x32 platform_index pmax pmax_scatter pmin
    pmin_scatter polygamma polynomial population_count ppermute preduced psum psum_invariant pvary pxor qr
    ragged_dot_general random_bits random_clone random_fold_in random_gamma random_gamma_grad random_poisson random_seed
    random_split random_unwrap raw_bits reduce reduce_scatter reduce_window reduce_window_max reduce_window_min
    reduce_window_sum reduced_vary_cast regularized_incomplete_beta relayout remat2 reshard rng_bit_generator scan
    scatter scatter-add scatter-max scatter-min scatter-mul scatter-sub schur select_and_gather_add select_and_scatter
    select_and_scatter_add select_n shard_map sharding_constraint sinh sinpi sort split squeeze stack stage
    stop_gradient svd tanpi threefry2x32 threefry4x32 tie tile triangular_solve tridiagonal
    tridiagonal_solve unreduced_pmax unreduced_pmin unreduced_psum unreduced_reduce_scatter unstack vary_unreduced_cast
    while with_memory_space_constraint xla_metadata_call xla_metadata_value zeta spsolve multiple_of reciprocal
    """: OpDef(),
    # TensorFlow ops.
    """Abs AddV2 Atan2 Bitcast BitwiseAnd BitwiseOr BitwiseXor Cast Ceil Cos Elu Equal Erf Erfc Exp Expm1 Floor FloorDiv
    FloorMod Gelu HardSwish LeakyRelu Less LessEqual Lgamma Log Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum
    Mul Neg NotEqual Pow RealDiv Relu Relu6 ReluN1To1 RightShift Round Rsqrt Sigmoid Sin Sqrt Square SquaredDifference
    Sub Tan Tanh""": OpDef(None, _EACH),
    "ClipByValue": OpDef(None, _EACH, parameter_operands=(1, 2)),
    "SelectV2": OpDef(_MOVE, _EACH, data_operand=1),
    "Reshape BroadcastTo": OpDef(_MOVE, _SELECT, shape_operands=(1,)),
    "Identity": OpDef(_MOVE, _SELECT),
    "Transpose ReverseV2": OpDef(_MOVE, _SELECT, parameter_operands=(1,)),
    "Slice": OpDef(_MOVE, _SELECT, shape_operands=(1, 2), weight_operands=(0,)),
    "StridedSlice": OpDef(_MOVE, _SELECT, shape_operands=(1, 2, 3)),
    "GatherV2 GatherNd": OpDef(_MOVE, _SELECT, weight_operands=(0,)),
    "Pad": OpDef(_MOVE, shape_operands=(1,)),
    "PadV2": OpDef(_MOVE, shape_operands=(1,), parameter_operands=(2,)),
    "Fill": OpDef(_MOVE, data_operand=1, shape_operands=(0,), parameter_operands=(1,)),
    "ConcatV2 DynamicUpdateSlice TensorScatterUpdate": OpDef(_MOVE),
    "Max Min": OpDef(_COMPARE, _REDUCE | _SELECT, parameter_operands=(1,)),
    "Sum Mean Prod Any All ArgMax": OpDef(None, _REDUCE, parameter_operands=(1,)),
    "Cumsum": OpDef(parameter_operands=(1,)),
    "Range": OpDef(shape_operands=(0, 1, 2)),
    "TopKV2 ResizeBilinear": OpDef(shape_operands=(1,)),
    "ScatterNd": OpDef(data_operand=1, shape_operands=(2,)),
    "FusedMatMul FusedConv2D FusedDepthwiseConv2D": OpDef(weight_operands=(1,)),
    "BatchMatMulV2": OpDef(weight_operands=(0, 1)),
    """AvgPool MaxPool Softmax Shape UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd StatelessIf
    StatelessWhile TensorFlowCall OpaqueScalar""": OpDef(),
}
OPS = {op: definition for ops, definition in _DECLARATIONS.items() for op in ops.split()}


def get_op_def(op: str) -> OpDef:
    """Return the declaration of `op`, or raise ValueError if it has none."""
    if op not in OPS:
        raise ValueError(f"op={op!r} is not declared in {__name__}.")
    return OPS[op]


def find_ops(trait: Trait, *, is_tf_op: bool = False) -> tuple[str, ...]:
    """Return the primitives that have `trait`, or with `is_tf_op` the TensorFlow ops."""
    return tuple(op for op, definition in OPS.items() if trait in definition.traits and op[0].isupper() == is_tf_op)


ELEMENTWISE, REDUCTIONS = find_ops(Trait.ELEMENTWISE), find_ops(Trait.REDUCTION)
