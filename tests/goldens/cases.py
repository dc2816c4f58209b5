"""The functions whose exports are stored. A case is never changed once it has a golden: add another."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

NHWC = ("NHWC", "HWIO", "NHWC")


@dataclass(frozen=True)
class Case:
    function: Any
    args: tuple
    shapes: Any = None
    quantize: str | None = None
    x64: bool = False


def generate_values(*shape):
    """Compute the values from a formula, so that they do not depend on a library's random generator."""
    return np.sin(np.arange(np.prod(shape)) ** 2 * 0.37 + 1).reshape(shape).astype(np.float32)


def layers(x):
    x = jax.nn.relu(lax.conv_general_dilated(x, generate_values(3, 3, 2, 4), (1, 1), "SAME", dimension_numbers=NHWC))
    x = lax.conv_general_dilated(
        x, generate_values(3, 3, 1, 4), (1, 1), "SAME", dimension_numbers=NHWC, feature_group_count=4
    )
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 3, 1), (1, 2, 1, 1), "VALID")
    x = jax.image.resize(x, (1, 4, 8, 4), "linear") / 8
    activations = [jax.nn.gelu, jax.nn.hard_swish, jax.nn.elu, jax.nn.leaky_relu, jax.nn.sigmoid, jax.nn.relu, jnp.tanh]
    return [f(x[0, 0]) for f in activations], jax.nn.softmax(x[0, 1] @ x[0, 2].T) @ generate_values(8, 3), x.mean(2)


def arithmetic(x, n):
    unary = [jnp.sin, jnp.cos, jnp.tan, jnp.exp, jnp.expm1, jnp.ceil, jnp.rint, lax.erf, lax.erfc, lax.lgamma]
    floats = [*(f(x) for f in unary), jnp.log(x + 2), jnp.log1p(x), lax.rsqrt(x * x + 1), jnp.sqrt(x + 1), -x]
    pairs = [(x + 2) ** x[::-1], jnp.arctan2(x, x[::-1]), jnp.square(x - x[::-1]), jnp.maximum(x, x[::-1])]
    bounded = [jnp.sin(jnp.tanh(x)), jnp.cos(jnp.tanh(x)), lax.rsqrt(jnp.tanh(x) + 2), jnp.floor(x)]
    integers = [n << n % 4, n // 3, n % 5, n & 6, n | 9, n ^ 5, n << 2, n >> 1, lax.bitcast_convert_type(x, np.int32)]
    logic = [(x > 0) & (n <= 2), (x < 0) | (n != 1), ~(n == 3), jnp.any(x > 0), jnp.all(x > 0)]
    return floats, pairs, bounded, integers, logic, x.prod(), x.max(), x.min(), x.argmax(), jnp.cumsum(x)


def data_movement(x, n):
    return x[::2, ::-1], jnp.pad(x, 1), jnp.pad(x, 1, constant_values=2), jnp.broadcast_to(n, (2, 3, 3)), x.T


def scatters(x, rows, updates):
    written = [getattr(x.at[rows], method)(updates) for method in ("set", "add", "mul", "min", "max")]
    return written, x[rows, rows % 2], lax.dynamic_update_slice(x, updates[:2], (rows[0], 0))


def linear_algebra(a):
    square = a @ a.T + jnp.eye(3)
    return jnp.linalg.cholesky(square), jnp.linalg.solve(a + 2 * jnp.eye(3), square), jnp.linalg.eigvalsh(square)


def loops(x, n):
    swapped = lax.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[2], s[1] + s[2]), (0, x[0], x[1]))
    scanned = lax.scan(lambda c, row: (c / 2 + row, c), x[0], x)[1]
    return swapped, scanned, lax.cond(n > 2, lambda: x[0] * 2, lambda: x[1])


def symbolic(x):
    return x.reshape(-1, 2) / x.shape[0], jnp.arange(x.shape[0]), jnp.ones_like(x), jnp.tile(x[:1], (x.shape[0], 1))


def embedding(ids):
    return jnp.tanh(jnp.asarray(generate_values(40, 32))[ids] @ generate_values(32, 36) / 6)


def float16_safe(x, n):
    return jax.nn.sigmoid(x), jnp.sign(x), x.astype(jnp.bfloat16).astype(np.float32), n @ n.T


CASES = {
    "layers": Case(layers, (generate_values(1, 4, 6, 2),)),
    "arithmetic": Case(arithmetic, (generate_values(6) * 0.9, np.int32([1, -7, 3, 100, 0, 2]))),
    "moves": Case(data_movement, (generate_values(4, 3), np.int32([1, 2, 3]))),
    "fft": Case(lambda x: (jnp.fft.rfft(x), jnp.fft.ifft(x[:7])), (generate_values(24),)),
    "threefry": Case(lambda key: jax.random.bits(key, (5,)), (np.uint32([2**31 + 7, 11]),)),
    "linear_algebra": Case(linear_algebra, (generate_values(3, 3),)),
    "sort": Case(lambda x: (jnp.sort(x), jnp.argsort(x), lax.top_k(x, 3)), (generate_values(2, 9),)),
    "scatter": Case(scatters, (generate_values(5, 2), np.int32([3, 0, 9, 1]), generate_values(4, 2) + 2)),
    "loops": Case(loops, (generate_values(9, 2), np.int32(5)), ["n + 1, 2", None]),
    "symbolic": Case(symbolic, (generate_values(4, 3),), ["2*b, 3"]),
    "doubles": Case(lambda x, n: (jnp.sin(x), jnp.cos(x), n * 3), (np.arange(3) / 7, np.int64([2**40 + 1])), x64=True),
    "float16_safe": Case(float16_safe, (generate_values(6) * 4, (generate_values(30, 20) * 100).astype(np.int32))),
    "barriers": Case(lambda x: (jnp.where(x > 0, x, -jnp.inf), (x + 1e8) - 1e8, x * 0), (generate_values(5),)),
    "float16": Case(embedding, (np.int32([3, 39, 0]),), quantize="float16"),
    "int8": Case(embedding, (np.int32([3, 39, 0]),), quantize="int8"),
}
