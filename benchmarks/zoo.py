"""Twelve models, written as Flax and JAX users write them, with seeded weights.

Each entry of CASES returns (fn, args). The file runs unchanged on JAX 0.4.30 and on current JAX,
so that every converter under comparison is given the same program and the same numbers.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def sample_normal(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def bind_random_weights(module, *args):
    """Return (fn, args) for `module` with realistically scaled weights that do not depend on JAX's PRNG version."""
    rng = np.random.default_rng(0)

    def sample_weight(path, leaf):
        name = path[-1].key
        if name in ("scale", "var"):
            return rng.uniform(0.8, 1.2, leaf.shape).astype(np.float32)
        fan_in = np.prod(leaf.shape[:-1]) if name == "kernel" else 100
        return (rng.standard_normal(leaf.shape) / np.sqrt(fan_in)).astype(np.float32)

    shapes = jax.eval_shape(module.init, jax.random.PRNGKey(0), *args)
    weights = jax.tree_util.tree_map(jnp.asarray, jax.tree_util.tree_map_with_path(sample_weight, shapes))
    return (lambda *xs: module.apply(weights, *xs)), args


def conv_bn(x, features, size, stride=1, groups=1):
    x = nn.Conv(features, (size, size), stride, feature_group_count=groups, use_bias=False)(x)
    return nn.BatchNorm(use_running_average=True)(x)


class Policy(nn.Module):
    @nn.compact
    def __call__(self, obs, key):
        x = obs
        for width in (512, 256, 128):
            x = nn.swish(nn.Dense(width)(x))
        mean, log_std = jnp.split(nn.Dense(24)(x), 2, axis=-1)
        return jnp.tanh(mean + nn.softplus(log_std) * jax.random.normal(key, mean.shape))


class ResNet18(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.relu(conv_bn(x, 64, 7, 2)), (3, 3), (2, 2), "SAME")
        for width, stride in [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]:
            y = conv_bn(nn.relu(conv_bn(x, width, 3, stride)), width, 3)
            x = nn.relu(y + (x if stride == 1 else conv_bn(x, width, 1, stride)))
        return nn.Dense(1000)(x.mean((1, 2)))


class MobileNetV2(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu6(conv_bn(x, 32, 3, 2))
        stages = [
            (1, 16, 1, 1),
            (6, 24, 2, 2),
            (6, 32, 3, 2),
            (6, 64, 4, 2),
            (6, 96, 3, 1),
            (6, 160, 3, 2),
            (6, 320, 1, 1),
        ]
        for expand, width, repeats, stride in stages:
            for i in range(repeats):
                hidden = x.shape[-1] * expand
                y = x if expand == 1 else nn.relu6(conv_bn(x, hidden, 1))
                y = conv_bn(nn.relu6(conv_bn(y, hidden, 3, 1 if i else stride, hidden)), width, 1)
                x = x + y if i else y
        return nn.Dense(1000)(nn.relu6(conv_bn(x, 1280, 1)).mean((1, 2)))


class ViTTiny(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(192, (16, 16), 16)(x)
        x = x.reshape(x.shape[0], -1, 192)
        cls = self.param("cls", nn.initializers.zeros, (1, 1, 192))
        x = jnp.concatenate([jnp.tile(cls, (x.shape[0], 1, 1)), x], 1)
        x += self.param("pos", nn.initializers.zeros, (1, 197, 192))
        for _ in range(12):
            x += nn.MultiHeadDotProductAttention(3)(nn.LayerNorm()(x))
            x += nn.Dense(192)(nn.gelu(nn.Dense(768)(nn.LayerNorm()(x))))
        return nn.Dense(1000)(nn.LayerNorm()(x)[:, 0])


class BertMini(nn.Module):
    @nn.compact
    def __call__(self, ids):
        mask = nn.make_attention_mask(jnp.ones_like(ids), ids > 0)
        x = nn.LayerNorm()(nn.Embed(30522, 256)(ids) + nn.Embed(512, 256)(jnp.arange(ids.shape[1])))
        for _ in range(4):
            x = nn.LayerNorm()(x + nn.MultiHeadDotProductAttention(4)(x, mask=mask))
            x = nn.LayerNorm()(x + nn.Dense(256)(nn.gelu(nn.Dense(1024)(x), approximate=False)))
        return x


class DecodeStep(nn.Module):
    """One token of a decoder with rotary positions, grouped queries and a key-value cache."""

    @nn.compact
    def __call__(self, token, position, keys, values):
        angle = position * 10000.0 ** (-jnp.arange(32) / 32)

        def rotate(t):
            a, b = jnp.split(t, 2, -1)
            return jnp.concatenate(
                [a * jnp.cos(angle) - b * jnp.sin(angle), b * jnp.cos(angle) + a * jnp.sin(angle)], -1
            )

        embed = nn.Embed(8192, 512)
        x = embed(token)
        for layer in range(4):
            h = nn.RMSNorm()(x)
            q, k, v = (nn.DenseGeneral((n, 64), use_bias=False)(h) for n in (8, 2, 2))
            keys = lax.dynamic_update_slice(keys, rotate(k)[None], (layer, 0, position, 0, 0))
            values = lax.dynamic_update_slice(values, v[None], (layer, 0, position, 0, 0))
            scores = jnp.einsum("bqhd,bkhd->bhqk", rotate(q), jnp.repeat(keys[layer], 4, 2)) / 8
            weights = nn.softmax(jnp.where(jnp.arange(512) <= position, scores, -jnp.inf))
            mixed = jnp.einsum("bhqk,bkhd->bqhd", weights, jnp.repeat(values[layer], 4, 2))
            x += nn.DenseGeneral(512, (-2, -1), use_bias=False)(mixed)
            h = nn.RMSNorm()(x)
            x += nn.Dense(512, False)(nn.silu(nn.Dense(1408, False)(h)) * nn.Dense(1408, False)(h))
        return embed.attend(nn.RMSNorm()(x)), keys, values


class LstmTagger(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            zeros = jnp.zeros((x.shape[0], 128))
            x = nn.RNN(nn.LSTMCell(128))(x, initial_carry=(zeros, zeros))
        return nn.log_softmax(nn.Dense(32)(x))


class UNet(nn.Module):
    @nn.compact
    def __call__(self, x):
        def block(x, width):
            return nn.silu(nn.GroupNorm(8)(nn.Conv(width, (3, 3))(x)))

        top = block(x, 16)
        middle = block(nn.avg_pool(top, (2, 2), (2, 2)), 32)
        x = block(nn.avg_pool(middle, (2, 2), (2, 2)), 64)
        x = block(jnp.concatenate([nn.ConvTranspose(32, (4, 4), (2, 2))(x), middle], -1), 32)
        x = jax.image.resize(x, (*top.shape[:3], 32), "bilinear")
        return nn.Conv(3, (1, 1))(block(jnp.concatenate([x, top], -1), 16))


class KeywordSpotter(nn.Module):
    @nn.compact
    def __call__(self, wave):
        frames = wave[:, jnp.arange(98)[:, None] * 160 + jnp.arange(400)] * jnp.hanning(400)
        power = jnp.abs(jnp.fft.rfft(frames, 512)) ** 2
        x = jnp.log(power @ jnp.abs(self.param("mel", nn.initializers.ones, (257, 40))) + 1e-6)
        for dilation in (1, 2, 4, 8):
            x = nn.relu(nn.Conv(64, (3,), kernel_dilation=dilation, padding="CAUSAL")(x))
        return nn.softmax(nn.Dense(12)(x.mean(1)))


def channels_first():
    """A per-example NCHW network under vmap, the way Equinox models are written."""
    widths = [3, 32, 64, 128]
    layers = [
        (
            sample_normal(o, i, 1, 1, seed=o) / i**0.5,
            sample_normal(o, 1, 5, 5, seed=o + 1) / 5,
            sample_normal(o, 1, 1, seed=o + 2),
        )
        for i, o in zip(widths, widths[1:])
    ]

    def apply_to_example(x):
        for pointwise, depthwise, bias in layers:
            x = jax.nn.hard_swish(lax.conv(x[None], pointwise, (1, 1), "SAME")[0] + bias)
            x = lax.conv_general_dilated(x[None], depthwise, (1, 1), "SAME", feature_group_count=len(bias))[0]
            x = lax.reduce_window(jax.nn.relu(x), -jnp.inf, lax.max, (1, 2, 2), (1, 2, 2), "VALID")
        return x.mean((1, 2))

    return jax.vmap(apply_to_example), (sample_normal(1, 3, 128, 128),)


def detector_head():
    """Box decoding, top-k and greedy non-maximum suppression."""

    def fn(deltas, logits):
        scores, best = lax.top_k(jax.nn.sigmoid(logits).max(-1), 100)
        center, size = deltas[best, :2], jnp.exp(deltas[best, 2:] / 4)
        low, high = center - size / 2, center + size / 2
        overlap = jnp.prod(jnp.maximum(jnp.minimum(high[:, None], high) - jnp.maximum(low[:, None], low), 0), -1)
        area = jnp.prod(size, -1)
        iou = overlap / (area[:, None] + area - overlap)
        keep = lax.fori_loop(
            0, 100, lambda i, keep: keep & ~((iou[i] > 0.5) & keep[i] & (jnp.arange(100) > i)), jnp.ones(100, bool)
        )
        return jnp.concatenate([low, high], -1), jnp.where(keep, scores, 0), logits[best].argmax(-1)

    return fn, (sample_normal(2000, 4), sample_normal(2000, 20, seed=2))


class GraphNet(nn.Module):
    @nn.compact
    def __call__(self, nodes, senders, receivers):
        for _ in range(3):
            messages = nn.relu(nn.Dense(64)(jnp.concatenate([nodes[senders], nodes[receivers]], -1)))
            nodes = nn.LayerNorm()(nodes + nn.Dense(64)(jax.ops.segment_sum(messages, receivers, len(nodes))))
        return nodes


def sample_integers(high, *shape, seed=1):
    return np.random.default_rng(seed).integers(0, high, shape, dtype=np.int32)


CASES = {
    "policy": lambda: bind_random_weights(Policy(), sample_normal(1, 48), np.array([7, 11], np.uint32)),
    "resnet18": lambda: bind_random_weights(ResNet18(), sample_normal(1, 224, 224, 3)),
    "mobilenet_v2": lambda: bind_random_weights(MobileNetV2(), sample_normal(1, 224, 224, 3)),
    "vit_tiny": lambda: bind_random_weights(ViTTiny(), sample_normal(1, 224, 224, 3)),
    "bert_mini": lambda: bind_random_weights(BertMini(), sample_integers(30522, 1, 128) * (np.arange(128) < 100)),
    "decode_step": lambda: bind_random_weights(
        DecodeStep(),
        sample_integers(8192, 1, 1),
        np.array(300, np.int32),
        sample_normal(4, 1, 512, 2, 64),
        sample_normal(4, 1, 512, 2, 64, seed=2),
    ),
    "lstm": lambda: bind_random_weights(LstmTagger(), sample_normal(1, 100, 40)),
    "unet": lambda: bind_random_weights(UNet(), sample_normal(1, 128, 128, 3)),
    "keyword_spotter": lambda: bind_random_weights(KeywordSpotter(), sample_normal(1, 16000)),
    "channels_first": channels_first,
    "detector_head": detector_head,
    "graph_net": lambda: bind_random_weights(
        GraphNet(), sample_normal(500, 64), sample_integers(500, 4000), sample_integers(500, 4000, seed=2)
    ),
}
