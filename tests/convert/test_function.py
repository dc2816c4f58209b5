"""What a converted function accepts, and where it runs."""

import collections
import subprocess
import sys

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf
from jax.experimental import jax2tf
from jax.sharding import NamedSharding, PartitionSpec

import noxla
from support import assert_close, sample_normal
from support.stock_converters import create_tf_module, list_graph_nodes

Pair = collections.namedtuple("Pair", "first second")
X = sample_normal(2, 3)


def get_concrete_function(fn, *args, **options):
    return tf.function(noxla.convert(fn, **options), autograph=False).get_concrete_function(*map(tf.constant, args))


def test_pytrees_keywords_and_every_kind_of_leaf():
    def fn(tree, *, scale):
        return {"sum": (tree["a"][0] + tree["a"][1]) * scale, "pair": Pair(tree["b"].first - tree["b"].second, None)}

    actual = noxla.convert(fn)({"a": [X, jnp.asarray(X)], "b": Pair(tf.constant(X), tf.Variable(2 * X))}, scale=3)
    expected = fn({"a": [X, X], "b": Pair(X, 2 * X)}, scale=3)
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    assert all(isinstance(leaf, tf.Tensor) for leaf in jax.tree.leaves(actual))
    jax.tree.map(assert_close, actual, expected)


def test_a_function_may_have_no_arguments_or_no_results():
    assert_close(noxla.convert(lambda: jnp.arange(3.0))(), np.arange(3.0))
    assert noxla.convert(lambda x: None)(X) is None


def test_containers_that_a_module_tracks_are_pytrees():
    module = tf.Module()
    module.params = {"layers": [tf.Variable(X), (tf.Variable(2.0), Pair(tf.Variable(1.0), [3.0]))]}

    def fn(params):
        weights, (scale, pair) = params["layers"]
        return weights * scale + pair.first + pair.second[0]

    assert_close(noxla.convert(fn)(module.params), X * 2 + 4)


@pytest.mark.parametrize(
    "leaf", ["text", object(), tf.constant("text"), np.array(["text"]), tf.ragged.constant([[1], []])]
)
def test_any_other_leaf_is_a_type_error(leaf):
    with pytest.raises(TypeError):
        noxla.convert(lambda x: x)(leaf)


@pytest.mark.parametrize("options", [{"target": "tflite"}, {"native_serialization": True}])
def test_unsupported_options_raise_value_error(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        noxla.convert(jnp.sin, **options)


@pytest.mark.parametrize("is_x64", [False, True])
def test_types_follow_jax(is_x64):
    converted = noxla.convert(lambda x: x + x)
    with jax.enable_x64(is_x64):
        for value in (1.5, 2, np.float64(0.1), np.int64(3), np.float32(1), 1j):
            expected = jnp.add(value, value)
            assert noxla.dtype_of_val(value) == converted(value).dtype == expected.dtype
            assert converted(value).numpy() == expected
        assert converted(tf.constant(0.1, tf.float64)).dtype == (tf.float64 if is_x64 else tf.float32)


def test_a_python_scalar_is_weakly_typed():
    assert noxla.convert(jnp.multiply)(np.float16(2), 3.0).dtype == tf.float16


def test_inputs_and_outputs_keep_their_dtypes():
    names = ("bool", "int8", "uint8", "int16", "uint16", "uint32", "float16", "bfloat16", "complex64")
    values = [jnp.asarray([1, 100, -7]).astype(name) for name in names]

    def fn(values):
        return [x * x + x for x in values]

    for actual, expected in zip(noxla.convert(fn)(values), fn(values), strict=True):
        assert actual.dtype == expected.dtype
        np.testing.assert_array_equal(actual.numpy(), expected)


def test_a_typed_key_is_passed_as_key_data():
    key = jax.random.key(3)
    bits, child = noxla.convert(lambda key: (jax.random.bits(key, (2,)), jax.random.fold_in(key, 1)))(key)
    assert_close(bits, jax.random.bits(key, (2,)))
    assert_close(child, jax.random.fold_in(key, 1))


def test_eager_calls_are_traced_once_for_each_type():
    traces = []
    converted = noxla.convert(lambda x: traces.append(x.shape) or x * 2, polymorphic_shapes="b, ...")
    for rows in (2, 2, 5):
        assert_close(converted(sample_normal(rows, 3)), sample_normal(rows, 3) * 2)
    assert len(traces) == 1
    converted(sample_normal(2, 4))
    assert len(traces) == 2


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_converted_function_runs_in_tf_function(jit_compile):
    def fn(x):
        carry, rows = jax.lax.scan(
            lambda c, row: (jnp.tanh(c + row @ sample_normal(3, 400) @ sample_normal(400, 3)),) * 2, x[0], x
        )
        return jnp.where(rows > 0, carry, -jnp.inf), (x * 9).astype(jnp.int8)

    converted = noxla.convert(fn, polymorphic_shapes="b, 3")
    function = tf.function(converted, input_signature=[tf.TensorSpec([None, 3])], jit_compile=jit_compile)
    jax.tree.map(assert_close, function(X / 99), fn(X / 99))


def test_a_converted_function_trains_in_a_keras_layer():
    converted = noxla.convert(lambda params, x: x @ params["w"], polymorphic_shapes=[None, "b, 3"])

    class Layer(keras.layers.Layer):
        def build(self, shape):
            self.params = {"w": self.add_weight(shape=(3, 1), initializer="zeros")}

        def call(self, x):
            return converted(self.params, x)

    model = keras.Sequential([keras.Input((3,)), Layer()])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    targets = sample_normal(2, 1, seed=1)
    model.train_on_batch(X, targets)
    assert_close(
        model.weights[0].numpy(), -0.1 * jax.grad(lambda w: ((X @ w - targets) ** 2).mean())(jnp.zeros((3, 1)))
    )


def test_a_saved_model_keeps_variables_and_runs_without_jax(tmp_path):
    module = tf.Module()
    module.weights = tf.Variable(np.ones((3, 2), np.float32))
    converted = noxla.convert(lambda w, x: jnp.tanh(x @ w), polymorphic_shapes=[None, "b, 3"])
    module.f = tf.function(lambda x: converted(module.weights, x), input_signature=[tf.TensorSpec([None, 3])])
    module.f(X)
    module.weights.assign(sample_normal(3, 2))
    assert_close(module.f(X), np.tanh(X @ sample_normal(3, 2)))
    tf.saved_model.save(module, str(tmp_path))
    script = f"""
import sys; sys.modules["jax"] = sys.modules["noxla"] = None
import numpy as np, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
model.weights.assign(2 * model.weights)
np.save(sys.argv[1] + "/y", model.f(tf.constant({X.tolist()})))
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert_close(np.load(tmp_path / "y.npy"), np.tanh(X @ (2 * sample_normal(3, 2))))


def test_a_large_constant_is_stored_once(tmp_path):
    table = sample_normal(300, 200)

    def fn(x):
        looped = jax.lax.while_loop(lambda y: y.sum() > 1e9, lambda y: y * table, x * table)
        return looped @ table.T

    module = create_tf_module(fn, [table])
    module.again = tf.function(noxla.convert(lambda x: x + table), input_signature=[tf.TensorSpec(table.shape)])
    tf.saved_model.save(module, str(tmp_path))
    assert (tmp_path / "saved_model.pb").stat().st_size < 1.8 * table.nbytes
    assert_close(tf.saved_model.load(str(tmp_path)).f(table)["out0"], fn(table))


def test_named_scopes_show_in_op_names():
    def fn(x):
        with jax.named_scope("encoder"), jax.named_scope("block (1)"):
            return jax.jit(lambda x: jnp.exp(jnp.tanh(x)))(x)

    names = [node.name for node in list_graph_nodes(get_concrete_function(fn, X)) if node.op in ("Exp", "Tanh")]
    assert names == ["encoder/block_1_/Tanh", "encoder/block_1_/Exp"]


def test_wrappers_and_placement_pass_through():
    sharding = NamedSharding(jax.sharding.Mesh(jax.devices()[:1], ("x",)), PartitionSpec("x"))

    def fn(x):
        x = jax.lax.with_sharding_constraint(jax.device_put(x, jax.devices()[0]), sharding)
        x = jax.shard_map(
            lambda x: jax.lax.psum(x, "x"), mesh=sharding.mesh, in_specs=sharding.spec, out_specs=sharding.spec
        )(x)
        return jax.jit(jax.checkpoint(jnp.tanh), in_shardings=sharding)(x)

    function = get_concrete_function(fn, X)
    assert_close(function(X), np.tanh(X))
    assert not [node for node in list_graph_nodes(function) if node.op.startswith("Xla")]


@pytest.mark.parametrize("transformation", [jax.jit, jax.grad, jax.vmap])
def test_a_call_under_a_jax_transformation_is_an_error(transformation):
    with pytest.raises(ValueError, match="outside all JAX transformations"):
        transformation(noxla.convert(jnp.sum))(X)


def test_call_tf_calls_the_function_again():
    scale = tf.Variable(2.0)

    def fn(x, n):
        y, doubled = jax2tf.call_tf(lambda x, n: (tf.math.softsign(x) * scale, n + n))(x, n)
        return jnp.sum(y**2), doubled

    function = get_concrete_function(fn, X, np.int8(100))
    assert "Softsign" in {node.op for node in list_graph_nodes(function)}
    scale.assign(3.0)
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        total, doubled = noxla.convert(fn)(x, np.int8(100))
    expected, gradient = jax.value_and_grad(lambda x: jnp.sum((3 * jax.nn.soft_sign(x)) ** 2))(X)
    assert_close([total, function(x, tf.constant(100, tf.int8))[0]], jnp.stack([expected, expected]))
    assert_close(tape.gradient(total, x), gradient)
    assert doubled.numpy() == np.int8(-56)


def test_call_tf_keeps_side_effects_in_order():
    counter = tf.Variable(1.0)

    def fn(x):
        jax2tf.call_tf(lambda x: counter.assign_add(x))(x)
        observed = jax2tf.call_tf(lambda: counter.read_value())()
        jax2tf.call_tf(lambda x: counter.assign(counter * x))(x)
        return observed

    assert noxla.convert(fn)(3.0) == 4
    assert counter.numpy() == 12
    with pytest.raises(noxla.UnsupportedError, match="inside a loop"):
        noxla.convert(lambda x: jax.lax.fori_loop(0, 3, lambda _, x: fn(x), x))(3.0)


def test_enable_xla_wraps_only_unsupported_primitives():
    exported = jax.export.export(jax.jit(jnp.cos))(jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), "float32"))

    def fn(x):
        return jnp.tanh(exported.call(jnp.concatenate([x, x])))

    with pytest.raises(noxla.UnsupportedError, match="call_exported"):
        noxla.convert(fn)(X)
    function = create_tf_module(fn, [X], "b, 3", enable_xla=True).f.get_concrete_function()
    ops = [node.op for node in list_graph_nodes(function)]
    assert ops.count("XlaCallModule") == 1 and "Tanh" in ops
    assert_close(function(sample_normal(5, 3))["out0"], fn(sample_normal(5, 3)))
    assert "XlaCallModule" not in {
        node.op for node in list_graph_nodes(get_concrete_function(jnp.cos, X, enable_xla=True))
    }


def test_enable_xla_still_rejects_callbacks():
    with pytest.raises(noxla.UnsupportedError, match="pure_callback"):
        noxla.convert(lambda x: jax.pure_callback(np.sin, x, x), enable_xla=True)(X)
