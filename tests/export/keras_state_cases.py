"""Tests that need KERAS_BACKEND=jax. `test_dropped_state.py` runs them in a subprocess."""

import jax
import keras
import numpy as np
import pytest
from keras import layers

import edge_export
import noxla
from support import assert_close, sample_normal

X = sample_normal(2, 3, 4)


class Noise(layers.Layer):
    def __init__(self):
        super().__init__()
        self.generator = keras.random.SeedGenerator(1, name="noise_seed")

    def call(self, x):
        return x + keras.random.normal(x.shape, seed=self.generator)


class CountingCell(layers.Layer):
    """Assigns to a variable inside the body of the RNN's scan."""

    state_size = 4

    def build(self, input_shape):
        self.step_count = self.add_weight((), "zeros", trainable=False, name="step_count")

    def call(self, x, states):
        self.step_count.assign_add(1)
        return x + self.step_count, [x]


def create_model(*stack):
    return keras.Sequential([keras.Input(batch_shape=X.shape), *stack])


def read_variables(model):
    return [np.asarray(variable) for variable in model.variables]


@pytest.mark.parametrize(
    ("create_layer", "training", "message"),
    [
        (lambda: layers.LSTM(2, stateful=True, name="memory"), False, "memory/.*stateful RNN"),
        (Noise, False, "noise_seed/seed_generator_state.*SeedGenerator"),
        (lambda: layers.Dropout(0.5), True, "seed_generator_state.*SeedGenerator"),
        (lambda: layers.GRU(2, dropout=0.5), True, "seed_generator_state.*SeedGenerator"),
        (layers.BatchNormalization, True, "moving_mean.*moving_variance"),
        (lambda: layers.RNN(CountingCell()), False, "step_count"),
    ],
)
def test_a_variable_write_is_rejected_and_leaves_the_model_intact(create_layer, training, message, tmp_path):
    model = create_model(create_layer())
    before = read_variables(model)
    with pytest.raises(noxla.UnsupportedError, match=f"(?s){message}") as raised:
        edge_export.to_tflite(lambda x: model(x, training=training), (X,), tmp_path / "model")

    assert raised.value.problems[0].line.startswith(__file__)
    jax.tree.map(np.testing.assert_array_equal, read_variables(model), before)
    assert np.isfinite(model(X, training=training)).all() and not list(tmp_path.iterdir())


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: jax.jit(lambda x: model(x))], ids=["model", "jit"])
def test_every_entry_point_rejects_state(wrap, tmp_path):
    """All but the first call reuse the cached trace of the jitted function."""
    function = wrap(create_model(Noise()))
    for export in (edge_export.to_tflite, edge_export.to_tfjs, edge_export.to_saved_model):
        with pytest.raises(noxla.UnsupportedError, match="noise_seed"):
            export(function, (X,), tmp_path / "model", verify=False)
    with pytest.raises(noxla.UnsupportedError, match="noise_seed"):
        noxla.convert(function)(X)


def test_a_write_under_grad_is_rejected():
    model = create_model(layers.BatchNormalization())
    with pytest.raises(noxla.UnsupportedError, match="moving_mean"):
        noxla.convert(jax.grad(jax.jit(lambda x: model(x, training=True).sum())))(X)


def test_inference_mode_exports_and_leaves_the_model_intact(tmp_path):
    model = create_model(
        layers.Dense(4, activity_regularizer="l2"),
        layers.BatchNormalization(),
        layers.Dropout(0.5),
        layers.LSTM(2, dropout=0.5, recurrent_dropout=0.5),
    )
    before = read_variables(model)
    exported = edge_export.to_tflite(model, (X,), tmp_path / "model")
    converted = noxla.convert(model)(X)

    jax.tree.map(np.testing.assert_array_equal, read_variables(model), before)
    assert not any(isinstance(loss, jax.core.Tracer) for loss in model.losses)
    assert_close(exported(X), model(X))
    assert_close(converted, model(X))


def test_a_symbolic_batch(tmp_path):
    stack = [layers.Conv1D(8, 3), layers.BatchNormalization(), layers.LSTM(5), layers.Dropout(0.5)]
    model, x = keras.Sequential([keras.Input((6, 4)), *stack]), sample_normal(3, 6, 4)
    exported = edge_export.to_tflite(model, (x[:2],), tmp_path / "model", polymorphic_shapes="b, ...")
    assert_close(exported(x), model.predict(x, verbose=0), rtol=0, atol=1e-5)


def test_a_model_that_is_built_during_tracing_stays_usable(tmp_path):
    model = layers.Dense(2)
    exported = edge_export.to_tflite(lambda x: model(x), (X,), tmp_path / "model")
    assert_close(exported(X), model(X))


def test_state_passed_through_stateless_call_exports(tmp_path):
    model = create_model(Noise(), layers.Dense(2))
    weights = [variable.value for variable in model.trainable_variables]
    state = [variable.value for variable in model.non_trainable_variables]
    exported = edge_export.to_tflite(
        lambda state, x: model.stateless_call(weights, state, x), (state, X), tmp_path / "m"
    )

    for _ in range(2):
        output, state = exported(state, X)
        assert_close(output, model(X))
