import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_matches_jax, sample_integers, sample_normal


def sample_int32(*shape, seed=0):
    return sample_integers(-(2**31), 2**31, *shape, seed=seed)


def test_integer_products_wrap_around():
    def fn(x, y):
        small = x.astype(np.int8), y.astype(np.int8)
        return [
            x @ y,
            x[:2, :5] @ y[:5, :3],
            x[0].astype(np.uint32) @ y.astype(np.uint32),
            jnp.matmul(*small),
            jnp.matmul(*small, preferred_element_type=np.int32),
            jnp.matmul(*small, preferred_element_type=np.float32),
            jnp.einsum("bik,bkj->bij", x.reshape(2, 15, 40).astype(np.uint16), y.reshape(2, 40, 15).astype(np.uint16)),
        ]

    extremes = np.full((30, 40), -(2**31) + 128, np.int32), np.full((40, 30), 2**31 - 1, np.int32)
    assert_matches_jax(fn, sample_int32(30, 40), sample_int32(40, 30, seed=1), also=[extremes])


def test_integer_products_over_a_long_or_symbolic_axis():
    assert_matches_jax(jnp.matmul, sample_int32(3, 5000), sample_int32(5000, 2, seed=1), targets=("tflite", "tfjs"))
    also = [(sample_int32(1, 1), sample_int32(1, 2)), (sample_int32(2, 600), sample_int32(600, 2, seed=1))]
    assert_matches_jax(jnp.matmul, sample_int32(3, 7), sample_int32(7, 2, seed=1), shapes=["b, k", "k, 2"], also=also)


def test_64_bit_integers_are_exact_in_tensorflow(x64):
    x = sample_integers(-(2**63), 2**63, 30, 30, dtype=np.int64)
    assert_matches_jax(
        lambda x: (x @ x, lax.conv(x[None, None], x[None, None, :3, :3], (1, 1), "SAME")), x, targets="tensorflow"
    )


def test_boolean_and_complex_products():
    def fn(x, y):
        z = lax.complex(x, y.T)
        return (x > 1) @ (y > 1), z @ z.T, z @ y, lax.conv(z[None, None], z[None, None, :2, :3], (1, 2), "SAME")

    assert_matches_jax(fn, sample_normal(4, 5), sample_normal(5, 4, seed=1))


def test_integer_convolutions():
    def fn(x, kernel):
        small = x.astype(np.int8), kernel.astype(np.uint8).astype(np.int8)
        return [
            lax.conv(x, kernel, (2, 1), "SAME"),
            lax.conv(*small, (1, 1), "VALID"),
            lax.conv(*small, (1, 1), "SAME", preferred_element_type=np.int32),
            lax.conv_general_dilated(x, kernel[:, :1], (1, 1), [(1, 2), (0, 0)], (2, 1), feature_group_count=3),
        ]

    assert_matches_jax(fn, sample_int32(2, 3, 5, 6), sample_int32(3, 3, 2, 3, seed=1))


@pytest.mark.parametrize("sizes", [[2, 0, 5], [3, 0, 0, 1, 4, 2, 0]])
def test_ragged_products_with_empty_groups_and_spare_rows(sizes):
    def fn(x, matrices, sizes):
        y, vjp_fn = jax.vjp(lambda x, matrices: lax.ragged_dot(x, matrices, sizes), x, matrices)
        return y, vjp_fn(y)

    x, matrices, sizes = sample_normal(12, 4), sample_normal(len(sizes), 4, 3), np.int32(sizes)
    unbalanced = np.int32([0] * (len(sizes) - 1) + [12])
    assert_matches_jax(fn, x, matrices, sizes, also=[(x, matrices, unbalanced), (x, matrices, 0 * sizes)])


def test_ragged_products_of_a_symbolic_number_of_rows():
    def create_operands(*sizes):
        return sample_normal(sum(sizes), 4), sample_normal(6, 4, 3), np.int32(sizes)

    also = [create_operands(0, 0, 1, 0, 0, 0), create_operands(9, 1, 1, 1, 1, 7)]
    assert_matches_jax(lax.ragged_dot, *create_operands(1, 2, 0, 3, 0, 2), shapes=["m, 4", None, None], also=also)


def test_one_array_in_two_shapes_as_the_right_operand():
    assert_matches_jax(
        lambda a, b, w: (a @ w.reshape(4, 6), b @ w.reshape(6, 4)),
        sample_normal(3, 4),
        sample_normal(3, 6),
        sample_normal(24),
    )
