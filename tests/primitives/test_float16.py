"""The default .tflite file when the runtime computes in float16: in XNNPACK, and emulated for every op as on a GPU."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn, random
from jax.scipy import special

from support import assert_matches_jax, export_and_load, get_op_types, sample_integers, sample_normal
from support.edge_values import get_all_pairs
from support.float16 import check_in_float16, find_overflowing_constants, load_float16_emulator

MODERATE = np.float32([0, -0.0, 1e-3, -1e-3, *np.linspace(-8, 8, 41)])
LARGE = np.float32([0, 20, -20, 100, -100, 300, -300, 1000, -1001, 1025, 2047])
POSITIVE = np.float32([0, 1e-3, 0.01, 0.5, 1, 2, 7, 100, 1000])
INT32_VALUES = sample_integers(-(2**31), 2**31, 30, 40)
KEY = np.uint32([1, 2])

ACTIVATIONS = [
    *(nn.sigmoid, nn.silu, nn.log_sigmoid, nn.softplus, nn.mish, nn.gelu, nn.elu, nn.selu, nn.hard_silu),
    *(nn.leaky_relu, nn.softmax, nn.log_softmax, nn.logsumexp),
]
ELEMENTARY = [
    *(lax.sign, lax.sin, lax.cos, lax.atan, lax.asinh, lax.cbrt, lax.round, lax.is_finite),
    *(lax.erf, lax.erfc, lax.bessel_i0e, lax.bessel_i1e),
]
POSITIVE_DOMAIN_FUNCTIONS = [
    lax.log,
    jnp.log2,
    lax.log1p,
    lax.sqrt,
    lax.rsqrt,
    lax.lgamma,
    lax.digamma,
    lambda x: x**0.3,
]


def apply_each(functions):
    return lambda x: [function(x) for function in functions]


def compute_bit_counts(integers):
    reductions = (
        lax.reduce_or(integers[:, :2], [1]),
        lax.reduce_and(integers[:, :2], [1]),
        lax.reduce_xor(integers, [1]),
    )
    return lax.population_count(integers), lax.clz(integers), reductions


def compute_integer_products(integers):
    int8, uint8 = integers.astype(np.int8), integers.astype(np.uint8)
    return [
        integers @ integers.T,
        integers @ sample_integers(-100, 100, 40, 50),
        jnp.matmul(int8, int8.T, preferred_element_type=np.int32),
        uint8 @ uint8.T,
        lax.conv(integers[None, None], integers[None, None, :5, :5], (1, 1), "SAME"),
    ]


def apply_mask(x):
    masked = x + jnp.where(x > 1, -1e9, 0)
    return nn.softmax(masked), nn.sigmoid(masked), jnp.exp(masked), masked.max(1), nn.softmax(masked.astype("bfloat16"))


def round_to_narrow_floats(x):
    casts = [x.astype(dtype).astype(np.float32) for dtype in (jnp.bfloat16, jnp.float16, jnp.float8_e4m3fn)]
    return casts, [lax.reduce_precision(x, *bits) for bits in ((5, 10), (8, 7), (8, 5), (6, 15), (4, 3))]


def compute_spectra(a):
    return jnp.linalg.eigvalsh(a + a.T), jnp.linalg.svd(a, compute_uv=False), jnp.sort(abs(jnp.linalg.eigvals(a)))


COMPLEX = np.complex64([0, *(sample_normal(9) + 1j * sample_normal(9, seed=1))]) * np.float32([[0.002], [1], [400]])
PROGRAMS = {
    "activations": (apply_each(ACTIVATIONS), MODERATE),
    "activations_of_large_values": (apply_each(ACTIVATIONS), LARGE[:7]),
    "elementary": (apply_each(ELEMENTARY), MODERATE),
    "elementary_of_large_values": (apply_each(ELEMENTARY), LARGE),
    "positive_domain": (apply_each(POSITIVE_DOMAIN_FUNCTIONS), POSITIVE),
    "unit_domain": (apply_each([lax.erf_inv, lax.asin, lax.acos]), np.linspace(-1, 1, 33, dtype=np.float32)),
    "masks": (apply_mask, sample_normal(4, 40) * 3),
    "overflowing_nan_guard": (lambda x: (x.max(), x.min()), sample_normal(4000) * 100),
    "means": (lambda x: (x.mean(), jnp.round(x.mean(1, keepdims=True))), np.full((300, 400), 200, np.float32)),
    "mean_in_a_comparison": (lambda x: x.mean() < 201, np.full((300, 400), 200, np.float32)),
    "narrow_floats": (round_to_narrow_floats, np.r_[MODERATE, sample_normal(99) * 20]),
    "float8_e5m2": (lambda x: x.astype(jnp.float8_e5m2).astype(np.float32), np.r_[MODERATE, sample_normal(99) * 20]),
    "integer_casts": (lambda x: (x.astype(np.int32), abs(x).astype(np.uint32).astype(np.float32)), LARGE),
    "bit_counts": (compute_bit_counts, INT32_VALUES),
    "integer_products": (compute_integer_products, INT32_VALUES),
    "complex_magnitudes": (lambda z: [f(row) for row in z for f in (jnp.abs, jnp.sign, jnp.sqrt)], COMPLEX),
    "fft": (lambda x: (abs(jnp.fft.rfft(x + 1)), jnp.fft.irfft(jnp.fft.rfft(x))), sample_normal(400)),
    "batched_weights": (
        lambda x: (x @ sample_normal(2, 8, 8), sample_normal(2, 8, 8) @ x),
        sample_normal(2, 8, 8, seed=1),
    ),
    "spectra": (compute_spectra, sample_normal(4, 4) * 30),
    "random": (lambda key: (random.uniform(key, (999,)), random.randint(key, (9,), 0, 10**6)), KEY),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_ordinary_values_are_correct(name, tmp_path):
    fn, x = PROGRAMS[name]
    check_in_float16(fn, x, directory=tmp_path)


def test_random_samples_are_finite_in_the_tails(tmp_path):
    def sample(key):
        return [distribution(key, (20000,)) for distribution in (random.normal, random.gumbel, random.exponential)]

    for run in (export_and_load(sample, (KEY,), "float16", tmp_path), load_float16_emulator(tmp_path / "model.tflite")):
        for actual, expected in zip(run(KEY), sample(KEY), strict=True):
            assert np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", PROGRAMS)
def test_rules_add_no_overflowing_constant(name):
    assert find_overflowing_constants(*PROGRAMS[name]) == []


def test_an_overflowing_constant_is_found():
    assert find_overflowing_constants(lambda x: x * 2.0**40, MODERATE) == [("Mul", 2.0**40)]


def test_sigmoid_keeps_its_float32_edge_values():
    x = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, np.finfo(np.float32).min, -80, 0, 1e-3])
    assert_matches_jax(lambda x: (nn.sigmoid(x), nn.silu(x)), x, targets="tflite", rtol=1e-5, atol=0)


def test_silu_needs_only_one_clamp():
    assert get_op_types(nn.silu, MODERATE) == ["Maximum", "Minimum", "Sigmoid", "Mul"]


def test_gamma_functions_at_their_poles():
    def fn(x):
        orders = jnp.arange(3.0)[:, None]
        return lax.digamma(x), lax.lgamma(x), special.polygamma(0, x), lax.polygamma(orders, x[None]), lax.zeta(2.0, x)

    assert_matches_jax(fn, np.float32([0, -0.0, -1, -2, 1]))


def test_incomplete_integrals_keep_their_float32_edge_values():
    a, x = get_all_pairs(np.float32([0, -1, 1e-3, 0.5, 1, 30, np.inf, np.nan]))

    def fn(a, x):
        betas = [lax.betainc(a, x, jnp.full_like(x, point)) for point in (0, 0.3, 1, 2)]
        return lax.igamma(a, x), lax.igammac(a, x), betas

    assert_matches_jax(fn, a, x, targets="tflite", atol=1e-6)
