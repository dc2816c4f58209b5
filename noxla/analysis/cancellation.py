"""Preconditions under which reassociating a formula adds no more rounding error than it already has."""

import numpy as np

from noxla_rules.value import Value, estimate_element_count

# A weight with at most 5 significant bits, as in a difference or smoothing stencil, has exact products with most data.
_SHORT_SIGNIFICAND_SCALE = 2.0**5
_SAMPLE_SIZE = 256
# A sequential sum of this many inexact terms has a rounding error of at least one unit in the last place (ulp).
_MIN_INEXACT_TERM_COUNT = 64
_MAX_SEARCH_DEPTH = 16

_VIEWS = ("reshape", "broadcast_in_dim", "transpose")
_STATISTIC_OPS = (*_VIEWS, "add", "sub", "mul", "div", "max", "activation", "mean", "reduce_sum", "sqrt", "rsqrt")


def has_exact_products(weights: np.ndarray) -> bool:
    """Return True if every weight is an integer or has a short significand. Trained weights do not."""

    def is_exact(array: np.ndarray) -> bool:
        array = array.astype(np.float64)
        significands = np.frexp(array)[0] * _SHORT_SIGNIFICAND_SCALE
        return bool(((significands == np.rint(significands)) | (array == np.rint(array))).all())

    return is_exact(weights.flat[:_SAMPLE_SIZE]) and is_exact(weights)


def is_power_of_two(scale: np.ndarray) -> bool:
    """Return True if every element of `scale` is zero or a signed power of two, so that products with it are exact."""
    return bool(np.isin(np.abs(np.frexp(scale)[0]), (0, 0.5)).all())


def is_exact_layer(weights: Value) -> bool:
    """Return True if a layer with `weights` may cancel a large input exactly, as a difference of neighbors does."""
    return weights.is_constant and has_exact_products(weights.get_constant())


def _strip_views(x: Value) -> Value:
    while x.op in _VIEWS:
        x = x.inputs[0]
    return x


def _is_inexact(x: Value, depth: int = 4) -> bool:
    """Return True if `x` comes from a layer with inexact products, so that its sums are inexact for any input."""
    x = _strip_views(x)
    if x.op in ("linear", "conv2d"):
        return x.inputs[1].is_constant and not is_exact_layer(x.inputs[1])
    return depth > 0 and x.op in ("add", "concatenate", "slice") and any(_is_inexact(y, depth - 1) for y in x.inputs)


def _find_reduced_values(statistic: Value) -> set[Value]:
    """Return the values, other than statistics and views, from whose sums and means `statistic` is computed."""
    reduced: set[Value] = set()
    frontier = {(statistic, False)}
    for _ in range(_MAX_SEARCH_DEPTH):
        reduced |= {_strip_views(x) for x, is_summed in frontier if is_summed}
        frontier = {
            (operand, is_summed or x.op in ("mean", "reduce_sum"))
            for x, is_summed in frontier
            if x.op in _STATISTIC_OPS
            for operand in x.inputs
        }
    return reduced


def is_inexact_mean(mean: Value, data: Value) -> bool:
    """Return True if `mean` is computed from a sum of `data` that has a rounding error even where `data` is uniform."""
    is_long = estimate_element_count(data.shape) >= _MIN_INEXACT_TERM_COUNT * estimate_element_count(mean.shape)
    return is_long and _is_inexact(data) and _strip_views(data) in _find_reduced_values(mean)


def _is_deviation_of(statistic: Value, data: Value) -> bool:
    """Return True if `statistic` is computed from the squares of `data`, or of `data` before it was centered."""
    data = _strip_views(data)
    sources = {data, _strip_views(data.inputs[0])} if data.op == "sub" else {data}
    squares = (x for x in _find_reduced_values(statistic) if x.op in ("square", "squared_difference"))
    return any(_strip_views(x.inputs[0]) in sources for x in squares)


def is_reciprocal_deviation(x: Value) -> bool:
    """Return True if `x` is a multiple of an rsqrt."""
    while x.op in ("reshape", "broadcast_in_dim", "mul"):
        x = x.inputs[0]
    return x.op == "rsqrt"


def is_normalized(x: Value) -> bool:
    """Return True if `x` is an array divided by its own deviation, times constants, so that it has no large offset."""
    if x.op == "mul" and x.inputs[1].is_constant:
        return is_normalized(x.inputs[0])
    if x.op == "div":
        return _strip_views(x.inputs[1]).op == "sqrt" and _is_deviation_of(x.inputs[1], x.inputs[0])
    pairs = (x.inputs, x.inputs[::-1]) if x.op == "mul" else ()
    return any(is_reciprocal_deviation(factor) and _is_deviation_of(factor, data) for data, factor in pairs)
