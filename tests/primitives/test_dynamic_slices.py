"""`dynamic_slice` and `dynamic_update_slice` with computed start indices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_matches_jax, get_op_types, lower_function, sample_integers, sample_normal

SLICE_SHAPES = [
    ((7,), (3,)),
    ((7,), (1,)),
    ((5, 6), (1, 6)),
    ((5, 6), (5, 1)),
    ((5, 6), (2, 3)),
    ((4, 1, 6, 2, 3), (1, 1, 1, 2, 3)),
    ((3, 2, 3, 2, 3, 2, 3), (2, 2, 1, 1, 3, 2, 2)),
    ((3, 4), (3, 4)),
    ((3, 4), (0, 2)),
]


def slice_and_update(x, update, starts):
    starts = list(starts[: x.ndim])
    return lax.dynamic_slice(x, starts, update.shape), lax.dynamic_update_slice(x, update, starts)


def test_starts_are_clamped():
    def fn(pairs, starts):
        mixed = [start if axis % 2 else 1 for axis, start in enumerate(starts)]
        return [slice_and_update(x, update, s) for x, update in pairs for s in (starts, mixed, [2] * 7)]

    pairs = [(sample_normal(*shape), sample_normal(*sizes, seed=1)) for shape, sizes in SLICE_SHAPES]
    input_sets = [
        (pairs, np.array(starts, np.int32)) for starts in ([1] * 7, [2**31 - 1] * 7, [-(2**31), -1, 0, 1, 2, -9, 9])
    ]
    assert_matches_jax(fn, *input_sets[0], also=input_sets[1:])


def test_every_dtype_of_data_and_start():
    def fn(pairs, starts):
        return [slice_and_update(x, update, s) for x, update in pairs for s in starts]

    dtypes = [np.bool_, np.int8, np.int32, np.uint32, jnp.bfloat16, np.complex64]
    pairs = [(sample_integers(-2, 3, 4, 5).astype(t), sample_integers(-2, 3, 2, 1, seed=1).astype(t)) for t in dtypes]
    assert_matches_jax(fn, pairs, [np.array([2**32 - 1, 1], np.uint32), np.array([1, -2], np.int8)])


def test_overwritten_infinities_and_nan_do_not_propagate():
    x = np.array([[np.inf, 1], [np.nan, -np.inf], [2, np.nan]], np.float32)
    assert_matches_jax(slice_and_update, x, x[:1], np.array([1, 0], np.int32))


def test_symbolic_sizes():
    def fn(x, row, starts):
        last = x[-1], x.at[-1].set(row[0]), x.at[0].add(row[0]), x.at[starts[0], 1:].mul(2)
        return slice_and_update(x, row, starts), slice_and_update(x, x[:, :2] + 1, starts), last

    input_sets = [
        (sample_normal(n, 4), sample_normal(1, 4, seed=1), np.array([start, 1], np.int32))
        for n, start in [(5, 2), (1, 3), (3, -1)]
    ]
    assert_matches_jax(fn, *input_sets[0], shapes=["n, 4", None, None], also=input_sets[1:])


def test_each_example_has_its_own_start():
    input_sets = [
        (sample_normal(b, 6, 3), sample_normal(b, 2, 3, seed=1), sample_integers(-2, 8, b, 2)) for b in (3, 1, 5)
    ]
    assert_matches_jax(jax.vmap(slice_and_update), *input_sets[0], shapes=["b, ..."] * 3, also=input_sets[1:])


@pytest.mark.parametrize("target", ["tflite", "tfjs"])
@pytest.mark.parametrize(
    "write",
    [
        lambda cache, row, index: lax.dynamic_update_slice(cache, row[None, :, None], (2, 0, index, 0, 0)),
        lambda cache, row, index: cache.at[2, :, index].set(row),
    ],
)
def test_one_row_of_a_cache_costs_one_copy(write, target):
    cache = sample_normal(4, 1, 512, 2, 64)
    graph = lower_function(write, cache, sample_normal(1, 2, 64), np.int32(3), target=target)
    assert sum(node.op != "Reshape" and node.outputs[0].size > cache.size / 8 for node in graph.nodes) == 1


@pytest.mark.parametrize("target", ["tflite", "tfjs", "portable"])
def test_no_slice_has_a_computed_start(target):
    graph = lower_function(
        slice_and_update, sample_normal(5, 6), sample_normal(2, 3), np.zeros(2, np.int32), target=target
    )
    assert all(node.inputs[1].is_constant for node in graph.nodes if node.op == "Slice")


def test_constant_starts_lower_to_static_slices():
    ops = get_op_types(lambda x, update: slice_and_update(x, update, [1, 9]), sample_normal(5, 6), sample_normal(2, 3))
    assert set(ops) <= {"Slice", "ConcatV2"}
