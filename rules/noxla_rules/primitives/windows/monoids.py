"""The reducers that have a reduction primitive, and vectorization of any other reducer."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr

from noxla_rules.value import Array, get_dtype_range


@dataclass(frozen=True)
class Monoid:
    combine: Callable[[Array, Array], Array]
    reduce: Callable[[Array, Sequence[int]], Array]
    get_identity: Callable[[np.dtype], float]


def _get_extreme_values(dtype: np.dtype) -> tuple[float, float]:
    return (-np.inf, np.inf) if jnp.issubdtype(dtype, jnp.inexact) else get_dtype_range(dtype)


SUM = Monoid(lax.add, lax.reduce_sum, lambda dtype: 0)
PRODUCT = Monoid(lax.mul, lax.reduce_prod, lambda dtype: 1)
MAXIMUM = Monoid(lax.max, lax.reduce_max, lambda dtype: _get_extreme_values(dtype)[0])
MINIMUM = Monoid(lax.min, lax.reduce_min, lambda dtype: _get_extreme_values(dtype)[1])

_NUMERIC_MONOIDS = {"add": SUM, "mul": PRODUCT, "max": MAXIMUM, "min": MINIMUM}
_BOOLEAN_MONOIDS = {"or": MAXIMUM, "max": MAXIMUM, "and": MINIMUM, "min": MINIMUM}


def match_monoid(body: Jaxpr) -> Monoid | None:
    """Return the monoid if `body` only applies its operation to the two arguments, or None."""
    if len(body.eqns) != 1 or len(body.invars) != 2:
        return None
    (equation,) = body.eqns
    if set(map(id, equation.invars)) != set(map(id, body.invars)) or equation.outvars != list(body.outvars):
        return None
    return (_BOOLEAN_MONOIDS if body.invars[0].aval.dtype == np.bool_ else _NUMERIC_MONOIDS).get(
        equation.primitive.name
    )


def vectorize_reducer(
    body: Jaxpr, consts: Sequence[Array]
) -> Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]]:
    """Convert the scalar jaxpr `body` to an elementwise function of two lists of arrays of equal shape."""

    def combine(left: Sequence[Array], right: Sequence[Array]) -> Sequence[Array]:
        function: Callable[..., Sequence[Array]] = functools.partial(jax.core.eval_jaxpr, body, consts)
        for _ in range(left[0].ndim):
            function = jax.vmap(function)
        return function(*left, *right)

    return combine
