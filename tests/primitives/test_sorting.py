"""Sorting, top-k, and the parts of jax.numpy that are built on them and on scatters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from edge_export.signature.entry_point import compile_entry_point
from edge_export.tfjs import backend_support
from noxla.targets.tfjs.float_workarounds import FLOAT_WORKAROUNDS
from noxla.targets.tfjs.target import TFJS
from noxla.targets.tflite.static_shapes import find_prepared_values
from support import assert_matches_jax, lower_function, sample_integers, sample_normal

LIMITS = np.finfo(np.float32)
EDGE_VALUES = np.array(
    [np.nan, np.inf, -np.inf, 0.0, -0.0, LIMITS.max, LIMITS.min, LIMITS.tiny, -LIMITS.tiny, 1, -1], np.float32
)


def sample_edge_values(*shape, seed=0):
    return np.random.default_rng(seed).choice(EDGE_VALUES, shape)


def test_top_k_ranks_nan_infinities_zeros_and_ties_as_jax_does():
    def fn(x):
        return [lax.top_k(x, k) for k in (1, 4, 20, 40)], lax.top_k(x, 3, axis=0), lax.top_k(x[0], 0)

    assert_matches_jax(
        fn,
        sample_edge_values(6, 40),
        also=[(sample_normal(6, 40).round(),), (sample_edge_values(6, 40, seed=1),)],
        atol=0,
    )


def test_top_k_orders_nan_by_sign():
    signed = np.where(sample_integers(0, 2, 6, 40, seed=2), sample_edge_values(6, 40), -sample_edge_values(6, 40))
    assert_matches_jax(
        lambda x: (lax.top_k(x, 40), lax.top_k(x, 7)), signed, targets=["tflite", "tfjs", "tensorflow"], atol=0
    )


def test_sort_is_stable_with_nan_last_and_zeros_equal():
    def fn(x):
        return jnp.sort(x), jnp.argsort(x), jnp.argsort(x, 0), jnp.argsort(x, descending=True), 8 / jnp.sort(x) < 0

    assert_matches_jax(fn, sample_edge_values(5, 50), also=[(-sample_edge_values(5, 50),)], atol=0)


@pytest.mark.parametrize("shapes", [None, ["b, n"]])
def test_argsort_is_one_kernel_and_no_gather(shapes):
    graph = lower_function(jnp.argsort, sample_normal(3, 9), shapes=shapes)
    shape_values = find_prepared_values(graph)
    ops = [node.op for node in graph.walk() if node.outputs[0] not in shape_values]
    assert ops.count("TopKV2") == 1
    assert "GatherV2" not in ops


def test_every_dtype():
    def fn(reals, z):
        return [(jnp.sort(x), jnp.argsort(x), lax.top_k(x, 5)) for x in reals], jnp.sort(z), jnp.argsort(z)

    # Consecutive integers this large are equal in float32.
    integers = np.random.default_rng(0).choice([0, 1, -1, 2**31 - 1, 2**31 - 2, -(2**31), 1 - 2**31], (2, 20))
    reals = [integers.astype(t) for t in (np.bool_, np.int8, np.uint16, np.int32, np.uint32, jnp.bfloat16)]
    z = np.stack([sample_edge_values(30).clip(-1, 1), sample_edge_values(30, seed=1).clip(-1, 1)], -1).view(
        np.complex64
    )[:, 0]
    assert_matches_jax(fn, reals, z)


def test_64_bit_values_are_exact_in_tensorflow():
    with jax.enable_x64(True):
        integers = sample_integers(0, 4, 20, dtype=np.int64) + 2**62
        arrays = [
            integers,
            integers.astype(np.uint64) * 3,
            sample_edge_values(20) * (1 + sample_integers(0, 2, 20) * 1e-15),
        ]
        assert_matches_jax(
            lambda xs: [(jnp.argsort(x), lax.top_k(x, 7)) for x in xs], arrays, targets=["portable", "tensorflow"]
        )


def test_several_keys_along_any_axis():
    def fn(*operands):
        return [lax.sort(operands, axis, num_keys=keys) for axis, keys in [(0, 1), (2, 2), (4, 3), (1, 1)]]

    shape = (3, 1, 9, 2, 8)
    assert_matches_jax(
        fn,
        sample_integers(0, 2, *shape) > 0,
        sample_normal(*shape).round(),
        sample_integers(0, 3, *shape, seed=1),
        sample_normal(*shape, seed=2),
    )


def test_approx_top_k_is_exact():
    def fn(x):
        return lax.approx_max_k(x, 5), lax.approx_min_k(x, 3, 0), lax.approx_max_k(x, 2, aggregate_to_topk=False)

    assert_matches_jax(fn, sample_normal(8, 300))


@pytest.mark.parametrize("method", ["scan", "scan_unrolled", "sort", "compare_all"])
def test_searchsorted_with_nan_and_signed_zeros(method):
    def fn(table, queries):
        return [jnp.searchsorted(table, queries, side, method=method) for side in ("left", "right")]

    assert_matches_jax(fn, np.sort(sample_edge_values(20)), EDGE_VALUES)


@pytest.mark.parametrize(
    "fn",
    [lambda x: lax.top_k(x, 5), jnp.argsort, lambda x: jnp.searchsorted(x, x), lambda x: x.at[x.argsort()].set(x)],
    ids=["top_k", "argsort", "searchsorted", "set"],
)
def test_floats_need_no_32_bit_integers_on_the_web(fn):
    assert not backend_support.describe_backends(
        compile_entry_point(fn, (sample_normal(20000),), TFJS, None, ()), FLOAT_WORKAROUNDS
    )["excluded"]


def apply_library_functions(x, ids):
    size = ids.shape[0]
    counting = jnp.unique(ids, size=4), jnp.nonzero(ids, size=size), jnp.bincount(ids, x[:, 0], length=6)
    data_movement = (
        jnp.roll(x, ids[0], 0),
        jnp.roll(x, 2, 0),
        jnp.repeat(x, 2, 0),
        jnp.repeat(x, ids, 0, total_repeat_length=9),
    )
    masks = jnp.tril(x), jax.nn.one_hot(ids, size), jnp.take_along_axis(x, jnp.argsort(x, 0), 0)
    return counting, data_movement, masks, jnp.median(x, 0), jnp.searchsorted(jnp.sort(x[0]), x), lax.top_k(x, 2)


def test_library_functions():
    assert_matches_jax(apply_library_functions, sample_normal(8, 3), sample_integers(0, 5, 8))


def test_library_functions_with_a_symbolic_length():
    input_sets = [(sample_normal(n, 3), sample_integers(0, 5, n)) for n in (8, 1, 21)]
    assert_matches_jax(apply_library_functions, *input_sets[0], shapes=["n, 3", "n"], also=input_sets[1:])


def test_symbolic_k():
    input_sets = [(sample_edge_values(b, n),) for b, n in [(2, 9), (1, 2), (3, 30)]]
    assert_matches_jax(
        lambda x: lax.top_k(x, x.shape[1] - 1),
        *input_sets[0],
        shapes=["b, n"],
        constraints=["n >= 2"],
        also=input_sets[1:],
    )


def test_gradients():
    def loss(x):
        return (jnp.sort(x, 0) * jnp.arange(5)[:, None]).sum() + (lax.top_k(x, 2)[0] ** 2).sum()

    assert_matches_jax(jax.grad(loss), sample_normal(5, 4))
