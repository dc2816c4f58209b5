"""Fourteen small programs, each of a kind that people have reported they could not export.

Each entry of CASES returns (fn, args) or (fn, args, polymorphic_shapes). The file runs unchanged on
JAX 0.4.30 and on current JAX. Where time varies it is the leading axis, with the spec "b, ...", so that
the model is also run at a length that differs from the example's.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.zoo import bind_random_weights, sample_integers, sample_normal


def end_token_pooling():
    """Taking each sentence's feature at its end token, for any number of sentences."""

    def fn(features, ids):
        return features[jnp.arange(ids.shape[0]), ids.argmax(-1)]

    return fn, (sample_normal(3, 9, 8), sample_integers(1000, 3, 9)), ["b, ...", "b, ..."]


def flow_warp():
    """Warping a feature map by optical flow, some of which points outside the image."""

    def sample(image, point):
        corner = jnp.floor(point)
        y, x = corner.astype(jnp.int32)
        down, right = point - corner
        patch = lax.dynamic_slice(image, (0, y, x), (image.shape[0], 2, 2))
        return patch @ jnp.stack([1 - right, right]) @ jnp.stack([1 - down, down])

    def fn(images, flow):
        grid = jnp.stack(jnp.meshgrid(jnp.arange(6), jnp.arange(7), indexing="ij"), -1)
        points = (grid + flow).reshape(len(images), -1, 2)
        return jax.vmap(jax.vmap(sample, (None, 0)))(images, points)

    return fn, (sample_normal(2, 4, 6, 7), 3 * sample_normal(2, 6, 7, 2, seed=2))


def voxel_grid():
    """Binning sensor points into a grid, where many share a cell and some fall outside."""

    def fn(points, strength):
        x, y, z = jnp.floor(1.5 * points + 2).astype(jnp.int32).T
        empty = jnp.zeros((4, 4, 3))
        return empty.at[x, y, z].add(strength), empty.at[x, y, z].max(strength)

    return fn, (sample_normal(80, 3), sample_normal(80, seed=2))


class Codec(nn.Module):
    @nn.compact
    def __call__(self, wave):
        code = nn.elu(nn.Conv(8, (5,), 2, padding="SAME")(wave[None]))
        return nn.ConvTranspose(1, (4,), (2,), padding="SAME")(code)[0]


def codec_any_length():
    """Running a strided audio encoder and its transposed decoder on a clip of any length."""
    return *bind_random_weights(Codec(), sample_normal(21, 1)), ["b, ..."]


def chosen_filter():
    """Choosing one of three filters by an input; an index past the end means the last."""
    filters = [jnp.tanh, lambda x: x[::-1] * 2, lambda x: x - x.mean()]

    def fn(choices, x):
        return [lax.switch(choice, filters, x) for choice in choices]

    return fn, (np.array([1, 0, 7], np.int32), sample_normal(6))


def greedy_generation():
    """Generating up to a stop token inside the model, with a key-value cache."""
    embed, positions = sample_normal(24, 8), sample_normal(12, 8, seed=2)
    project, readout = sample_normal(3, 8, 8, seed=3) / 3, sample_normal(8, 24, seed=4)

    def fn(first, stop):
        def is_unfinished(state):
            i, tokens, _ = state
            return (i < 11) & (tokens[i] != stop)

        def step(state):
            i, tokens, cache = state
            x = jnp.asarray(embed)[tokens[i]] + jnp.asarray(positions)[i]
            qkv = jnp.einsum("d,nde->ne", x, project)
            cache = lax.dynamic_update_slice(cache, qkv[1:, None], (0, i, 0))
            weights = nn.softmax(jnp.where(jnp.arange(12) <= i, cache[0] @ qkv[0], -1e9))
            token = ((x + weights @ cache[1]) @ readout).argmax()
            return i + 1, tokens.at[i + 1].set(token), cache

        return lax.while_loop(
            is_unfinished, step, (0, jnp.zeros(12, jnp.int32).at[0].set(first), jnp.zeros((2, 12, 8)))
        )

    return fn, (np.array(5, np.int32), np.array(0, np.int32))


def seeded_sampling():
    """Drawing tokens and uniform noise from a seed that the application passes in."""

    def fn(seed, logits):
        token_key, noise_key = jax.random.split(jax.random.PRNGKey(seed))
        return jax.random.categorical(token_key, logits / 0.8), jax.random.uniform(noise_key, (5,))

    return fn, (np.array(42, np.int32), sample_normal(4, 30))


def spectral_gate():
    """Masking the spectrum of audio frames whose length is not a power of two, and going back."""

    def fn(frames):
        spectrum = jnp.fft.rfft(frames * jnp.hanning(60))
        return jnp.fft.irfft(spectrum * nn.sigmoid(jnp.abs(spectrum) - 4), 60)

    return fn, (sample_normal(5, 60),)


def pcm_mixing():
    """Mixing and coarsening 16-bit audio without leaving 16-bit integers."""

    def fn(left, right):
        mono = (left >> 1) + (right >> 1)
        return jnp.clip(mono, -12000, 12000) & ~0xF, left - right

    left, right = (sample_integers(65536, 2, 32) - 32768).astype(np.int16)
    return fn, (left, right)


class HalfPrecision(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Conv(8, (3, 3), dtype=jnp.bfloat16)(x))
        return nn.Dense(5, dtype=jnp.bfloat16)(x.mean((1, 2)))


def bfloat16_classifier():
    """Exporting an image classifier as it was trained, computing in bfloat16."""
    return bind_random_weights(HalfPrecision(), sample_normal(2, 8, 8, 3))


def padded_pooling():
    """Pooling with padding, where the windows at the border hang over the edge."""

    def fn(x):
        return (
            nn.avg_pool(x, (3, 3), (1, 1), "SAME"),
            nn.avg_pool(x, (2, 2), (2, 2), "SAME", count_include_pad=False),
            nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))),
        )

    return fn, (sample_normal(1, 7, 6, 3) - 2,)


class GroupedBlock(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Conv(12, (3, 3), 2, feature_group_count=4)(x))
        return nn.Conv(24, (3, 3), feature_group_count=12)(x)


def grouped_block():
    """Running a grouped convolution, then a depthwise one with two filters a channel, on any batch."""
    return *bind_random_weights(GroupedBlock(), sample_normal(2, 9, 9, 8)), ["b, ..."]


class PatchScorer(nn.Module):
    @nn.compact
    def __call__(self, image):
        x = nn.Conv(8, (4, 4), 4, padding="VALID")(image).reshape(1, -1, 8)
        x += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x))
        return nn.Dense(1)(x[:, 0]).sum()


def saliency_map():
    """Exporting the gradient of a small vision transformer's score with respect to its image."""
    score, args = bind_random_weights(PatchScorer(), sample_normal(1, 8, 12, 3))
    return jax.grad(score), args


def weighted_median():
    """Finding each row's weighted median by sorting it and accumulating the weights."""

    def fn(values, weights):
        values, weights = lax.sort_key_val(values, weights)
        mass = jnp.cumsum(weights, -1)
        middle = (mass < mass[:, -1:] / 2).sum(-1, keepdims=True)
        return jnp.take_along_axis(values, middle, -1), mass

    return fn, (sample_normal(3, 15), np.abs(sample_normal(3, 15, seed=2)))


CASES = {
    case.__name__: case
    for case in (
        end_token_pooling,
        flow_warp,
        voxel_grid,
        codec_any_length,
        chosen_filter,
        greedy_generation,
        seeded_sampling,
        spectral_gate,
        pcm_mixing,
        bfloat16_classifier,
        padded_pooling,
        grouped_block,
        saliency_map,
        weighted_median,
    )
}
