"""Models on each of TF.js's backends, in Chromium, through the stock API."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import edge_export
from benchmarks import zoo
from edge_export.tfjs import workaround_budget
from edge_export.tfjs.shards import read_metadata
from harnesses import NAN_SIGN_HARNESS, load_harness_groups, prepare_case, prepare_cases
from noxla.targets.tfjs.target import TFJS
from noxla_rules.ops.tf_ops import emit_multi_result_op
from primitives.test_large_operands import CASES as LARGE_OPERANDS
from support import assert_close, sample_integers, sample_normal
from web.browser import BACKENDS
from web.tf_op_cases import CASES, Constant

# Too slow on a GPU that is simulated in software.
LARGE_MODELS = ("resnet18", "mobilenet_v2", "vit_tiny", "bert_mini", "decode_step", "lstm", "unet")
# Integers of unknown range may overflow the first three. webgpu cannot transpose them, which the others need.
EXCLUDED_BACKENDS = {
    "Mul": {"cpu"},
    "Prod": {"webgl", "webgpu", "cpu"},
    "Cast": {"webgl", "webgpu"},
    **{op: {"webgpu"} for op in ("Transpose", "Max", "Min", "Sum", "Cumsum")},
}


def check_backends(browser, directory, leaves, expected_outputs, cpu_forward=False):
    backends = read_metadata(directory)["backends"]
    for backend in backends:
        for index, (actual, expected) in enumerate(
            zip(browser.run(directory, backend, leaves, cpu_forward), expected_outputs, strict=True)
        ):
            try:
                assert_close(actual, expected)
            except AssertionError as error:
                error.add_note(f"output {index} on {backend}")
                raise
    return set(backends)


def test_every_op_of_the_target_has_cases():
    assert set(TFJS.ops) == {*CASES, "StatelessWhile", "StatelessIf"}


@pytest.mark.parametrize("op", CASES)
def test_a_tf_op_in_each_configuration(op, browser, tmp_path, monkeypatch):
    monkeypatch.setattr(workaround_budget, "_MIN_BUDGET_SECONDS", 1.0)  # enables the workarounds, as for a large model
    cases = list(CASES[op](op))
    inputs = [x for case in cases for x in case.operands if not isinstance(x, Constant)]

    def fn(*inputs):
        remaining, outputs = iter(inputs), []
        for case in cases:
            operands = [x.array if isinstance(x, Constant) else next(remaining) for x in case.operands]
            outputs += emit_multi_result_op(
                op, *operands, results=[(y.shape, y.dtype) for y in case.results], **case.attrs
            )
        return outputs

    edge_export.to_tfjs(fn, inputs, tmp_path, verify=False)
    backends = check_backends(browser, tmp_path, inputs, [y for case in cases for y in case.results])
    assert set(BACKENDS) - backends <= EXCLUDED_BACKENDS.get(op, set())


@pytest.mark.parametrize("name", LARGE_OPERANDS)
def test_a_lowering_for_large_operands(name, browser, tmp_path):
    fn, x, _ = LARGE_OPERANDS[name]
    # Shaders need not keep NaN and infinity, and the loader keeps large integers from them.
    x = x >> 16 if x.dtype == np.int32 else np.nan_to_num(x, nan=1, posinf=2, neginf=-2)
    edge_export.to_tfjs(fn, (x,), tmp_path, verify=False)
    backends = check_backends(browser, tmp_path, [x], jax.tree.leaves(jax.jit(fn)(x)))
    assert backends == set(BACKENDS)


def test_division_by_zero(browser, tmp_path):
    args = np.float32([-1, 0, 1, 6]), np.float32([0, 0, 0, 3])
    edge_export.to_tfjs(jnp.divide, args, tmp_path, verify=False)
    assert check_backends(browser, tmp_path, args, [jnp.divide(*args)]) == set(BACKENDS)


def test_loops_branches_and_symbolic_sizes(browser, tmp_path):
    def fn(x, n):
        total = lax.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[2] + 1, s[1]), (0, x, -x))[1]
        return lax.cond(n > 2, jnp.tanh, jnp.negative, total).reshape(2 * x.shape[0], 2)[1:]

    edge_export.to_tfjs(fn, (sample_normal(2, 4), np.int32(3)), tmp_path, polymorphic_shapes=["b, 4", None])
    for args in [(sample_normal(5, 4), np.int32(3)), (sample_normal(1, 4), np.int32(0))]:
        assert check_backends(browser, tmp_path, args, [fn(*args)], cpu_forward=True) == set(BACKENDS)


def test_a_hash_lists_only_backends_with_32_bit_integers(browser, tmp_path):
    def fn(n):
        return n * 1_000_003 * n * 31

    edge_export.to_tfjs(fn, (n := sample_integers(0, 999, 5),), tmp_path)
    assert check_backends(browser, tmp_path, [n], [fn(jnp.asarray(n))]).isdisjoint({"webgl", "webgpu"})


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.exhaustive] * (name in LARGE_MODELS)) for name in zoo.CASES]
)
def test_the_zoo(name, browser, tmp_path):
    fn, args = zoo.CASES[name]()
    edge_export.to_tfjs(fn, args, tmp_path, verify=False)
    backends = check_backends(browser, tmp_path, args, jax.tree.leaves(jax.jit(fn)(*args)), cpu_forward=True)
    assert backends >= ({"wasm"} if name == "policy" else set(BACKENDS))


@pytest.mark.exhaustive
@pytest.mark.parametrize("group", load_harness_groups())
def test_every_float32_harness(group, browser, tmp_path):
    harnesses = [harness for harness in load_harness_groups()[group] if harness.dtype == np.float32]
    harnesses = [harness for harness in harnesses if harness.fullname != NAN_SIGN_HARNESS]
    for _, (fn, _, [(args, expected_outputs)]) in prepare_cases(harnesses):
        edge_export.to_tfjs(fn, args, tmp_path, verify=False)
        check_backends(browser, tmp_path, args, expected_outputs)


xfail_nan_sign = pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="This backend's top_k ignores the sign of a NaN (docs/limits.md)."
)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "backend", [pytest.param(backend, marks=[xfail_nan_sign] * (backend != "wasm")) for backend in BACKENDS]
)
def test_top_k_orders_nan_by_sign(backend, browser, tmp_path):
    [harness] = [harness for harness in load_harness_groups()["top_k"] if harness.fullname == NAN_SIGN_HARNESS]
    fn, _, [(args, expected_outputs)] = prepare_case(harness)
    edge_export.to_tfjs(fn, args, tmp_path, verify=False)
    for actual, expected in zip(browser.run(tmp_path, backend, args), expected_outputs, strict=True):
        assert_close(actual, expected)
