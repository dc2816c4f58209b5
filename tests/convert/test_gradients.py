"""TensorFlow's gradient of a converted function is JAX's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import noxla
from support import assert_close, sample_normal
from support.stock_converters import convert_with_tflite_converter, create_tf_module

X = sample_normal(2, 3)


def compute_tf_gradient(function, *args):
    args = jax.tree.map(tf.constant, args)
    with tf.GradientTape() as tape:
        tape.watch([x for x in jax.tree.leaves(args) if not x.dtype.is_integer])
        result = function(*args)
    return tape.gradient(result, args[0])


@pytest.fixture(params=["eager", "graph"])
def wrap_in_mode(request):
    return (lambda f: tf.function(f, autograph=False)) if request.param == "graph" else lambda f: f


@jax.custom_vjp
def sin_with_custom_vjp(x):
    return jnp.sin(x)


sin_with_custom_vjp.defvjp(lambda x: (sin_with_custom_vjp(x), x), lambda x, cotangent: (7 * x * cotangent,))


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x)


straight_through.defjvp(lambda primals, tangents: (straight_through(*primals), tangents[0]))


def sum_custom_derivative_ops(x):
    return jnp.sum(sin_with_custom_vjp(x) + straight_through(x) + jax.nn.relu(x - X))


def test_custom_derivatives_are_kept(wrap_in_mode):
    assert_close(
        compute_tf_gradient(wrap_in_mode(noxla.convert(sum_custom_derivative_ops)), X),
        jax.grad(sum_custom_derivative_ops)(X),
    )


def test_pytrees_with_integer_and_unused_leaves(wrap_in_mode):
    def fn(tree, rows):
        return {"picked": tree["table"][rows] ** 2 * tree["scale"], "rows": rows + 1}

    tree, rows = {"table": X, "scale": np.float32(3), "unused": X[0]}, np.array([1, 1, 0], np.int32)
    converted = wrap_in_mode(noxla.convert(fn))
    actual = compute_tf_gradient(lambda *args: converted(*args)["picked"], tree, rows)
    jax.tree.map(assert_close, actual, jax.grad(lambda tree: fn(tree, rows)["picked"].sum())(tree))


def test_an_output_that_is_not_used_adds_nothing(wrap_in_mode):
    converted = wrap_in_mode(noxla.convert(lambda x: (jnp.sin(x), jnp.exp(x))))
    assert_close(compute_tf_gradient(lambda x: converted(x)[0], X), np.cos(X))


def test_variables_get_gradients(wrap_in_mode):
    weights = tf.Variable(X)
    converted = noxla.convert(lambda w, x: jnp.sum(w * w * x))
    with tf.GradientTape() as tape:
        loss = wrap_in_mode(lambda: converted(weights, 3.0))()
    assert_close(tape.gradient(loss, weights), 6 * X)


def test_higher_order_gradients(wrap_in_mode):
    def fn(x):
        return sin_with_custom_vjp(x) * x**3

    converted = noxla.convert(fn)
    third = wrap_in_mode(lambda x: compute_nth_derivative(converted, 3, x))(tf.constant(0.7))
    assert_close(third, jax.grad(jax.grad(jax.grad(fn)))(0.7))


def compute_nth_derivative(function, order, x):
    if order == 0:
        return function(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = compute_nth_derivative(function, order - 1, x)
    return tape.gradient(y, x)


def test_complex_gradients_follow_tensorflow():
    z = np.array([1 + 2j, -0.5j], np.complex64)
    assert_close(
        compute_tf_gradient(noxla.convert(lambda z: z * z), z), compute_tf_gradient(lambda z: z * z, z).numpy()
    )


def test_a_function_may_return_jax_gradients_of_integers():
    actual = noxla.convert(jax.grad(lambda x, n: jnp.sum(x * n), (0, 1), allow_int=True))(X, np.int32(2))
    assert_close(actual[0], np.full_like(X, 2))
    assert not actual[1]


def test_symbolic_shapes_after_saving(tmp_path):
    def fn(x):
        return jnp.sum(sin_with_custom_vjp(x) * x[::-1]) / x.shape[0]

    module = create_tf_module(fn, [X], "b, 3")
    tf.saved_model.save(module, str(tmp_path))
    for function in (module.f, tf.saved_model.load(str(tmp_path)).f):
        for x in (sample_normal(1, 3), sample_normal(5, 3)):
            assert_close(compute_tf_gradient(function, x), jax.grad(fn)(x))


def test_a_non_differentiable_function_converts_and_saves(tmp_path):
    def fn(x):
        return jax.lax.while_loop(lambda y: y < 10, lambda y: y * 2, x)

    tf.saved_model.save(create_tf_module(fn, [np.float32(1)]), str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path)).f
    assert loaded(3.0)["out0"] == 12
    with pytest.raises(tf.errors.InvalidArgumentError, match="Reverse-mode differentiation"):
        compute_tf_gradient(loaded, 3.0)
    with pytest.raises(ValueError, match="Reverse-mode differentiation"):
        compute_tf_gradient(noxla.convert(fn), 3.0)


def test_a_disabled_gradient_raises_lookup_error(wrap_in_mode):
    converted = wrap_in_mode(noxla.convert(jnp.sin, with_gradient=False))
    assert_close(converted(X), np.sin(X))
    with pytest.raises(LookupError, match="with_gradient=False"):
        compute_tf_gradient(converted, X)


def test_a_function_without_gradient_saves(tmp_path):
    tf.saved_model.save(create_tf_module(jnp.sin, [X], with_gradient=False), str(tmp_path))
    assert_close(tf.saved_model.load(str(tmp_path)).f(X)["out0"], np.sin(X))


def test_a_network_saves_with_its_gradient_and_keeps_its_signature_in_tflite(tmp_path):
    """The gradient has large constants of its own, such as a flipped kernel."""
    kernel, x = sample_normal(3, 3, 16, 16), sample_normal(1, 4, 4, 16)

    def fn(x):
        return jnp.tanh(
            jax.lax.conv_general_dilated(x, kernel / 9, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        )

    tf.saved_model.save(create_tf_module(fn, [x]), str(tmp_path))
    loaded, variable = tf.saved_model.load(str(tmp_path)), tf.Variable(x)
    with tf.GradientTape() as tape:
        y = loaded.f(variable)["out0"]
    assert_close(tape.gradient(y, variable), jax.grad(lambda x: fn(x).sum())(x))
    assert_close(convert_with_tflite_converter(create_tf_module(fn, [x]), tmp_path)(x)[0], fn(x))
