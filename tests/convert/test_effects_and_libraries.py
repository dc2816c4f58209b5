"""References, effects, other libraries' primitives, and unsupported primitives."""

import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.extend.core import Primitive
from jax.interpreters import mlir

import noxla
from support import assert_matches_jax, export_and_load, get_op_types, lower_function, sample_normal

X = sample_normal(4, 3)
RUNTIMES = ("tflite", "tfjs", "portable")


def test_local_references():
    def fn(x):
        total, history = jax.new_ref(x[0]), jax.new_ref(jnp.zeros_like(x))

        @jax.jit
        def step(index, _):
            total[...] += x[index]
            history[index] = total[...]

        lax.fori_loop(0, 4, step, None)
        lax.cond(x.sum() > 0, lambda: jax.ref.addupdate(total, 0, 1.0), lambda: None)
        return total[...], jax.ref.freeze(history)

    assert_matches_jax(fn, X, also=[(-X,)], targets=RUNTIMES)


def test_an_external_reference_is_read_only():
    state = jax.new_ref(jnp.asarray(X))
    assert_matches_jax(lambda x: x * state[...], X, targets="tflite")

    def write_reference(x):
        state[...] = x
        return x

    with pytest.raises(noxla.UnsupportedError, match=r"(?s)in .*writes.*keeps no state"):
        lower_function(write_reference, -X)
    np.testing.assert_array_equal(state[...], X)


def test_debug_prints_are_dropped():
    def fn(x):
        jax.debug.print("{}", jnp.exp(x), ordered=True)
        lax.cond(x.sum() > 0, lambda: jax.debug.callback(print, x), lambda: None)
        return jnp.sin(x)

    assert get_op_types(fn, X) == get_op_types(jnp.sin, X)


def test_every_unsupported_primitive_is_listed_with_its_source_location():
    def fn(x):
        with jax.named_scope("encoder"):
            first = jax.pure_callback(np.sin, x, x)
        second = lax.cond(x.sum() > 0, lambda: io_callback(np.cos, x, x), lambda: x)
        return first + second

    with pytest.raises(noxla.UnsupportedError) as raised:
        noxla.convert(fn)(X)
    message, line = str(raised.value), inspect.getsourcelines(fn)[1]
    assert isinstance(raised.value, NotImplementedError) and str(pickle.loads(pickle.dumps(raised.value))) == message
    assert 'cannot convert pure_callback(float32[4,3]) for target "portable"' in message and "io_callback" in message
    assert f"{__file__}:{line + 2}" in message and f"{__file__}:{line + 3}" in message
    assert "(scope encoder)" in message and message.count("It runs Python code") == 2


def create_primitive(name):
    primitive = Primitive(name)
    primitive.def_abstract_eval(lambda x, **params: x)
    return primitive


def test_a_primitive_defined_by_lower_fun_needs_no_decomposition():
    power = create_primitive("test_power")
    mlir.register_lowering(power, mlir.lower_fun(lambda x, *, n: x**n + 1, multiple_results=False))
    assert_matches_jax(lambda x: power.bind(x, n=3), X, shapes="b, 3", targets="tflite")


def test_a_decomposition_makes_a_primitive_convert():
    scale = create_primitive("softmax")  # collides with the name of a noxla primitive
    with pytest.raises(noxla.UnsupportedError, match=r"noxla\.decomposition"):
        noxla.convert(lambda x: scale.bind(x, by=3))(X)
    noxla.decomposition(scale)(lambda x, *, by: x * by)
    np.testing.assert_array_equal(noxla.convert(lambda x: scale.bind(x, by=3))(X), X * 3)


def test_a_decomposition_of_the_wrong_type_is_an_error():
    primitive = create_primitive("test_wrong")
    noxla.decomposition("test_wrong")(lambda x: x[0])
    with pytest.raises(TypeError, match="must give"):
        noxla.convert(primitive.bind)(X)


def test_an_equinox_model():
    model = eqx.nn.Sequential([eqx.nn.MLP(3, 5, 8, 1, key=jax.random.key(0)), eqx.nn.LayerNorm(5)])
    assert_matches_jax(jax.vmap(model), X, shapes="b, 3", also=[(X[:1],)], targets=RUNTIMES)


@pytest.mark.parametrize("target", RUNTIMES)
def test_equinox_error_if_fails_the_run(target, tmp_path):
    run = export_and_load(lambda x: eqx.error_if(x, x.min() < 0, "negative") * 2, (abs(X),), target, tmp_path)
    np.testing.assert_array_equal(run(abs(X))[0], abs(X) * 2)
    with pytest.raises(Exception, match=r"(?i)gather|shape|size"):
        run(X)


def test_a_diffrax_solve():
    def solve(y0):
        term = diffrax.ODETerm(lambda t, y, _: jnp.stack([y[1], -jnp.sin(y[0])]))
        controller = diffrax.PIDController(rtol=1e-6, atol=1e-6)
        saveat = diffrax.SaveAt(ts=jnp.linspace(0, 2, 4))
        return diffrax.diffeqsolve(
            term, diffrax.Tsit5(), 0, 2, 0.1, y0, saveat=saveat, stepsize_controller=controller
        ).ys

    assert_matches_jax(solve, np.array([1, 0], np.float32), targets=RUNTIMES)


def test_an_optax_update():
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adamw(optax.cosine_decay_schedule(0.1, 10)))

    def step(params, state, x):
        gradients = jax.grad(lambda params: jnp.mean(jnp.tanh(x @ params["w"]) ** 2))(params)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    params = {"w": sample_normal(3, 2)}
    first = (params, optimizer.init(params), X)
    assert_matches_jax(step, *first, also=[(*jax.jit(step)(*first), -X)], targets=RUNTIMES)


def test_every_primitive_of_jax_is_handled_or_rejected_with_a_reason():
    """Runs in a new process, which has not loaded the primitives of Pallas kernels or of other tests."""
    tests = Path(__file__).parents[1]
    process = subprocess.run(
        [sys.executable, "-m", "support.unhandled_primitives"], cwd=tests, capture_output=True, text=True
    )
    assert (process.returncode, process.stdout.split()) == (0, []), process.stderr
