"""Elementary and special functions, over their whole range and at special values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from support import assert_matches_jax, sample_normal
from support.edge_values import get_all_pairs

MAGNITUDES = np.r_[np.logspace(-30, 38, 137), np.linspace(0.05, 12, 120)].astype(np.float32)
SPECIAL_VALUES = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan])
FULL_RANGE = np.r_[MAGNITUDES, -MAGNITUDES, SPECIAL_VALUES]
TINY = 1e-36  # the runtimes flush subnormals

UNARY = [
    *(lax.exp, lax.expm1, lax.log, lax.log1p, lax.sqrt, lax.rsqrt, lax.cbrt, lax.logistic, lax.exp2, jnp.log2),
    *(lax.sinh, lax.cosh, lax.tanh, lax.asinh, lax.acosh, lax.atanh, lax.asin, lax.acos, lax.atan),
    *(lax.erf, lax.erfc, lax.erf_inv, lax.bessel_i0e, lax.bessel_i1e, lax.sign, lax.round, jnp.rint, jnp.isfinite),
]


@pytest.mark.parametrize("function", UNARY, ids=lambda function: function.__name__)
def test_relative_accuracy_over_the_full_range(function):
    assert_matches_jax(function, FULL_RANGE, rtol=1e-4, atol=TINY)


def test_rectifiers_keep_nan_of_either_sign():
    rectifiers = (jax.nn.relu, jax.nn.relu6, jax.nn.hard_sigmoid, jax.nn.hard_swish, lambda x: jnp.maximum(x, 0))
    assert_matches_jax(lambda x: [rectifier(x) for rectifier in rectifiers], np.r_[SPECIAL_VALUES, -SPECIAL_VALUES])


@pytest.mark.parametrize("rectifier", [jax.nn.relu, jax.nn.relu6])
@pytest.mark.parametrize("copies", [1, 200])
def test_a_layer_with_a_rectifier_keeps_nan(rectifier, copies):
    def fn(x):
        hidden = rectifier(x @ sample_normal(2, 4) + sample_normal(4))
        depthwise = lax.conv_general_dilated(
            hidden[None, None], sample_normal(1, 3, 1, 4), (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"), 4
        )
        return hidden, rectifier(depthwise), rectifier(jnp.tanh(hidden) @ sample_normal(4, 4))

    rows = [[1, 2], [np.nan, 0], *[[1, -1]] * 3, [-np.nan, 0], *[[3, 1]] * 3, [np.inf, np.inf], [0, 0], [-np.inf, 1]]
    assert_matches_jax(fn, np.tile(np.float32(rows), (copies, 1)))


def test_a_rectifier_keeps_the_infinity_of_a_mean_that_overflows():
    assert_matches_jax(lambda x: jax.nn.relu(jnp.abs(x).mean(1) * 1e-20), np.float32([[1, 2], [np.inf, 0]]))


def test_trigonometric_functions_of_any_angle():
    assert_matches_jax(lambda x: (lax.sin(x), lax.cos(x)), FULL_RANGE, rtol=1e-4, atol=2e-6)
    assert_matches_jax(
        lambda x: (lax.sin(x), lax.tan(x)),
        np.r_[MAGNITUDES[:59], sample_normal(50), SPECIAL_VALUES],
        rtol=1e-4,
        atol=TINY,
    )


def test_gamma_functions():
    x = np.r_[MAGNITUDES[30:], -np.linspace(0.13, 9.13, 37, dtype=np.float32), np.float32([1, 2, np.nan])]
    assert_matches_jax(lambda x: (lax.lgamma(x), lax.digamma(x)), x, rtol=1e-4, atol=2e-5)
    assert_matches_jax(
        lambda x: (special.polygamma(2, x), special.zeta(x + 1.5, x)), MAGNITUDES[137:], rtol=1e-4, atol=TINY
    )


def test_incomplete_gamma_and_beta():
    a, x = get_all_pairs(np.float32([0.1, 0.5, 1, 3, 20]))
    assert_matches_jax(
        lambda a, x: (lax.igamma(a, x), lax.igammac(a, x), lax.betainc(a, a + x, x / 20)), a, x, atol=1e-6
    )


def test_binary_functions_at_special_values():
    x, y = get_all_pairs(np.r_[SPECIAL_VALUES, np.float32([0.5, -0.5, 2, -3, 7.25, 1e30])])
    assert_matches_jax(
        lambda x, y: (lax.pow(x, y), lax.atan2(x, y), lax.rem(x, y), x / y, jnp.hypot(x, y)), x, y, atol=TINY
    )


def test_nextafter_and_reduce_precision_are_exact():
    x = np.r_[MAGNITUDES, -MAGNITUDES]
    assert_matches_jax(lambda x: [lax.nextafter(x, x * 2), lax.nextafter(x, x / 2)], x, rtol=0, atol=0)
    assert_matches_jax(
        lambda x: [lax.reduce_precision(x, *bits) for bits in ((5, 10), (8, 7), (4, 3))], FULL_RANGE, rtol=0, atol=0
    )


def test_complex_functions():
    z = (sample_normal(40) + 1j * sample_normal(40, seed=1)).astype(np.complex64)
    functions = [jnp.exp, jnp.log, jnp.sqrt, jnp.sin, jnp.tanh, jnp.arcsin, jnp.abs, jnp.conj, jnp.sign, jnp.prod]
    assert_matches_jax(lambda z: [*(function(z) for function in functions), z ** z[::-1], z / z[::-1]], z)
