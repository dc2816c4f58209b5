import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_matches_jax, get_op_types, sample_integers, sample_normal

FLOAT32_MAX = np.finfo(np.float32).max
MONOIDS = [(-np.inf, lax.max), (np.inf, lax.min), (0.0, lax.add)]


def max_pool(x, window, strides, padding):
    return lax.reduce_window(x, -np.inf, lax.max, (1, *window, 1), (1, *strides, 1), padding)


def compute_gradient(fn, x):
    y, vjp_fn = jax.vjp(fn, x)
    return vjp_fn(jnp.cos(y))[0]


def create_random_pooling(seed):
    """Return a function of one array of shape (5, 6, 7, 2), with random attributes from all that JAX allows."""
    rng = random.Random(seed)
    axes = rng.sample(range(4), rng.choice([1, 2, 2, 3]))

    def choose_per_axis(default, *choices):
        return tuple(rng.choice(choices) if axis in axes else default for axis in range(4))

    initial, combine = rng.choice(MONOIDS)
    padding = rng.choice(["SAME", "VALID", choose_per_axis((0, 0), (1, 1), (0, 2), (3, 0))])
    geometry = (choose_per_axis(1, 1, 2, 3), choose_per_axis(1, 1, 2, 3), padding)
    if seed % 3 == 0:
        return lambda x: lax.reduce_window(x, initial, combine, *geometry)
    if seed % 3 == 1:
        return lambda x: compute_gradient(lambda x: lax.reduce_window(x, initial, combine, *geometry), x)
    dilations = choose_per_axis(1, 1, 1, 2), choose_per_axis(1, 1, 2)
    return lambda x: lax.reduce_window(x, initial, combine, *geometry, *dilations)


def check_random_poolings(seeds):
    poolings = [create_random_pooling(seed) for seed in seeds]
    ties = sample_integers(0, 3, 5, 6, 7, 2).astype(np.float32)
    assert_matches_jax(lambda x: [pooling(x) for pooling in poolings], sample_normal(5, 6, 7, 2), also=[(ties,)])


def test_any_axes_padding_stride_and_dilation_with_gradients():
    check_random_poolings(range(15))


@pytest.mark.exhaustive
@pytest.mark.parametrize("first_seed", range(20, 320, 20))
def test_many_random_poolings(first_seed):
    check_random_poolings(range(first_seed, first_seed + 20))


def sample_with_special_values(*values):
    """Return images in which each of `values` occurs once in some windows and fills others."""
    x, rng = sample_normal(len(values), 8, 9, 5), np.random.default_rng(0)
    x = np.where(rng.random(x.shape) < 0.2, rng.choice(np.float32(values), x.shape), x)
    x[:, :4, :4] = np.float32(values)[:, None, None, None]
    return x


GEOMETRIES = [
    ((2, 2), (2, 2), "VALID"),
    ((3, 3), (2, 2), "SAME"),
    ((1, 2), (1, 1), "SAME"),
    ((3, 2), (2, 1), ((0, 0), (1, 1), (2, 0), (0, 0))),
]


def test_max_and_min_pooling_keep_nan_and_infinities():
    def fn(x, geometries=GEOMETRIES):
        min_pooled = lax.reduce_window(x, np.inf, lax.min, (1, 2, 2, 1), (1, 2, 2, 1), "SAME")
        return min_pooled, [max_pool(x, *geometry) for geometry in geometries]

    assert_matches_jax(
        fn, sample_with_special_values(np.nan, -np.nan, np.inf, -np.inf, FLOAT32_MAX, -FLOAT32_MAX), rtol=0, atol=0
    )
    # The last geometry has windows of padding alone, whose -inf the kernels without XNNPACK clamp.
    assert_matches_jax(
        lambda x: fn(x, GEOMETRIES[:-1]), sample_normal(2, 8, 9, 5), targets="tflite", xnnpack=False, rtol=0, atol=0
    )


def test_max_pooling_after_relu_keeps_nan():
    def fn(x):
        return [max_pool(jax.nn.relu(x), *geometry) for geometry in GEOMETRIES]

    assert_matches_jax(fn, sample_with_special_values(np.nan, -np.inf), rtol=0, atol=0)


def test_sum_pooling_keeps_nan_and_infinities_inside_their_windows():
    def fn(x):
        return [lax.reduce_window(x, 0.0, lax.add, (1, *size, 1), (1, *step, 1), pad) for size, step, pad in GEOMETRIES]

    assert_matches_jax(fn, sample_with_special_values(np.nan, np.inf, -np.inf))


@pytest.mark.parametrize("relu_first", [True, False])
def test_a_rectified_layer_is_pooled_in_three_ops(relu_first):
    def fn(x):
        x = lax.conv_general_dilated(
            x, sample_normal(3, 3, 2, 4), (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        return max_pool(jax.nn.relu(x), *GEOMETRIES[1]) if relu_first else jax.nn.relu(max_pool(x, *GEOMETRIES[1]))

    assert sorted(get_op_types(fn, sample_normal(1, 8, 8, 2))) == [
        "FusedConv2D",
        "FusedDepthwiseConv2D",
        "MaxPool",
        "Sub",
    ]
    assert_matches_jax(fn, sample_normal(1, 8, 8, 2), targets="tflite")


def test_integers_and_booleans():
    def fn(x):
        geometry = ((2, 3), (1, 2), "SAME")
        return [
            lax.reduce_window(x, np.int32(-(2**31)), lax.max, *geometry),
            lax.reduce_window(x, np.int32(0), lax.add, *geometry),
            lax.reduce_window(x, np.int32(1), lax.mul, *geometry),
            lax.reduce_window(x.astype(np.uint32), np.uint32(2**32 - 1), lax.min, *geometry),
            lax.reduce_window(x.astype(np.int8), np.int8(0), lax.add, (2, 3), (2, 3), "VALID"),
            lax.reduce_window(x > 2**30, False, lax.bitwise_or, *geometry),
        ]

    assert_matches_jax(fn, sample_integers(-(2**31), 2**31, 5, 7))


def test_symbolic_image_sizes_with_gradients():
    def mean_pool(x):
        return lax.reduce_window(x, 0.0, lax.add, (1, 3, 2, 1), (1, 2, 2, 1), "SAME") / 6

    def fn(x):
        poolings = [mean_pool, lambda x: max_pool(x, *GEOMETRIES[1])]
        return [(pool(x), compute_gradient(pool, x)) for pool in poolings], max_pool(
            x, (3, 3), (2, 2), [(0, 0), (1, 1)] * 2
        )

    also = [(sample_normal(1, 1, 3, 1),), (sample_normal(3, 4, 7, 2),)]
    assert_matches_jax(fn, sample_normal(2, 5, 6, 3), shapes=["b, h, w, c"], also=also)


def test_symbolic_windows():
    def fn(x, y):
        window = (y.shape[0], 1)
        return [
            lax.reduce_window(x, -np.inf, lax.max, window, (1, 1), "SAME"),
            lax.reduce_window(x, 0.0, lax.add, window, (2, 1), "SAME"),
            lax.reduce_window(x, 0.0, lax.add, (x.shape[0], 1), (1, 1), "VALID"),
            compute_gradient(lambda x: lax.reduce_window(x, -np.inf, lax.max, window, (1, 1), "SAME"), x),
        ]

    also = [(sample_normal(1, 2), sample_normal(1)), (sample_normal(11, 2), sample_normal(6))]
    assert_matches_jax(fn, sample_normal(7, 2), sample_normal(3), shapes=["n, 2", "k"], also=also)


def test_a_stride_beyond_the_window_keeps_nan_and_infinities():
    def fn(x):
        return [max_pool(y, size, (3, 3), "SAME") for y in (x, jnp.abs(x)) for size in ((2, 2), (1, 3))]

    x = sample_with_special_values(np.nan, np.inf, -np.inf)
    assert_matches_jax(fn, x)
    assert_matches_jax(fn, x, shapes=["b, h, w, 5"], also=[(x[:1, :4, :7],)], targets="tflite")


def test_adaptive_pooling_with_a_symbolic_stride():
    def fn(x):
        window = (x.shape[0] // 3, 1)
        return [lax.reduce_window(x, *monoid, window, window, "VALID") for monoid in MONOIDS]

    assert_matches_jax(
        fn, sample_normal(6, 2), shapes=["3 * n, 2"], also=[(sample_normal(3, 2),), (sample_normal(15, 2),)]
    )


def test_derivatives_follow_the_same_element_as_jax():
    def fn(x):
        small, large = (lambda x, size=size: max_pool(x, size, (2, 2), "SAME") for size in ((3, 2), (6, 6)))
        tangent = jnp.arange(x.size, dtype=x.dtype).reshape(x.shape)
        return [
            (jax.vjp(pool, x)[1](jnp.ones_like(pool(x))), jax.jvp(pool, (x,), (tangent,))[1]) for pool in (small, large)
        ]

    assert_matches_jax(fn, sample_with_special_values(0, -np.inf, 3), targets=("tflite", "tfjs"))


def select_max_and_index(a, b):
    keep_first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
    return jnp.where(keep_first, a[0], b[0]), jnp.where(keep_first, a[1], b[1])


def test_custom_reducers_and_several_operands():
    def fn(x, n):
        indices, initial = lax.broadcasted_iota(np.int32, x.shape, 1), (np.float32(-np.inf), np.int32(0))
        return [
            lax.reduce_window((x, indices), initial, select_max_and_index, (2, 3), (1, 2), "SAME"),
            lax.reduce_window(x, -np.inf, jnp.logaddexp, (1, 40), (1, 3), "VALID"),
            lax.reduce_window(x, 0.5, lax.max, (2, 2), (1, 1), "SAME"),
            lax.reduce((x, indices), initial, select_max_and_index, (1,)),
            lax.reduce(x, 0.0, lambda a, b: a + b * b, (0,)),
            lax.reduce(n, np.int32(0), lambda a, b: jnp.maximum(abs(a), abs(b)), (0, 1)),
        ]

    assert_matches_jax(fn, sample_normal(3, 45), sample_integers(-99, 99, 3, 45))


def test_a_custom_reducer_over_a_symbolic_axis():
    def fn(x):
        indices, initial = lax.broadcasted_iota(np.int32, x.shape, 1), (np.float32(-np.inf), np.int32(0))
        return [
            lax.reduce((x, indices), initial, select_max_and_index, (1,)),
            lax.reduce_window((x, indices), initial, select_max_and_index, (1, 3), (1, 2), "SAME"),
        ]

    assert_matches_jax(fn, sample_normal(2, 6), shapes=["b, n"], also=[(sample_normal(1, 1),), (sample_normal(3, 37),)])
