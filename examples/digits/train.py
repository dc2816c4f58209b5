"""Train a small Flax model to classify digits, and export it for index.html.

python examples/digits/train.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from handwriting import DIGIT_SIZE, IMAGE_SIZE, generate_examples

import edge_export

CANVAS_SIZE = 140
STEP_COUNT, BATCH_SIZE = 600, 64


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = nn.relu(nn.Conv(16, (5, 5), strides=2)(images[..., None]))
        x = nn.relu(nn.Conv(32, (3, 3), strides=2)(x))
        return nn.Dense(10)(nn.relu(nn.Dense(64)(x.reshape(len(x), -1))))


def train_model() -> dict:
    rng = np.random.default_rng(0)
    optimizer = optax.adam(optax.cosine_decay_schedule(5e-3, STEP_COUNT))

    def compute_loss(params: dict, images: jax.Array, digits: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(Classifier().apply(params, images), digits).mean()

    @jax.jit
    def train_step(params: dict, state: optax.OptState, images: jax.Array, digits: jax.Array) -> tuple:
        updates, state = optimizer.update(jax.grad(compute_loss)(params, images, digits), state)
        return optax.apply_updates(params, updates), state

    params = jax.jit(Classifier().init)(jax.random.key(0), np.zeros((1, IMAGE_SIZE, IMAGE_SIZE), np.float32))
    state = optimizer.init(params)
    for _ in range(STEP_COUNT):
        params, state = train_step(params, state, *generate_examples(rng, BATCH_SIZE))
    images, digits = generate_examples(rng, 1000)
    print(f"{(jax.jit(Classifier().apply)(params, images).argmax(1) == digits).mean():.1%} test accuracy")
    return params


def normalize_drawing(ink: jax.Array) -> jax.Array:
    """Center and scale `ink` like the training images. This is exported too, so the page needs no preprocessing."""
    coordinates = jnp.arange(CANVAS_SIZE, dtype=jnp.float32)
    has_ink = jnp.stack([ink.max(1), ink.max(0)]) > 0.1
    low, high = jnp.where(has_ink, coordinates, CANVAS_SIZE).min(1), jnp.where(has_ink, coordinates + 1, 0).max(1)
    scale = (DIGIT_SIZE + 1) / jnp.maximum((high - low).max(), DIGIT_SIZE)
    shift = IMAGE_SIZE / 2 - scale * (low + high) / 2
    return jax.image.scale_and_translate(ink, (IMAGE_SIZE, IMAGE_SIZE), (0, 1), jnp.full(2, scale), shift, "linear")


def main(output_directory: Path) -> None:
    params = train_model()

    def classify(ink: jax.Array) -> dict:
        logits = Classifier().apply(params, normalize_drawing(ink)[None])[0]
        return {"digit": logits.argmax(), "probabilities": nn.softmax(logits)}

    print(
        edge_export.to_tfjs(
            classify, (jax.ShapeDtypeStruct((CANVAS_SIZE, CANVAS_SIZE), jnp.float32),), output_directory
        )
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("model"))
