"""Six more models, with other architectures and op sequences than the zoo's. The optimizer was tuned on them too."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.zoo import bind_random_weights, sample_integers, sample_normal


def sample_weights(*shape, seed):
    return sample_normal(*shape, seed=seed) / np.float32(np.sqrt(shape[-2] if len(shape) > 1 else 1))


def layer_norm(x, scale, bias):
    centered = x - x.mean(-1, keepdims=True)
    return centered / jnp.sqrt((centered**2).mean(-1, keepdims=True) + 1e-5) * scale + bias


def gpt_next_token():
    """A GPT in plain JAX: a scan over stacked layers, a causal mask, and the last position's logits."""
    shapes = [(256, 768), (256, 256), (256, 1024), (1024, 256), (256,), (256,)]
    layers = [sample_weights(4, *shape, seed=seed) for seed, shape in enumerate(shapes)]
    table, positions = sample_weights(4096, 256, seed=7), sample_weights(64, 256, seed=8)

    def block(x, layer):
        qkv, out, up, down, scale, bias = layer
        parts = jnp.split(layer_norm(x, scale, bias) @ qkv, 3, -1)
        q, k, v = (part.reshape(-1, 4, 64).swapaxes(0, 1) for part in parts)
        scores = jnp.where(jnp.tri(len(x), dtype=bool), q @ k.swapaxes(1, 2) / 8, -1e9)
        x += (jax.nn.softmax(scores) @ v).swapaxes(0, 1).reshape(x.shape) @ out
        h = layer_norm(x, scale, bias) @ up
        return x + 0.5 * h * (1 + jnp.tanh(0.7978845608 * (h + 0.044715 * h * h * h))) @ down, None

    def fn(ids):
        x, _ = lax.scan(block, jnp.asarray(table)[ids] + positions, layers)
        return (x @ table.T)[-1]

    return fn, (sample_integers(4096, 64),)


class ConvNeXt(nn.Module):
    @nn.compact
    def __call__(self, x):
        for width, stride in [(48, 4), (96, 2), (192, 2)]:
            x = nn.LayerNorm()(nn.Conv(width, (stride, stride), stride)(x))
            for _ in range(2):
                y = nn.LayerNorm()(nn.Conv(width, (7, 7), feature_group_count=width)(x))
                x += 0.5 * nn.Dense(width)(nn.gelu(nn.Dense(4 * width)(y), approximate=False))
        return nn.Dense(100)(nn.LayerNorm()(x.mean((1, 2))))


def gru_forecaster():
    """A hand-written GRU whose scan also holds its input and output layers."""
    (wz, wr, wn), (uz, ur, un) = sample_weights(3, 16, 96, seed=1), sample_weights(3, 96, 96, seed=2)
    readout = sample_weights(96, 8, seed=3)

    def step(h, x):
        z, r = jax.nn.sigmoid(x @ wz + h @ uz), jax.nn.sigmoid(x @ wr + h @ ur)
        h = z * h + (1 - z) * jnp.tanh(x @ wn + r * (h @ un))
        return h, h @ readout

    return lambda xs: lax.scan(step, jnp.zeros(96), xs)[1], (sample_normal(300, 16),)


def style_transfer():
    """A channels-first image network with instance norms, leaky ReLUs and nearest-neighbor upsampling."""
    widths = [3, 16, 32, 32, 16, 3]
    kernels = [sample_normal(o, i, 3, 3, seed=o + i) / np.float32(3 * i**0.5) for i, o in zip(widths, widths[1:])]

    def fn(x):
        for index, kernel in enumerate(kernels[:-1]):
            if index == 3:
                x = x.repeat(2, 2).repeat(2, 3)
            x = lax.conv(x, kernel, (2, 2) if index == 1 else (1, 1), "SAME")
            x = jax.nn.leaky_relu((x - x.mean((2, 3), keepdims=True)) * lax.rsqrt(x.var((2, 3), keepdims=True) + 1e-5))
        return jnp.tanh(lax.conv(x, kernels[-1], (1, 1), "SAME"))

    return fn, (sample_normal(1, 3, 96, 96),)


class Ranker(nn.Module):
    """Scores 500 candidate items for one user."""

    @nn.compact
    def __call__(self, history, candidates):
        embed = nn.Embed(20000, 64)
        user = nn.relu(nn.Dense(192)(embed(history).mean(0)))
        x = jnp.concatenate([jnp.broadcast_to(user, (len(candidates), 192)), embed(candidates)], -1)
        for width in (128, 32):
            x = nn.relu(nn.BatchNorm(use_running_average=True)(nn.Dense(width)(x)))
        return nn.sigmoid(nn.Dense(1)(x))[:, 0]


class Mixer(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(128, (8, 8), 8)(x).reshape(len(x), -1, 128)
        for _ in range(4):
            tokens = nn.LayerNorm()(x).swapaxes(1, 2)
            x += nn.Dense(x.shape[1])(nn.gelu(nn.Dense(64)(tokens))).swapaxes(1, 2)
            x += nn.Dense(128)(nn.gelu(nn.Dense(256)(nn.LayerNorm()(x))))
        return nn.log_softmax(nn.Dense(10)(x.mean(1)))


CASES = {
    "gpt_next_token": gpt_next_token,
    "convnext": lambda: bind_random_weights(ConvNeXt(), sample_normal(1, 128, 128, 3)),
    "gru_forecaster": gru_forecaster,
    "style_transfer": style_transfer,
    "ranker": lambda: bind_random_weights(Ranker(), sample_integers(20000, 50), sample_integers(20000, 500, seed=2)),
    "mixer": lambda: bind_random_weights(Mixer(), sample_normal(1, 96, 96, 3)),
}
