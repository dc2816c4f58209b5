"""Train a small Flax model, export it in both formats, and run both.

python examples/quickstart.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import edge_export

output_directory = Path(sys.argv[1] if sys.argv[1:] else "build")
network = nn.Sequential([nn.Dense(32), nn.gelu, nn.Dense(2)])
points = np.random.default_rng(0).uniform(-1, 1, (512, 2)).astype(np.float32)
is_inside = (points**2).sum(1) < 0.5


@jax.jit
def train_step(params: dict) -> dict:
    def compute_loss(params: dict) -> jax.Array:
        return -nn.log_softmax(network.apply(params, points))[np.arange(512), is_inside * 1].mean()

    return jax.tree.map(lambda weight, gradient: weight - 0.5 * gradient, params, jax.grad(compute_loss)(params))


params = network.init(jax.random.key(0), points)
for _ in range(500):
    params = train_step(params)


def predict_probability(point: jax.Array) -> jax.Array:
    return nn.softmax(network.apply(params, point))[:, 1]


new_points = jnp.array([[0.1, 0.2], [0.9, -0.8], [-0.3, 0.0]])
print("JAX:", predict_probability(new_points))
for exporter, name in ((edge_export.to_tflite, "circle.tflite"), (edge_export.to_tfjs, "circle")):
    model = exporter(predict_probability, (points[:4],), output_directory / name, polymorphic_shapes=["b, 2"])
    print(f"\n{model}\n  result: {model(new_points)}")
