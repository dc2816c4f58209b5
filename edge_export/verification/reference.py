"""JAX's results, and their sensitivity to rounding errors."""

import itertools
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from edge_export.signature.entry_point import HostArray
from edge_export.signature.example_inputs import to_numpy
from edge_export.verification.flat_jaxpr import Equation, Evaluator, FlatJaxpr
from edge_export.verification.perturbation import (
    add_rounding_noise,
    draw_noise,
    find_integer_derived_equations,
    is_inexact,
)
from noxla.compiler import use_default_jax_config

# With more bytes of weights, equations run eagerly, so that JAX never copies all the weights at once.
_MAX_COMPILED_BYTES = 1 << 30
# The program runs once or twice, so compilation dominates its cost.
_FAST_COMPILATION = {"xla_backend_optimization_level": 0}
_PERTURBATION_SEED_COUNT = 3
# An integer image has thousands of ties, and a few seeds leave some at which the errors of several equations cancel.
_NOISE_SEED_COUNT = 8


class Reference:
    """Computes `value_ids` of a statically shaped jaxpr in JAX, on the CPU. `evaluator` can override equations."""

    def __init__(self, jaxpr: FlatJaxpr, value_ids: Sequence[int], evaluator: Evaluator | None = None) -> None:
        self.jaxpr = jaxpr
        # `evaluator` reads concrete values and replaces whole loops, so it cannot be traced into their bodies.
        self._noise_fractions = {} if evaluator else find_integer_derived_equations(jaxpr)

        def evaluate_jaxpr(
            args: Sequence[HostArray],
            constants: dict[int, HostArray],
            quotient_scale: jax.Array | None,
            noise: jax.Array | None,
        ) -> list[HostArray]:
            def scale_quotient(equation: Equation, *operands: HostArray) -> Sequence[HostArray]:
                results = (evaluator or Equation.evaluate)(equation, *operands)
                if quotient_scale is not None and equation.name == "div" and is_inexact(results[0]):
                    return [results[0] * quotient_scale.astype(results[0].dtype)]
                return results

            fractions = {} if noise is None else self._noise_fractions
            return jaxpr.evaluate(value_ids, args, constants, add_rounding_noise(scale_quotient, fractions, noise))

        is_eager = evaluator or sum(getattr(x, "nbytes", 0) for x in jaxpr.constants.values()) > _MAX_COMPILED_BYTES
        self._evaluate = evaluate_jaxpr if is_eager else jax.jit(evaluate_jaxpr, compiler_options=_FAST_COMPILATION)

    def __call__(self, args: Sequence[HostArray]) -> list[HostArray]:
        return self._run_on_cpu(args, self.jaxpr.constants, None, None)

    def _run_on_cpu(
        self, args: Sequence[HostArray], constants: dict[int, HostArray], error: float | None, noise: np.ndarray | None
    ) -> list[HostArray]:
        """`error` is the relative error of every float quotient."""
        quotient_scale = None if error is None else np.float32(1 + error)
        with use_default_jax_config(), jax.default_device("cpu"):
            return jax.block_until_ready(self._evaluate(list(args), constants, quotient_scale, noise))

    def run_perturbed(self, args: Sequence[HostArray], magnitude: float) -> Iterator[list[np.ndarray]]:
        """Yield results with relative errors of `magnitude` in arguments, weights, quotients and derived floats."""
        errors = magnitude, -magnitude
        for seed, error in itertools.product(range(_PERTURBATION_SEED_COUNT), errors):
            random = np.random.default_rng(seed)
            constants = {value_id: _perturb_array(x, error, random) for value_id, x in self.jaxpr.constants.items()}
            perturbed = [_perturb_array(x, error, random) for x in args]
            yield list(map(to_numpy, self._run_on_cpu(perturbed, constants, error, None)))
        for seed, error in itertools.product(range(_NOISE_SEED_COUNT if self._noise_fractions else 0), errors):
            noise = draw_noise(error, np.random.default_rng(seed))
            yield list(map(to_numpy, self._run_on_cpu(args, self.jaxpr.constants, error, noise)))


def _perturb_array(x: HostArray, error: float, random: np.random.Generator) -> HostArray:
    if isinstance(x, jax.Ref) or not is_inexact(x):
        return x
    factors = 1 + error * (2 * random.integers(2, size=np.shape(x), dtype=np.int8) - 1).astype(np.float32)
    return np.asarray(to_numpy(x) * factors).astype(x.dtype)
