"""Program blocks. Each maps x[b, 8, 8, 16] to an array of that shape, and is a rewrite's pattern or a negative case.

`rng` is a seeded `random.Random`. `maybe_output(y)` returns `y`, and may also make it an output, which adds a use.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from support import sample_normal

NHWC = ("NHWC", "HWIO", "NHWC")


def perturb(rng, value):
    return rng.choice([value, value, value, value * 1.1, -value])


def sample_weights(rng, *shape):
    return sample_normal(*shape, seed=rng.randrange(4)) / np.float32(np.sqrt(np.prod(shape[:-1])))


def convolve(rng, x, size, padding="SAME", groups=1):
    kernel = sample_weights(rng, size, size, x.shape[3] // groups, 16)
    return lax.conv_general_dilated(x, kernel, (1, 1), padding, dimension_numbers=NHWC, feature_group_count=groups)


def apply_gelu(rng, x, maybe_output):
    if rng.random() < 0.5:
        return perturb(rng, 0.5) * x * (perturb(rng, 1) + maybe_output(lax.erf(x / perturb(rng, 2**0.5))))
    cube = rng.choice([x**3, x * x * x, x**2])
    gate = 0.5 * (perturb(rng, 1) + jnp.tanh(perturb(rng, 0.7978845608) * (x + perturb(rng, 0.044715) * cube)))
    return x * maybe_output(gate)


def apply_relu_variant(rng, x, maybe_output):
    tested = rng.choice([x, x, x - 0.5])
    return rng.choice(
        [
            lambda: jnp.minimum(maybe_output(jnp.maximum(x * 4, rng.choice([0, 0, 0.5]))), perturb(rng, 6)),
            lambda: jnp.maximum(jnp.minimum(x * 4, perturb(rng, 6)), 0),
            lambda: x * jax.nn.relu6(x + perturb(rng, 3)) / perturb(rng, 6),
            lambda: jnp.where(rng.choice([tested >= 0, tested < 0]), x, rng.choice([0.2, 1.5, -0.2]) * x),
            lambda: jnp.where(tested > 0, x, jnp.expm1(rng.choice([x, x / 2]))),
            lambda: jax.nn.softplus(x),
        ]
    )()


def apply_softmax(rng, x, maybe_output):
    axes = rng.choice([3, 1, (1, 2)])
    powers = maybe_output(jnp.exp(x - x.max(rng.choice([axes, axes, 2]), keepdims=True)))
    return 8 * powers / rng.choice([powers, powers, powers + 1]).sum(rng.choice([axes, axes, 2]), keepdims=True)


def apply_layer(rng, x, maybe_output):
    window, groups = rng.choice([(None, 1), (3, 1), (7, 16)])
    y = maybe_output(convolve(rng, x, window, groups=groups) if window else x @ sample_weights(rng, 16, 16))
    for _ in range(2):
        constant = sample_normal(*rng.choice([(16,), (16,), (8, 1), ()]), seed=5)
        y = maybe_output(rng.choice([lax.add, lax.mul, lax.sub])(y, jnp.broadcast_to(constant, y.shape)))
    return rng.choice([jax.nn.relu, jax.nn.relu6, jnp.tanh])(y)


def apply_norm(rng, x, maybe_output):
    x = convolve(rng, x, 1) if rng.random() < 0.6 else x
    y, axes = rng.choice([(x, 3), (x, (1, 2)), (x.reshape(-1, 8, 8, 4, 4), (1, 2, 4))])
    element_count = np.prod(np.take(y.shape[1:], np.subtract(axes, 1)))
    centered = maybe_output(y - y.sum(axes, keepdims=True) / perturb(rng, element_count))
    variance = jnp.square(rng.choice([centered, y])).mean(axes, keepdims=True)
    scale = lax.rsqrt(variance + 1e-3) * sample_normal(*y.shape[3:])
    y = maybe_output((centered * scale + sample_normal(*y.shape[3:], seed=1)).reshape(x.shape))
    return y @ sample_weights(rng, 16, 16) if rng.random() < 0.7 else y


def apply_stencil(rng, x, maybe_output):
    """A layer whose products are exact, so that it cancels the mean of its input."""
    differences = np.eye(16, dtype=np.float32) - np.roll(np.eye(16, dtype=np.float32), rng.choice([1, 3]), 0)
    return maybe_output(x @ differences) * rng.choice([1, 0.5, 0.3]) + rng.choice([0, 0.01])


def standardize(rng, x, maybe_output):
    """A norm whose mean is exact for integer inputs, then a shift that may cancel a constant offset."""
    axes, epsilon = rng.choice([3, (1, 2), (1, 2, 3)]), rng.choice([1e-12, 1e-5])
    if rng.random() < 0.3:
        shifted = x / jnp.sqrt(jnp.maximum(x.min(), 2**30) / 2**28) - x.shape[1] * 256
        return maybe_output(shifted) @ sample_weights(rng, 16, 16)
    centered = maybe_output(x - x.mean(axes, keepdims=True))
    y = maybe_output(centered * lax.rsqrt(jnp.square(centered).mean(axes, keepdims=True) + epsilon) + 0.5)
    return y @ sample_weights(rng, 16, 16) if rng.random() < 0.5 else y


def apply_padding(rng, x, maybe_output):
    x = lax.pad(x, 0.0, [(0, 0, 0), (shift := rng.choice([0, 1]), -shift, 0), (0, 0, 0), (0, 0, 0)])
    x, fill = rng.choice([x, jax.nn.relu(x)]), rng.choice([0.0, 0.0, 1.0, -np.inf])
    edges = [(0, 0), rng.choice([(1, 1), (2, 0), (3, -1)]), (1, 1), (0, 0)]
    if fill != -np.inf and rng.random() < 0.5:
        return convolve(rng, lax.pad(x, fill, [(*pair, 0) for pair in edges]), 3, "VALID")
    x = maybe_output(convolve(rng, x, 1)) if rng.random() < 0.3 else x
    padded = lax.pad(x, fill, [(*pair, 0) for pair in edges])
    return jnp.maximum(lax.reduce_window(padded, -np.inf, lax.max, (1, 3, 3, 1), (1, 1, 1, 1), "VALID"), -9)


def apply_relu_after_pool(rng, x, maybe_output):
    pooled = lax.reduce_window(maybe_output(convolve(rng, x, 1)), -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    small = rng.choice([jax.nn.relu, jnp.abs])(pooled)
    return jax.image.resize(small, x.shape, rng.choice(["linear", "linear", "cubic", "nearest"]))


def resize_across_reshape(rng, x, maybe_output):
    rows = jax.image.resize(x[:, :4, :4], (x.shape[0], 8, 4, 16), "linear").reshape(-1, 8, 4, 4, 4)
    return jax.image.resize(rows, (x.shape[0], 8, 8, 4, 4), "linear", antialias=rng.random() < 0.5).reshape(x.shape)


def apply_data_movement(rng, x, maybe_output):
    order = (0, *rng.sample([1, 2, 3], 3))
    y = maybe_output(x.transpose(order))
    y = rng.choice(
        [
            lambda: (
                jnp.tanh(y)
                + sample_normal(y.shape[rng.randrange(1, 4)]).mean() * y.mean(rng.randrange(1, 4), keepdims=True)
            ),
            lambda: jnp.concatenate(jnp.split(y, 2, 2)[:: rng.choice([1, -1])], 2),
            lambda: jnp.flip(jnp.flip(y, (1, 2)), rng.choice([2, (1, 2)])),
            lambda: (y.reshape(y.shape[0], -1, y.shape[3]) * sample_normal(y.shape[3])).reshape(y.shape),
            lambda: jnp.repeat(y[:, ::2], 2, 1) + jnp.cumsum(y, 2) / 4 - y.max(2)[:, :, None],
            lambda: jnp.concatenate([y, y * 2], 2)[:, :, rng.choice([0, 1, y.shape[2]]) :][:, :, : y.shape[2]],
            lambda: lax.pad(y, 0.0, [(0, 0, 0), (1, -1, 0), (0, 0, 0), (0, 0, 0)]),
            lambda: jnp.take(y, np.arange(y.shape[2]) * rng.choice([1, 1, -1]), 2),
            lambda: jnp.stack([maybe_output(y[:, i] + i) for i in range(y.shape[1])], 1),
            lambda: jnp.broadcast_to(jnp.broadcast_to(y[:, :1, :1], y[:, :1].shape), y.shape)[:, ::-1] + y,
            lambda: jax.nn.softmax(y) @ sample_weights(rng, y.shape[3], y.shape[3]),
        ]
    )()
    return y.transpose(np.argsort(order))


def apply_algebra(rng, x, maybe_output):
    integers = (jnp.abs(x) * 2).astype(np.int32) % 4
    return rng.choice(
        [
            lambda: (
                maybe_output(perturb(rng, 2) * x) * perturb(rng, 0.5) / rng.choice([1, 3])
                + rng.choice([0, 1])
                - rng.choice([0, 2])
            ),
            lambda: jnp.square(maybe_output(lax.neg(-x) - x[:, :1])) / 4 + jnp.abs(x) ** rng.choice([2, 2.0, 3]) / 8,
            lambda: jnp.abs(lax.complex(x, x[:, ::-1])) ** rng.choice([2, 3]) / 4,
            lambda: jnp.where(rng.choice([integers < 4, integers < 3, integers >= 0, ~(integers > 0)]), x, 2.0),
            lambda: x * (((x > 0) & rng.choice([True, False])) | ((x < 1).astype(np.int32) != rng.choice([0, 1]))),
            lambda: jnp.maximum(x, rng.choice([-np.inf, -1])) + jnp.minimum(integers, rng.choice([2, 3])),
            lambda: x + maybe_output(rng.choice([jax.nn.sigmoid, jnp.tanh, jnp.cos])(x)).max(3, keepdims=True),
            lambda: x * ((x > 0) & (x.mean() < 1) | ~maybe_output(x[:, :1, :1] > 1)) * (x[0, 0] > 0).reshape(-1)[3],
            lambda: (
                x + ((x[0, :1, :2] > 0) & ~(x[0, 1:2, :2] > 0)).sum() + (x[0, 0] + 1).reshape(-1)[5] * integers[:, 1:2]
            ),
            lambda: x + jax.random.uniform(jax.random.split(jax.random.key(rng.randrange(3)))[1], (16,)),
        ]
    )()


def apply_attention(rng, x, maybe_output):
    q, k, v = (maybe_output(x @ sample_weights(rng, 16, 16)).reshape(-1, 64, 4, 4) for _ in range(3))
    k = rng.choice([k, jnp.repeat(k[:, :, :2], 2, 2), jnp.tile(k[:, :, :2], (1, 1, 2, 1))])
    y = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k)), v).reshape(x.shape)
    return x + maybe_output(y)[:, rng.choice([slice(0, 1), slice(7, 8), slice(None)])]


def apply_wide_matmul(rng, x, maybe_output):
    """Its right operand is far larger than its left, and neither is a constant."""
    rows = x.reshape(-1, 64, 16)
    wide = maybe_output(jnp.tanh(rows @ sample_weights(rng, 16, 256)))
    product = rng.choice([rows[:, :4, :4].repeat(16, 2), rows.mT]) @ wide
    return x + product.reshape(x.shape[0], -1)[:, :1024].reshape(x.shape) / 8


def apply_causal_conv(rng, x, maybe_output):
    """A causal convolution, and a norm at a lower rank than the layers around it."""
    rows = jnp.pad(x.reshape(-1, 64, 16), [(0, 0), (2, 0), (0, 0)], constant_values=rng.choice([0, 0, 1]))
    layout = ("NWC", "WIO", "NWC")
    y = lax.conv_general_dilated(maybe_output(rows), sample_weights(rng, 3, 16, 16), (1,), "VALID", None, None, layout)
    z = jnp.tanh(y).sum(0) @ sample_weights(rng, 16, 16)
    return (y - rng.choice([jnp.mean, jnp.max])(z, rng.choice([0, 1]), keepdims=True)).reshape(x.shape)


def apply_gates(rng, x, maybe_output):
    a, b, c, d = jnp.split(x, 4, 3)
    gates = [jnp.tanh(a), maybe_output(jnp.tanh(b)), rng.choice([jnp.tanh, jnp.sin])(c), jnp.tanh(d) * a]
    return jnp.concatenate(gates, 3)


def apply_layer_to_concat(rng, x, maybe_output):
    if rng.random() < 0.4:
        return convolve(rng, maybe_output(jnp.concatenate([x, jnp.tanh(x)], 3)), 3)
    rows = (jnp.abs(x[0, 0, :, 0]) * 3).astype(np.int32) % 2
    parts = [jnp.take(x[:, :2], rows, 1, mode="clip"), rng.choice([x, jnp.broadcast_to(x[:, :1], x.shape)])]
    return jax.nn.relu(maybe_output(jnp.concatenate(parts, 3)) @ sample_weights(rng, 32, 16) + 0.1)


def compute_pairwise_distances(rng, x, maybe_output):
    points = x[..., : rng.choice([2, 3, 5])].reshape(x.shape[0], 64, -1)
    reduce = rng.choice([jnp.sum, jnp.prod, jnp.max])
    distances = reduce(maybe_output(jnp.abs(points[:, :, None] - points[:, None])), -1)
    return distances[..., :16].reshape(x.shape) / 4


def update_cache(rng, x, maybe_output):
    position, total = (jnp.abs(x[0, 0, 0, 0]) * 6).astype(np.int32), 0
    for row in rng.choice([(0, 1, 2), (2, 1), (3, 3), (7, 9)]):
        update = jnp.tanh(x[:, 4 : 4 + rng.choice([1, 1, 2]), :1])
        x = maybe_output(lax.dynamic_update_slice(x, update, (0, row, position, 0)))
        total += x[:, rng.choice([min(row, 7), 5])]
    return x + total[:, None] / 3


def run_recurrent_cell(rng, x, maybe_output):
    rows, first, second = x.reshape(-1, 64, 16).swapaxes(0, 1), sample_weights(rng, 16, 16), sample_weights(rng, 16, 16)
    stride, is_used = rng.choice([1, 2]), rng.random() < 0.5

    def step(carry, row):
        state, count, invariant = carry
        state = jnp.tanh(row @ first + state @ second / 2 + jnp.cos(invariant) * (count % 3))
        return (state, count + stride, invariant), (state @ first, state)

    carry, (ys, states) = lax.scan(step, (rows[0], 0, rows[1]), rows, reverse=rng.random() < 0.5)
    return (ys + (states * carry[1] / 64 if is_used else 0)).swapaxes(0, 1).reshape(x.shape)


def scan_stacked_layers(rng, x, maybe_output):
    return lax.scan(
        lambda y, matrix: (jnp.tanh(y @ matrix), None), x, sample_normal(3, 16, 16) / 4, reverse=rng.random() < 0.5
    )[0]


def suppress_non_maxima(rng, x, maybe_output):
    table, logical_op = x.reshape(-1, 64, 16), rng.choice([jnp.logical_and, jnp.logical_or])

    def step(i, alive):
        return alive & ~logical_op((table[:, i] > 1.5) & alive[:, i % 16, None], jnp.arange(16) > i % 16)

    return x * lax.fori_loop(0, 64, step, table[:, 0] < 9)[:, None, None]


def run_while_loop(rng, x, maybe_output):
    limit = rng.choice([0, 3])
    return lax.while_loop(lambda s: s[0] < limit, lambda s: (s[0] + 1, s[1] / 2 + jnp.tanh(x)), (0, x))[1]


def search_sorted(rng, x, maybe_output):
    return (
        x
        + jnp.searchsorted(np.linspace(-2, 2, 300, dtype=np.float32), jnp.round(x), rng.choice(["left", "right"])) / 99
    )


BLOCKS = [
    *(apply_gelu, apply_relu_variant, apply_softmax, apply_layer, apply_norm, apply_padding, apply_relu_after_pool),
    *(resize_across_reshape, apply_data_movement, apply_algebra, apply_attention, apply_gates, apply_layer_to_concat),
    *(compute_pairwise_distances, update_cache, run_recurrent_cell, scan_stacked_layers, suppress_non_maxima),
    *(run_while_loop, search_sorted, apply_wide_matmul, apply_causal_conv),
]
# These cancel the mean of their input. On integers JAX does that exactly, whatever the mean is.
CANCELING_BLOCKS = [apply_stencil, standardize]
