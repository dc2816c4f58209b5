"""Sums, means and contractions of many terms are as accurate as short ones. Equal terms are the worst case."""

import jax
import numpy as np
import pytest

from support import assert_close, assert_matches_jax, export_and_load, lower_function, sample_normal

TARGETS = ["tflite", "tfjs"]


def create_full_array(*shape, value=0.7):
    return np.full(shape, value, np.float32)


def check_in_float64(fn, input_sets, target, directory, shapes=None):
    """Compare with `fn` on float64 NumPy arrays, since XLA's own long matmuls lose digits."""
    run = export_and_load(fn, input_sets[0], target, directory, shapes)
    for args in input_sets:
        expected = jax.tree.leaves(fn(*(x.astype(np.float64) for x in args)))
        for actual, reference in zip(run(*args), expected, strict=True):
            assert_close(actual, np.asarray(reference, np.float32), rtol=3e-5)


@pytest.mark.parametrize("target", [*TARGETS, "portable"])
def test_static_sums_and_means(target, tmp_path):
    def reduce_views(x):
        cases = [((200_003,), 0), ((3, 70_000), 1), ((70_001, 3), 0), ((300, 301, 3), (0, 1)), ((299, 299, 3), None)]
        cases += [((128, 128, 16), (0, 1)), ((5000, 2, 30), (0, 2)), ((3, 2, 5, 2, 5000), (0, 2, 4))]
        views = [(x[: np.prod(shape)].reshape(shape), axes) for shape, axes in cases]
        return [(view.sum(axes), (-view).mean(axes)) for view, axes in views]

    check_in_float64(reduce_views, [(create_full_array(300_000),), (sample_normal(300_000) + 3,)], target, tmp_path)


@pytest.mark.parametrize("target", [*TARGETS, "portable"])
def test_symbolic_sums_and_means(target, tmp_path):
    def reduce_axes(x):
        return [x.sum(0), x.sum(1), x.mean((0, 1)), x.sum(), x.sum((0, 2)), x[..., 0].mean(1)]

    shapes = [(5, 4), (1, 1), (4096, 2), (2, 4097), (300, 400), (150_001, 2), (1, 150_001)]
    input_sets = [(x,) for shape in shapes for x in (create_full_array(*shape, 3), sample_normal(*shape, 3) + 9)]
    check_in_float64(reduce_axes, input_sets, target, tmp_path, ["h, w, _"])


@pytest.mark.parametrize("target", TARGETS)
def test_static_contractions(target, tmp_path):
    weights = create_full_array(100_003, 2)

    def contract(x, y):
        layers = [x[:, :depth] @ weights[:depth] + 1 for depth in (20_000, 100_003)]
        return [x[0] @ x[1], x @ y, x @ x.T, y.T @ y, x[:, :100_000].reshape(3, 2, -1) @ y[:50_000], *layers]

    input_sets = [
        (create_full_array(3, 100_003), create_full_array(100_003, 4)),
        (sample_normal(3, 100_003) + 2, sample_normal(100_003, 4) + 2),
    ]
    check_in_float64(contract, input_sets, target, tmp_path)


@pytest.mark.parametrize("target", TARGETS)
def test_symbolic_contractions(target, tmp_path):
    def contract(x, y):
        return [x[0] @ x[1], x @ y, x @ x.T, y.T @ y]

    input_sets = [(sample_normal(3, n) + 2, sample_normal(n, 20) + 2) for n in (5, 1, 4096, 4097)] + [
        (create_full_array(3, 99_999), create_full_array(99_999, 20))
    ]
    check_in_float64(contract, input_sets, target, tmp_path, ["_, n", "n, _"])


def test_long_cumulative_sum(tmp_path):
    def accumulate(x):
        return [x.cumsum()[::1000], jax.lax.cumsum(x, reverse=True)[::1000]]

    assert_matches_jax(accumulate, sample_normal(1_100_000) + 3, targets="tflite", rtol=2e-5)


@pytest.mark.parametrize("shape", [(224, 224, 3), (128, 128, 3), (5003, 1, 3)])
def test_mean_of_equal_integers_is_identical_to_jax(shape):
    assert_matches_jax(lambda x: x.mean((0, 1)), create_full_array(*shape, value=200), targets="tflite", rtol=0, atol=0)


def test_symbolic_pooling_and_attention_copy_no_operand():
    def fn(images, tokens):
        return images.mean((1, 2)), jax.nn.softmax(tokens @ tokens.mT) @ tokens

    graph = lower_function(fn, sample_normal(1, 7, 7, 8), sample_normal(1, 5, 8), shapes=["b, h, w, _", "b, t, _"])
    assert [node.op for node in graph.nodes].count("BatchMatMulV2") == 2
    assert not [node for node in graph.nodes if node.op == "Pad" and node.inputs[0].op == "input"]
    assert [node.op for node in graph.nodes].count("Pad") == 1
