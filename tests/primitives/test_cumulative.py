import numpy as np
from jax import lax

from support import assert_matches_jax, sample_integers, sample_normal

CUMULATIVE_OPS = (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin)


def apply_in_both_directions(operations, x, axis):
    return [operation(x, axis, reverse) for operation in operations for reverse in (False, True)]


def test_floats_with_nan_and_infinities():
    x = sample_normal(5, 7)
    x[1, 3], x[2, 2], x[3, :3], x[4, 4] = np.nan, np.inf, -np.inf, 0
    assert_matches_jax(lambda x: apply_in_both_directions((*CUMULATIVE_OPS, lax.cumlogsumexp), x, 1), x)


def test_integers_wrap_around():
    def fn(x):
        return [operation(x.astype(dtype), 0) for operation in CUMULATIVE_OPS for dtype in ("int32", "uint32", "int8")]

    assert_matches_jax(fn, sample_integers(-(2**31), 2**31, 5, 2))


def test_along_a_symbolic_axis():
    def fn(x):
        return apply_in_both_directions((lax.cumsum, lax.cummax), x, 1), lax.cumprod(x, 0), lax.cumlogsumexp(x, 1)

    assert_matches_jax(
        fn, sample_normal(2, 5, 3), shapes=["b, n, 3"], also=[(sample_normal(1, 1, 3),), (sample_normal(3, 1030, 3),)]
    )


def test_long_sums_do_not_drift():
    steps = np.full(300_000, 0.1, np.float32)
    for shapes in (None, ["n"]):
        assert_matches_jax(
            lambda x: apply_in_both_directions([lax.cumsum], x, 0), steps, shapes=shapes, rtol=3e-5, atol=0
        )
