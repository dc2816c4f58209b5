"""Programs that LiteRT's GPU accelerator miscomputes or aborts on, unless the exporter works around its bugs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from support import sample_integers, sample_normal

MATRIX, GATES = sample_normal(6, 6, seed=1) / 3, sample_normal(12, 18, seed=2) / 3
INT_MATRIX, LARGE_INTS = sample_integers(-9, 9, 3, 5), sample_integers(-(2**31), 2**31, 3, 5)


def convolve(x):
    kernel = sample_normal(2, 2, x.shape[-1], 4, seed=3)
    return lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def convolve_groups(x, kernel):
    layout, group_count = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // kernel.shape[2]
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, layout, group_count)


def update_at(x, update, start):
    return lax.dynamic_update_slice(x, update, [start] * x.ndim, allow_negative_indices=False)


def update_every_rank(start):
    def update(shape):
        x, values = sample_normal(*shape) * start, sample_normal(*[2] * len(shape), seed=1)
        return update_at(x, values * start, start), update_at(x, values, start), update_at(x, values * start, -start)

    return [update((5, 4, 6, 7)[:rank]) for rank in range(1, 5)]


def return_both(first, second):
    return lambda x: (y := first(x), second(y))


def pad_image(x):
    return jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])


# Each entry is (function, *arguments).
OP_REGRESSIONS = {
    "softmax of a vector": (jax.nn.softmax, sample_normal(45)),
    "dynamic update slice": (update_every_rank, np.int32(2)),
    "select with a repeated operand": (lambda x: ((x > 0) & (x < 1), (x < -1) | (x.T > 1)), sample_normal(40, 40)),
    "large integer scalar": (lambda x: (x + 123456789, 16777217 * x, 16777217 - x, x < 16777217), LARGE_INTS),
    "integer constant first": (lambda x: (INT_MATRIX[::-1] - x, INT_MATRIX[::-1] < x), INT_MATRIX),
    "integer constant of a lower rank": (lambda x: x + np.arange(3), sample_integers(0, 9, 3, 3)),
    "integer pad": (lambda x: (jnp.pad(x, 1), jnp.pad(x[None], 1)), sample_integers(1, 9, 2, 3, 4)),
    "pad at rank 3": (lambda x: jnp.pad(x, [(1, 2), (0, 1), (1, 0)]), sample_normal(2, 3, 4)),
    "pad with infinity": (lambda x: jnp.pad(x, 1, constant_values=-np.inf), sample_normal(1, 2, 3, 4)),
    "cumsum": (lambda x: (x.cumsum(0), x[0].cumsum(), lax.cumsum(x, 1, reverse=True)), sample_normal(5, 6)),
    "reverse": (lambda x: (x[:, ::-1], x[::-1]), sample_normal(3, 7)),
    "argmax of negative values": (
        lambda x, y: (x.argmax(1), y.argmax(1)),
        -np.abs(sample_normal(6, 5)),
        INT_MATRIX - 9,
    ),
    "bitcast": (lambda x: lax.bitcast_convert_type(x, np.int32) < 0, sample_normal(3, 4)),
    "power": (lambda x, y: (2**x, x ** jnp.round(y)), sample_normal(3, 4), sample_normal(3, 4, seed=1) * 3),
    "remainder": (lambda x: jnp.fmod(x, 0.1), sample_normal(3, 4) * 1e5),
    "sine": (lambda x: (jnp.sin(x), jnp.cos(x)), sample_normal(20, 20) * 5),
    "log outside its domain": (jnp.log, np.float32([-2, 0, 2])),
    "quotient in a sum": (lambda x, y: (x / y).sum(1), sample_normal(4, 5), sample_normal(4, 5, seed=1)),
    "quotient in a matmul": (lambda x: jnp.tanh(x) / x @ MATRIX, sample_normal(4, 6)),
    "root in a convolution": (lambda x: convolve(jnp.sqrt(x - 1)), sample_normal(1, 4, 4, 1) + 9),
    "logsumexp of very negative values": (lambda x: jax.nn.logsumexp(x, 1), sample_normal(4, 5) - 1000),
    "minimum of a sum": (lambda x, y: (x + y).min(1), sample_integers(1, 9, 3, 5), sample_integers(1, 9, 3, 5, seed=1)),
    "sum and its mean": (lambda x, y: (z := x + y, z.mean(1)), sample_normal(2, 3, 4), sample_normal(2, 3, 4, seed=1)),
    "computed grouped kernel": (convolve_groups, sample_normal(2, 4, 4, 8), sample_normal(2, 2, 4, 8)),
    "computed depthwise kernel": (convolve_groups, sample_normal(2, 4, 4, 4), sample_normal(2, 2, 1, 8)),
    "pointwise depth multiplier": (lambda x: convolve_groups(x, sample_normal(1, 1, 1, 8)), sample_normal(2, 4, 4, 4)),
    "layer, then a scale": (return_both(lambda x: x @ MATRIX, lambda y: y * 3), sample_normal(2, 6)),
    "layer, then a shift": (return_both(convolve, lambda y: y + sample_normal(4)), sample_normal(1, 4, 4, 4)),
    "layer, then a doubling": (return_both(convolve, lambda y: y + y), sample_normal(1, 4, 4, 4)),
    "layer, then a CPU op and a scale": (lambda x: ((y := x @ MATRIX).argmax(1), y * 3), sample_normal(9, 6)),
    "scale, then a layer": (return_both(lambda x: x * sample_normal(6), lambda y: y @ MATRIX), sample_normal(2, 6)),
    "shift, then a layer": (return_both(lambda x: x + 3, convolve), sample_normal(1, 4, 4, 4)),
    "pad, then a layer": (return_both(pad_image, convolve), sample_normal(1, 4, 4, 4)),
}


def run_gru(inputs):
    def step(state, x):
        reset, update, candidate = jnp.split(jnp.concatenate([state, x], -1) @ GATES, 3, -1)
        update = jax.nn.sigmoid(update)
        state = update * state + (1 - update) * jnp.tanh(candidate * jax.nn.sigmoid(reset))
        return state, state

    return lax.scan(step, jnp.zeros(inputs.shape[1:]), inputs)


def run_kalman_filter(observations):
    transition, projection = np.eye(6, dtype=np.float32) * 0.9 + MATRIX / 10, sample_normal(2, 6, seed=4)

    def step(carry, observation):
        mean, covariance = transition @ carry[0], transition @ carry[1] @ transition.T + 0.1 * jnp.eye(6)
        gain = jnp.linalg.solve(projection @ covariance @ projection.T + jnp.eye(2), projection @ covariance).T
        mean = mean + gain @ (observation - projection @ mean)
        return (mean, covariance - gain @ projection @ covariance), mean

    return lax.scan(step, (jnp.zeros(6), jnp.eye(6)), observations)


def run_nested_loops(x, count):
    def run_inner_loop(index, state):
        return lax.fori_loop(0, index, lambda step, y: jnp.tanh(y @ MATRIX + step), state).at[index].add(1)

    return lax.fori_loop(0, count, run_inner_loop, x)


def run_branches(x, indices):
    branches = [lambda y: y @ MATRIX, lambda y: y * 0.5 + 1, lambda y: jnp.ones_like(y), lambda y: y]
    return lax.fori_loop(0, indices[0], lambda step, y: lax.switch(indices[step], branches, y), x)


def count_collatz_steps(start):
    def step(carry):
        return jnp.where(carry[0] % 2 == 0, carry[0] // 2, 3 * carry[0] + 1), carry[1] + 1

    return lax.while_loop(lambda carry: carry[0] != 1, step, (start, 0))[1]


def swap_carries(x, count):
    return lax.fori_loop(0, count, lambda _, pair: (pair[1], pair[0] @ MATRIX + pair[1]), (x, -x))


CONTROL_FLOW = {
    "gru": (run_gru, sample_normal(90, 2, 6)),
    "kalman filter": (run_kalman_filter, sample_normal(40, 2)),
    "nested loops": (run_nested_loops, sample_normal(5, 6), np.int32(4)),
    "branches in a loop": (run_branches, sample_normal(3, 6), np.int32([6, 2, 0, 1, 3, 0])),
    "cond": (
        lambda x: [lax.cond(y.sum() > 0, jnp.tanh, lambda z: z @ MATRIX, y) for y in (x, -x)],
        sample_normal(3, 6),
    ),
    "batched while": (jax.vmap(count_collatz_steps), np.int32([1, 6, 7, 12])),
    "swapped carries": (swap_carries, sample_normal(2, 6), np.int32(5)),
}

# Functions of x[b, n, 6].
SYMBOLIC_SIZES = {
    "attention": lambda x: jax.nn.softmax(x @ MATRIX @ x.mT) @ x,
    "scan": lambda x: run_gru(x.swapaxes(0, 1)),
    "size arithmetic": lambda x: jnp.concatenate([x, x[:, ::2]], 1) * (x.shape[0] + x.shape[1] // 2),
    "pad and reverse": lambda x: jnp.pad(x, 1)[..., ::-1],
    "positions": lambda x: x + jnp.sin(jnp.arange(x.shape[1])[:, None] / 2 ** jnp.arange(6.0)),
    "log softmax": lambda x: (jax.nn.log_softmax(x), x.argmax(-1)),
}
