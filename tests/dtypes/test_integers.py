"""Integer arithmetic and bit operations, on every pair of a type's edge values."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_matches_jax, get_op_types
from support.edge_values import get_all_pairs, get_integer_edge_values

NARROW = ["int8", "uint8", "int16", "uint16"]


def apply_arithmetic(x, y):
    results = {f.__name__: f(x, y) for f in (lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min)}
    results |= {f.__name__: f(x, y) for f in (lax.lt, lax.le, lax.gt, lax.eq, jnp.floor_divide, jnp.remainder)}
    results |= {f.__name__: f(x) for f in (lax.neg, lax.sign, jnp.abs, lax.square)}
    return results | {"fifth": x**5, "clamp": lax.clamp(y, x, y + 9), "after wrapping": (x + y) // 3 < y}


def apply_bitwise_ops(x, y):
    binary = (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor)
    shifts = (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
    unary = (lax.bitwise_not, lax.population_count, lax.clz)
    return {f.__name__: f(x, y) for f in (*binary, *shifts)} | {f.__name__: f(x) for f in unary}


def apply_all_ops(x, y):
    return apply_arithmetic(x, y) | apply_bitwise_ops(x, y)


def apply_with_constants(x):
    bits = jnp.iinfo(x.dtype).bits
    sign_bit = 1 << (bits - 1)

    def wrap_to_dtype(value):
        return np.array(value % 2**64, np.uint64).astype(x.dtype)

    operands = {
        (lax.div, lax.rem): [0, 1, -1, 3, -7, 128, sign_bit, sign_bit - 1],
        (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic): [1, 2, 7, bits - 1, bits, -1],
        (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor): [0, 1, -1, -4, 0x70, sign_bit, sign_bit - 1, 0x55555555],
    }
    return {
        f"{f.__name__} {n}": f(x, wrap_to_dtype(n)) for group, values in operands.items() for f in group for n in values
    }


@pytest.mark.parametrize("dtype", ["int32", "uint32", *NARROW])
def test_operations_wrap_and_never_trap(dtype):
    assert_matches_jax(apply_all_ops, *get_all_pairs(get_integer_edge_values(dtype)))


@pytest.mark.parametrize("dtype", ["int32", "uint32", *(pytest.param(t, marks=pytest.mark.exhaustive) for t in NARROW)])
def test_constant_operands_give_the_same_results(dtype):
    assert_matches_jax(apply_with_constants, get_integer_edge_values(dtype))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_64_bit_operations_are_exact_in_tensorflow(x64, dtype):
    x, y = get_all_pairs(get_integer_edge_values(dtype))
    assert_matches_jax(
        lambda x, y: apply_all_ops(x, y) | apply_with_constants(x), x, y, targets=["portable", "tensorflow"]
    )


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int8"])
def test_reductions_and_orderings_follow_the_type(dtype):
    def apply_reductions(x):
        bitwise = (jnp.bitwise_and, jnp.bitwise_or, jnp.bitwise_xor)
        results = {f.__name__: f(x, axis=1) for f in (jnp.max, jnp.min, jnp.argmax, jnp.argmin, jnp.sort, lax.cummax)}
        results |= {f.__name__: f(x, axis=1, dtype=x.dtype) for f in (jnp.sum, jnp.prod, jnp.cumsum)}
        return results | {f.__name__: f.reduce(x, axis=1) for f in bitwise} | {"top": lax.top_k(x, 2)}

    assert_matches_jax(apply_reductions, np.random.default_rng(0).choice(get_integer_edge_values(dtype), (60, 3)))


def test_powers_with_an_exponent_from_the_input():
    assert_matches_jax(
        jnp.power, *np.meshgrid(get_integer_edge_values("int32"), np.array([0, 1, 2, 7, 33, 63], np.int32))
    )


def test_operands_broadcast_at_any_rank_and_size():
    rng = np.random.default_rng(0)
    x, y = (rng.choice(get_integer_edge_values("uint32"), shape) for shape in [(3, 2, 1, 2, 1, 3), (3, 1, 2, 1, 2, 3)])
    assert_matches_jax(
        lambda x, y: apply_bitwise_ops(x, y) | {"div": x // y}, x, y, shapes="b, ...", also=[(x[:1], y[:1])]
    )


def test_logic_on_booleans():
    def apply_logical_ops(x, y):
        binary = (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.lt, lax.ge, lax.eq, lax.max, jnp.add)
        return [f(x, y) for f in binary], ~x, jnp.where(x, y, ~y), x[::-1], jnp.logical_xor.reduce(x[1:]), x.sum()

    assert_matches_jax(apply_logical_ops, *get_all_pairs(np.array([False, True])))


def test_values_that_are_known_to_fit_are_not_wrapped():
    assert "FloorMod" not in get_op_types(lambda x: (x >> 1) + 100, np.zeros(3, np.uint8))
