"""Gathers and scatters with every kind of dimension numbers, against JAX's CPU backend."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support import assert_matches_jax, get_op_types, lower_function, sample_integers, sample_normal

SCATTERS = [lax.scatter, lax.scatter_add, lax.scatter_sub, lax.scatter_mul, lax.scatter_min, lax.scatter_max]
MODES = ["clip", "fill", "promise_in_bounds"]
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 25))]
EDGE_VALUES = np.array(
    [np.nan, np.inf, -np.inf, np.finfo(np.float32).min, np.finfo(np.float32).max, 0, 1, -2], np.float32
)


def create_random_gather(rng):
    """Return a random operand, indices, and matching gather dimension numbers and slice sizes."""
    shape = rng.integers(1, 6, rng.integers(1, 6)).tolist()
    axes = rng.permutation(len(shape)).tolist()
    batching = sorted(axes[: rng.integers(0, min(3, len(shape)))])
    free = [axis for axis in axes if axis not in batching]
    indexed = free[: rng.integers(1, len(free) + 1)]
    collapsed = sorted(axis for axis in free if rng.random() < 0.4)
    sizes = [1 if axis in collapsed + batching else int(rng.integers(1, n + 1)) for axis, n in enumerate(shape)]
    batch = [shape[axis] for axis in batching] + rng.integers(1, 5, rng.integers(0, 3)).tolist()
    order = rng.permutation(len(batch)).tolist()
    columns = [rng.integers(-1, shape[axis] - sizes[axis] + 2, [batch[i] for i in order]) for axis in indexed]
    offset_count = len(free) - len(collapsed)
    offsets = sorted(rng.permutation(len(batch) + offset_count)[:offset_count].tolist())
    index_batching_dims = [order.index(i) for i in range(len(batching))]
    dimension_numbers = tuple(map(tuple, (offsets, collapsed, indexed, batching, index_batching_dims)))
    return (
        rng.standard_normal(shape).astype(np.float32),
        np.stack(columns, -1).astype(np.int32),
        dimension_numbers,
        sizes,
    )


def check_in_one_model(cases, **options):
    """Export many (function, arguments) pairs as one model."""
    functions, arguments = zip(*cases)
    assert_matches_jax(lambda *groups: [fn(*args) for fn, args in zip(functions, groups)], *arguments, **options)


def bind_indices(fn, indices, is_constant):
    return lambda x, input_indices, *rest: fn(x, indices if is_constant else input_indices, *rest)


@pytest.mark.parametrize("seed", SEEDS)
def test_gather_with_any_dimension_numbers(seed):
    rng, cases = np.random.default_rng(seed), []
    for case_index in range(24):
        x, indices, dimension_numbers, sizes = create_random_gather(rng)
        dimension_numbers = lax.GatherDimensionNumbers(*dimension_numbers)
        fn = functools.partial(
            lax.gather, dimension_numbers=dimension_numbers, slice_sizes=sizes, mode=MODES[case_index % 3]
        )
        cases.append((bind_indices(fn, indices, case_index % 4 == 0), (x, indices)))
    check_in_one_model(cases)


@pytest.mark.parametrize("seed", SEEDS)
def test_scatter_with_any_dimension_numbers(seed):
    rng, cases = np.random.default_rng(seed), []
    for case_index in range(18):
        x, indices, dimension_numbers, sizes = create_random_gather(rng)
        gather_numbers = lax.GatherDimensionNumbers(*dimension_numbers)
        gather = functools.partial(lax.gather, dimension_numbers=gather_numbers, slice_sizes=sizes)
        shape = jax.eval_shape(gather, x, indices).shape
        dimension_numbers = lax.ScatterDimensionNumbers(*dimension_numbers)
        fn = functools.partial(
            SCATTERS[case_index % 6], dimension_numbers=dimension_numbers, mode=MODES[case_index // 6]
        )
        cases.append(
            (bind_indices(fn, indices, rng.random() < 0.25), (x, indices, sample_normal(*shape, seed=case_index)))
        )
    check_in_one_model(cases)


def apply_all_updates(x, rows, values):
    at = x.at[rows]
    arithmetic = [] if x.dtype == bool else [at.add(values), at.subtract(values), at.mul(values)]
    return [x[rows], jnp.take(x, rows, 0), at.set(values), at.min(values), at.max(values), *arithmetic]


def test_every_dtype():
    rows = np.array([1, 7, 1, -1, 0, 1], np.int32)

    def sample_values(dtype, *shape):
        integers = sample_integers(-3, 4, *shape, seed=shape[0])
        return integers.astype(dtype) + (1j * integers[::-1].astype(dtype) if dtype == np.complex64 else dtype(0))

    dtypes = [np.bool_, np.int8, np.uint8, np.int32, np.uint32, np.float16, np.complex64]
    check_in_one_model(
        [(apply_all_updates, (sample_values(dtype, 4, 2), rows, sample_values(dtype, 6, 2))) for dtype in dtypes]
    )


def test_64_bit_values_are_exact_in_tensorflow():
    with jax.enable_x64(True):
        rows = np.array([1, 2**40, 1, -1, 0, 1], np.int64)
        wide = [
            (sample_integers(-(2**62), 2**62, n, 2, dtype=np.int64), sample_normal(n, 2) / np.float64(3))
            for n in (4, 6)
        ]
        cases = [(apply_all_updates, (x, rows, values)) for x, values in zip(*wide)]
        check_in_one_model(cases, targets=["portable", "tensorflow"])


def test_indices_of_any_integer_type():
    def fn(x, indices):
        dimension_numbers = lax.GatherDimensionNumbers((), (0,), (0,))
        gathered = [lax.gather(x, indices, dimension_numbers, (1,), mode=mode) for mode in MODES]
        dimension_numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
        return gathered, [lax.scatter_add(x, indices, x[:4], dimension_numbers, mode=mode) for mode in MODES]

    dtypes = [np.int8, np.uint8, np.int32, np.uint32]
    check_in_one_model(
        [(fn, (sample_normal(200), np.array([[0], [5], [np.iinfo(t).max], [np.iinfo(t).min]], t))) for t in dtypes]
    )


def test_infinities_and_nan_stay_in_their_rows():
    def fn(x, rows, values):
        at = x.at[rows]
        return (
            at.set(values),
            at.min(values),
            at.max(values),
            jax.ops.segment_max(values, rows, 5),
            jnp.take(x, rows, 0),
        )

    first, second = (grid.ravel() for grid in np.meshgrid(EDGE_VALUES, EDGE_VALUES))
    x = np.stack([second, second, np.full_like(first, -np.inf), np.full_like(first, np.inf)])
    rows = np.array([0, 2, 2, 3, 3, 9], np.int32)
    assert_matches_jax(fn, x, rows, np.stack([first, first, second, first, second, first]), atol=0)
    assert_matches_jax(
        lambda x, rows, values: x.at[rows].add(values), sample_normal(3), rows[1:], EDGE_VALUES[[1, 6, 0, 2, 0]]
    )


def test_many_updates_to_one_row():
    rows = np.minimum(sample_integers(0, 40, 300), 9)
    values = sample_integers(-2, 3, 300, 3) * 2 + 1
    assert_matches_jax(
        apply_all_updates,
        sample_integers(-9, 9, 12, 3),
        rows,
        values,
        also=[(sample_integers(-9, 9, 12, 3), rows * 0, values)],
    )


def test_update_function_runs_once_for_each_repeat():
    def fn(x, rows):
        return x.at[rows].apply(lambda v: 2 * v + 1), x.at[:, rows[0]].apply(jnp.sin), x.at[::2].apply(jnp.cos)

    assert_matches_jax(fn, sample_normal(5, 3), np.array([1, 1, 9, 4, 1, 0, 4], np.int32))


def test_duplicates_with_unique_indices_do_not_fail():
    def fn(x, rows):
        return x.at[rows].set(x[:3], unique_indices=True)[:3]

    assert_matches_jax(fn, sample_normal(5, 2), np.array([4, 4, 4], np.int32))


def test_keys_are_gathered_and_scattered():
    def fn(key_data, rows):
        keys = jax.random.wrap_key_data(key_data)
        moved = keys[rows], keys.at[rows].get(mode="fill"), keys.at[rows].set(keys[:3]), keys.at[rows[0]].set(keys[3])
        return [jax.random.key_data(y) for y in moved]

    assert_matches_jax(fn, sample_integers(0, 2**32, 4, 2, dtype=np.uint32), np.array([2, 7, 2], np.int32))


def test_empty_indices():
    assert_matches_jax(apply_all_updates, sample_normal(4, 2), np.zeros(0, np.int32), sample_normal(0, 2))


def test_symbolic_sizes():
    def fn(x, rows, values):
        along = jnp.take_along_axis(values, rows[:, None] % 3, 1)
        return (
            apply_all_updates(x, rows, values),
            along,
            x.T[:, rows],
            x[rows, :2],
            x.at[rows].apply(jnp.sin),
            x.at[::2].set(1),
        )

    input_sets = [
        (sample_normal(n, 3), sample_integers(-2, n + 2, m), sample_normal(m, 3, seed=1))
        for n, m in [(5, 7), (1, 1), (3, 40)]
    ]
    assert_matches_jax(fn, *input_sets[0], shapes=["n, 3", "m", "m, 3"], also=input_sets[1:])


def test_sizes_that_jax_cannot_prove_positive():
    def fn(x, rows):
        tail, columns = x[:, 1:], rows[:, None] % (x.shape[1] - 1)
        at = tail.at[jnp.arange(x.shape[0])[:, None], columns]
        return at.get(), at.set(2.0), at.add(1.0), at.max(0.5), jnp.sort(tail), x.at[rows, 1:].set(tail)

    input_sets = [(sample_normal(b, n), sample_integers(0, 9, b)) for b, n in [(3, 5), (1, 2), (6, 4)]]
    assert_matches_jax(fn, *input_sets[0], shapes=["b, n", "b"], constraints=["n >= 2"], also=input_sets[1:])


@pytest.mark.parametrize(
    "write",
    [
        jax.vmap(lambda cache, row, at: lax.dynamic_update_slice(cache, row[None], (at, 0))),
        lambda cache, row, at: cache.at[jnp.arange(3), at].set(row),
    ],
)
def test_writes_to_separate_examples_need_no_sort(write):
    args = sample_normal(3, 6, 4), sample_normal(3, 4, seed=1), np.array([9, 2, 9], np.int32)
    assert "TopKV2" not in get_op_types(write, *args, target="tfjs")
    assert_matches_jax(write, *args)


def test_symbolic_batch_and_gradients():
    def loss(x, rows):
        return (x[rows] ** 2).sum() + (x.at[rows].set(x[:4] * 2) ** 2).sum() + x.at[rows].max(x[1:]).sum()

    input_sets = [(sample_normal(b, 5, 2), sample_integers(0, 5, b, 4)) for b in (3, 1, 6)]
    assert_matches_jax(
        jax.vmap(jax.value_and_grad(loss)), *input_sets[0], shapes=["b, ...", "b, ..."], also=input_sets[1:]
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_lookup_is_one_gather_of_the_untouched_table(axis):
    graph = lower_function(
        lambda table, ids: jnp.take(table, ids, axis), sample_normal(9, 8), sample_integers(0, 8, 2, 3)
    )
    (gather,) = [node for node in graph.nodes if node.op == "GatherV2"]
    assert gather.inputs[0] is graph.inputs[0]
    assert gather.inputs[1].shape == (2, 3)
    assert all(node.outputs[0].size <= 6 for node in graph.nodes if node.op == "SelectV2")


def create_frame_indices(count, width, hop, first=0):
    return first + np.arange(count)[:, None] * hop + np.arange(width)


def test_constant_patterns_give_the_same_elements():
    tables = [
        create_frame_indices(9, 40, 16),
        create_frame_indices(5, 3, 7, 2),
        create_frame_indices(4, 10, 10, 1),
        create_frame_indices(6, 40, 4, 3),
        create_frame_indices(70, 90, 1),
    ]
    tables += [
        create_frame_indices(3, 4, 8)[::-1],
        create_frame_indices(5, 4, 3).T,
        np.arange(150, 3, -7),
        np.array([[5]]),
        np.array([8, 9, 2, 3]),
    ]
    assert_matches_jax(lambda x: [(x[:, table], x[0][table]) for table in tables], sample_normal(2, 170))


def test_overlapping_frames_are_slices():
    assert "GatherV2" not in get_op_types(
        lambda wave: wave[:, create_frame_indices(98, 400, 160)], sample_normal(1, 16000)
    )


@pytest.mark.parametrize("hop", [1, 16])
def test_long_overlaps_store_no_index_for_each_element(hop):
    graph = lower_function(lambda wave: wave[create_frame_indices(200, 400, hop)], sample_normal(4000))
    assert max(node.outputs[0].size for node in graph.nodes if node.op == "constant") <= 200 * 400 / 16


@pytest.mark.parametrize("target", ["tflite", "tfjs", "portable"])
def test_no_array_grows_with_rows_times_updates(target):
    graph = lower_function(
        apply_all_updates, sample_normal(500, 4), sample_integers(0, 500, 4000), sample_normal(4000, 4), target=target
    )
    assert max(math.prod(y.shape) for node in graph.walk() for y in node.outputs) <= 4501 * 4
