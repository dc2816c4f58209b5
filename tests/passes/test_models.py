"""The benchmark models match JAX's results, and their graphs have the optimizations that make them fast."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from benchmarks import others, reports, zoo
from support import assert_matches_jax, get_op_types, lower_function, sample_normal

CASES = zoo.CASES | others.CASES | reports.CASES


@pytest.mark.parametrize("name", CASES)
def test_results(name):
    fn, args, *shapes = CASES[name]()
    # The tests of the runtimes run the other models in LiteRT.
    targets = ["tflite", "tfjs"] if name in others.CASES else ["tfjs"]
    assert_matches_jax(fn, *args, shapes=shapes[0] if shapes else None, targets=targets)


def get_model_ops(name):
    fn, args = CASES[name]()
    return get_op_types(fn, *args)


def test_batch_norms_and_activations_are_folded_into_convolutions():
    assert set(get_model_ops("mobilenet_v2")) <= {
        "FusedConv2D",
        "FusedDepthwiseConv2D",
        "FusedMatMul",
        "AddV2",
        "Mean",
        "Reshape",
    }


def test_attention_has_the_softmax_and_gelu_kernels():
    ops = get_model_ops("bert_mini")
    assert (ops.count("Softmax"), ops.count("Gelu"), ops.count("Exp")) == (4, 4, 0)


def test_a_channels_first_network_is_transposed_once():
    assert get_model_ops("channels_first").count("Transpose") == 1


def test_a_cache_is_not_repeated_for_grouped_queries():
    fn, args = CASES["decode_step"]()
    computed = [y for node in lower_function(fn, *args).walk() if node.op != "constant" for y in node.outputs]
    assert sum(y.size >= args[2].size for y in computed) == 2


def test_a_large_broadcast_is_not_stored():
    graph = lower_function(lambda x: x + jnp.tri(1000) + jnp.zeros((1000, 1000)), sample_normal(1000, 1000))
    assert sum(node.outputs[0].size for node in graph.nodes if node.op == "constant") < 5000


def test_a_long_scan_does_not_copy_its_stacked_outputs_at_each_step():
    def fn(xs):
        return lax.scan(lambda c, x: (jax.nn.tanh(c + x),) * 2, xs[0], xs)[1]

    writes = [node for node in lower_function(fn, sample_normal(4000, 256)).walk() if node.op == "DynamicUpdateSlice"]
    assert max(node.inputs[0].size // node.inputs[1].size for node in writes) <= 32
    assert_matches_jax(fn, sample_normal(4000, 256), targets=["tflite", "tfjs"])
