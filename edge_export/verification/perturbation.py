"""Emulating rounding errors in floats that are computed from integers or PRNG keys.

Verification finds rounding ties by perturbing the float arguments and weights. A function of an integer image or of
a key has neither, so the operations that can round are perturbed instead. Exact arithmetic, such as halving an
integer, is left alone: a model that breaks an exact tie the wrong way is incorrect.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr

from edge_export.signature.entry_point import HostArray
from edge_export.verification.flat_jaxpr import CONTROL_FLOW_PRIMITIVES, Equation, Evaluator, FlatJaxpr
from noxla_rules.internals.tracing import get_scan_operand_counts

# Exact for operands with few significant bits. Otherwise the result depends on fusion and summation order.
_ARITHMETIC_OPS = frozenset(
    "mul integer_pow square dot_general conv_general_dilated reduce_sum reduce_prod cumsum reduce_window_sum".split()
)
_APPROXIMATED_OPS = frozenset(
    """
    exp exp2 expm1 log log1p log2 pow sqrt rsqrt cbrt sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
    logistic erf erfc erf_inv lgamma digamma
    """.split()
)
# Equations reuse the noise values cyclically. A prime count avoids the period of a repeated block.
_NOISE_COUNT = 61
# The product of two numbers with this many significant bits is exact in float32.
_EXACT_BIT_COUNT = 12
# Computed constants, such as the sample coordinates of a resize, differ only in their last bits.
_CONSTANT_ERROR_FRACTION = 1 / 4


def is_inexact(x: HostArray | ShapedArray) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def find_integer_derived_equations(jaxpr: FlatJaxpr, exact_inputs: set[int] | None = None) -> dict[Equation, float]:
    """Return the equations to perturb, each with its fraction of the perturbation.

    They can round, and depend on no float weight and on no input outside `exact_inputs`, which defaults to the
    inputs that are not floats. They either depend on one of those, or compute a constant for an equation that does.
    """
    if exact_inputs is None:
        exact_inputs = {value_id for value_id, aval in zip(jaxpr.inputs, jaxpr.avals) if not is_inexact(aval)}
    derived = set(exact_inputs)
    perturbed = set(jaxpr.inputs) - derived | {value_id for value_id, x in jaxpr.constants.items() if is_inexact(x)}
    fractions = {}
    for equation in jaxpr.equations:
        if not perturbed.isdisjoint(equation.inputs):
            perturbed.update(equation.outputs)
        elif not derived.isdisjoint(equation.inputs):
            derived.update(equation.outputs)
            fractions[equation] = 1.0
    operands: set[int] = set()
    for equation in reversed(jaxpr.equations):
        if equation in fractions or not operands.isdisjoint(equation.outputs):
            operands.update(equation.inputs)
            fractions.setdefault(equation, _CONSTANT_ERROR_FRACTION)
    return {equation: fraction for equation, fraction in fractions.items() if _can_round(equation)}


def _can_round(equation: Equation) -> bool:
    if equation.name in CONTROL_FLOW_PRIMITIVES:
        # lax.while_loop takes no batched condition, and lax.switch would lower a branch for another platform.
        is_batched = equation.name == "while" and equation.params["cond_jaxpr"].out_avals[0].shape
        return not (equation.location.equation.effects or is_batched or equation.params.get("branches_platforms"))
    is_arithmetic = equation.name in _ARITHMETIC_OPS | _APPROXIMATED_OPS
    return is_arithmetic and is_inexact(equation.location.equation.outvars[0].aval)


def draw_noise(magnitude: float, random: np.random.Generator) -> np.ndarray:
    """Return relative errors of up to `magnitude`, which differ in sign and magnitude so that they seldom cancel."""
    signs = random.choice([-1, 1], _NOISE_COUNT)
    return (magnitude * signs * random.uniform(0.25, 1, _NOISE_COUNT)).astype(np.float32)


def add_rounding_noise(evaluator: Evaluator, fractions: dict[Equation, float], noise: jax.Array) -> Evaluator:
    """Wrap `evaluator` so that it adds a relative error from `noise` to each equation in `fractions`."""
    indices = {equation: index % _NOISE_COUNT for index, equation in enumerate(fractions)}

    def evaluate_with_noise(equation: Equation, *operands: HostArray) -> Sequence[HostArray]:
        if equation not in fractions:
            return evaluator(equation, *operands)
        if equation.name in CONTROL_FLOW_PRIMITIVES:
            body_noise = fractions[equation] * jnp.roll(noise, 1 + indices[equation])
            return _run_control_flow(evaluator, equation, operands, body_noise)
        scale = 1 + fractions[equation] * noise[indices[equation]]
        if equation.name in _APPROXIMATED_OPS:
            return [_scale_fractions(y, scale, exact_bit_count=0) for y in evaluator(equation, *operands)]
        return evaluator(equation, *(_scale_fractions(x, scale, _EXACT_BIT_COUNT) for x in operands))

    return evaluate_with_noise


def _run_control_flow(
    evaluator: Evaluator, equation: Equation, operands: Sequence[HostArray], noise: jax.Array
) -> Sequence[HostArray]:
    """Run a loop or a cond with `noise` in its bodies."""

    def run_body(jaxpr: ClosedJaxpr, *args: HostArray) -> list[HostArray]:
        body = FlatJaxpr(jaxpr)
        fractions = find_integer_derived_equations(body, set(body.inputs))
        return body.evaluate(body.outputs, args, evaluator=add_rounding_noise(evaluator, fractions, noise))

    params = equation.params
    if equation.name == "cond":
        return lax.switch(operands[0], [partial(run_body, branch) for branch in params["branches"]], *operands[1:])
    if equation.name == "while":
        body_start = params["cond_nconsts"]
        carry_start = body_start + params["body_nconsts"]
        return lax.while_loop(
            lambda carry: run_body(params["cond_jaxpr"], *operands[:body_start], *carry)[0],
            lambda carry: run_body(params["body_jaxpr"], *operands[body_start:carry_start], *carry),
            list(operands[carry_start:]),
        )
    const_count, carry_count = get_scan_operand_counts(dict(params))

    def run_scan_body(carry: list[HostArray], slices: list[HostArray]) -> tuple[list[HostArray], list[HostArray]]:
        results = run_body(params["jaxpr"], *operands[:const_count], *carry, *slices)
        return results[:carry_count], results[carry_count:]

    initial, xs = list(operands[const_count:][:carry_count]), list(operands[const_count + carry_count :])
    carry, ys = lax.scan(run_scan_body, initial, xs, length=params["length"], reverse=params["reverse"])
    return [*carry, *ys]


def _scale_fractions(x: HostArray, scale: jax.Array, exact_bit_count: int) -> HostArray:
    """Scale the elements of `x` that are not integers and have more than `exact_bit_count` significant bits."""
    if not jnp.issubdtype(jnp.result_type(x), jnp.floating):
        return x
    x = jnp.asarray(x)
    significand = jnp.frexp(x)[0] * 2**exact_bit_count
    is_exact = (x == jnp.floor(x)) | (significand == jnp.floor(significand))
    return jnp.where(is_exact, x, x * scale.astype(x.dtype))
