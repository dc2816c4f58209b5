"""Seeded random programs of short op sequences, over every rank, dtype, broadcast and constant operand position."""

import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

DIMS = (1, 1, 2, 3, 4, 4, 5, 8, 9)
DTYPES = (np.float32, np.float32, np.float32, np.int32, np.int32, np.bool_)


def create_program(seed, step_count=4):
    """Return (function, example arguments)."""
    arguments = []

    def record_input(array):
        arguments.append(array)
        return jnp.asarray(array)

    def run_program(*inputs):
        remaining = iter(inputs)
        return ProgramBuilder(seed, lambda _: next(remaining)).build_outputs(step_count)

    jax.eval_shape(lambda: ProgramBuilder(seed, record_input).build_outputs(step_count))
    return run_program, arguments


class ProgramBuilder:
    """Each `apply_*` method is one step. It returns None if it does not apply to `x`."""

    def __init__(self, seed, create_input):
        self.random, self.generator = random.Random(seed), np.random.default_rng(seed)
        self.create_input = create_input
        self.values = []

    def build_outputs(self, step_count):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("apply_")]
        steps += [self.apply_binary] * 5 + [self.apply_select, self.apply_reduction, self.apply_reshape]
        shape = self.draw_shape(self.random.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 4]))
        self.values.append(self.create_input(self.draw_array(shape, self.random.choice(DTYPES))))
        while len(self.values) <= step_count:
            x = self.values[-1] if self.random.random() < 0.75 else self.random.choice(self.values)
            if (y := self.random.choice(steps)(x)) is not None and 0 < y.size < 20_000:
                self.values.append(y)
        return [y for y in self.values[1:-1] if self.random.random() < 0.3] + self.values[-1:]

    def draw_shape(self, rank):
        return tuple(self.random.choice(DIMS) for _ in range(rank))

    def draw_array(self, shape, dtype):
        """Floats are multiples of 1/8, so that sums are exact and comparisons do not depend on rounding."""
        if dtype == np.bool_:
            return np.asarray(self.generator.random(shape) < 0.5)
        limit = 2**31 if dtype == np.int32 and self.random.random() < 0.3 else 20
        values = self.generator.integers(-limit, limit, shape)
        return np.asarray(values / 8 if dtype == np.float32 else values, dtype)

    def draw_operand(self, shape, dtype):
        """An earlier value, a constant or a new input."""
        matches = [x for x in self.values if (x.shape, x.dtype) == (tuple(shape), dtype)]
        kind = self.random.choice(["earlier", "constant", "input"])
        if kind == "earlier" and matches:
            return self.random.choice(matches)
        array = self.draw_array(shape, dtype)
        return array if kind == "constant" else self.create_input(array)

    def draw_broadcast_operand(self, x, dtype):
        shape = x.shape
        if self.random.random() < 0.6:
            shape = [self.random.choice([1, dim] if dim > 1 else DIMS[:5]) for dim in shape]
            shape = [*self.draw_shape(self.random.choice([0, 0, 0, min(1, 4 - x.ndim)])), *shape]
            shape = shape[self.random.choice([0, self.random.randint(0, len(shape))]) :]
        return self.draw_operand(shape, dtype)

    def draw_indices(self, shape, limit):
        indices = np.asarray(self.generator.integers(-1, limit + 1, shape), np.int32)
        return self.create_input(indices) if self.random.random() < 0.7 else indices

    def draw_axis(self, x):
        return self.random.randrange(x.ndim)

    def shuffle_operands(self, *operands):
        return self.random.sample(operands, len(operands))

    def apply_unary(self, x):
        functions = {
            "b": [jnp.logical_not],
            "i": [jnp.abs, jnp.negative, jnp.sign, jnp.invert, jnp.square, lambda x: x >> 3, lambda x: x << 5],
            "f": [
                *(jnp.abs, jnp.negative, jnp.sign, jnp.square, jnp.floor, jnp.ceil, jnp.round, jnp.signbit, jnp.isnan),
                *(jax.nn.relu, jax.nn.relu6, jax.nn.leaky_relu, lambda x: x**3, lambda x: jnp.clip(x, -1, 1)),
            ],
        }
        return self.random.choice(functions[x.dtype.kind])(x)

    def apply_cast(self, x):
        return x.astype(self.random.choice(DTYPES)) if x.dtype != np.int32 else (x % 64).astype(np.float32)

    def apply_binary(self, x):
        arithmetic = [jnp.add, jnp.subtract, jnp.multiply] * 3 + [jnp.maximum, jnp.minimum]
        functions = {
            "b": [jnp.logical_and, jnp.logical_or, jnp.logical_xor],
            "i": [*arithmetic, jnp.floor_divide, jnp.remainder, jnp.bitwise_xor, jnp.bitwise_and, jnp.right_shift],
            "f": [*arithmetic, lambda x, y: (x - y) ** 2, lambda x, y: x / 2 ** jnp.clip(jnp.floor(y), 0, 0)],
        }[x.dtype.kind]
        function = self.random.choice([*functions, jnp.less, jnp.greater_equal, jnp.equal, jnp.not_equal])
        return function(*self.shuffle_operands(x, self.draw_broadcast_operand(x, x.dtype)))

    def apply_select(self, x):
        cases = self.shuffle_operands(x, self.draw_operand(self.random.choice([(), x.shape]), x.dtype))
        return jnp.where(self.draw_broadcast_operand(x, np.bool_), *cases)

    def apply_reduction(self, x):
        if not x.ndim:
            return None
        axes = tuple(self.random.sample(range(x.ndim), self.random.randint(1, x.ndim)))
        functions = {
            "b": [jnp.any, jnp.all],
            "i": [jnp.sum, jnp.max, jnp.min, jnp.prod],
            "f": [jnp.sum, jnp.max, jnp.min],
        }
        return self.random.choice(functions[x.dtype.kind])(x, axes, keepdims=self.random.random() < 0.5)

    def apply_along_axis(self, x):
        functions = [jnp.argmax, jnp.argmin, jnp.cumsum, jnp.flip, jnp.sort]
        if x.dtype != np.bool_:
            functions += [lambda x, axis: lax.cumsum(x, axis, reverse=True), lax.cummax]
        return self.random.choice(functions)(x, self.draw_axis(x)) if x.ndim else None

    def apply_top_k(self, x):
        if not x.ndim or x.dtype == np.bool_:
            return None
        return lax.top_k(x + 0, self.random.randint(1, x.shape[-1]))[self.random.randrange(2)]

    def apply_reshape(self, x):
        shape = [1] * self.random.randint(x.size > 1, 4)
        for dim in x.shape if shape else ():
            shape[self.random.randrange(len(shape))] *= dim
        return x.reshape(shape)

    def apply_transpose(self, x):
        return x.transpose(self.shuffle_operands(*range(x.ndim))) if x.ndim > 1 else None

    def apply_broadcast(self, x):
        shape = [self.random.choice(DIMS) if dim == 1 else dim for dim in x.shape]
        return jnp.broadcast_to(x, (*self.draw_shape(x.ndim < 4), *shape))

    def apply_slice(self, x):
        starts = [self.random.choice([0, self.random.randrange(dim)]) for dim in x.shape]
        limits = [self.random.choice([dim, self.random.randint(start + 1, dim)]) for start, dim in zip(starts, x.shape)]
        return lax.slice(x, starts, limits, [self.random.choice([1, 1, 1, 2, 3]) for _ in starts]) if x.ndim else None

    def apply_pad(self, x):
        widths = [self.random.choice([(0, 0), (0, 0), (0, 1), (0, 4), (1, 0), (2, 1)]) for _ in x.shape]
        value = self.random.choice([np.zeros((), x.dtype), self.draw_operand((), x.dtype)])
        return lax.pad(x, value, [(low, high, 0) for low, high in widths]) if x.ndim else None

    def apply_concatenate(self, x):
        if not x.ndim:
            return None
        axis = self.draw_axis(x)
        dims = [self.random.choice([x.shape[axis], *self.draw_shape(1)]) for _ in range(self.random.randint(1, 3))]
        others = [self.draw_operand((*x.shape[:axis], dim, *x.shape[axis + 1 :]), x.dtype) for dim in dims]
        return jnp.concatenate(self.shuffle_operands(x, *others), axis)

    def apply_take(self, x):
        if not x.ndim:
            return None
        axis = self.draw_axis(x)
        if self.random.random() < 0.3:
            shape = (*x.shape[:axis], *self.draw_shape(1), *x.shape[axis + 1 :])
            return jnp.take_along_axis(x, self.draw_indices(shape, x.shape[axis]), axis, mode="clip")
        shape = self.draw_shape(self.random.choice([0, 1, 1, 1 + (x.ndim < 4)]))
        return jnp.take(x, self.draw_indices(shape, x.shape[axis]), axis, mode="clip")

    def apply_table_lookup(self, x):
        if x.dtype != np.int32 or x.ndim > 2:
            return None
        table = self.draw_array(self.draw_shape(self.random.randint(1, 3)), self.random.choice(DTYPES))
        return jnp.take(table, x % 3, self.draw_axis(table), mode="clip")

    def apply_dynamic_slice(self, x):
        starts = [self.draw_indices((), dim) for dim in x.shape]
        sizes = [self.random.randint(1, dim) for dim in x.shape]
        if not x.ndim or self.random.random() < 0.3:
            return lax.dynamic_slice(x, starts, sizes) if x.ndim else None
        operand = self.random.choice([x, self.draw_operand(x.shape, x.dtype)])
        update = self.draw_operand(sizes, x.dtype) if operand is x else lax.slice(x, [0] * x.ndim, sizes)
        return lax.dynamic_update_slice(operand, update, starts, allow_negative_indices=False)

    def apply_scatter(self, x):
        if not x.ndim or x.dtype == np.bool_:
            return None
        return x.at[self.draw_indices((3,), len(x))].add(self.draw_operand((3, *x.shape[1:]), x.dtype))

    def apply_matmul(self, x):
        if x.dtype != np.float32 or not x.ndim:
            return None
        batch = self.random.choice([(), (), x.shape[:-2], x.shape[1:-2]])
        if self.random.random() < 0.2:
            return x @ jnp.swapaxes(x, -1, -2) if x.ndim > 1 else x @ x
        if x.ndim > 1 and self.random.random() < 0.3:
            return self.draw_operand((*batch, *self.draw_shape(1), x.shape[-2]), x.dtype) @ x
        return x @ self.draw_operand((*batch, x.shape[-1], *self.draw_shape(1)), x.dtype)

    def apply_convolution(self, x):
        if x.dtype != np.float32 or x.ndim != 4:
            return None
        channels = x.shape[3]
        groups = self.random.choice([count for count in (1, 1, 2, channels) if channels % count == 0])
        window, strides, dilation = ([self.random.randint(1, limit) for _ in range(2)] for limit in (3, 2, 2))
        kernel = self.draw_operand((*window, channels // groups, groups * self.random.choice([1, 1, 2, 4])), x.dtype)
        padding = self.random.choice(["SAME", "VALID", [(1, 2), (1, 0)]])
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, strides, padding, None, dilation, layout, groups)

    def apply_pool(self, x):
        if x.dtype != np.float32 or x.ndim != 4:
            return None
        window, strides = ((1, self.random.choice([1, 2, 4]), self.random.choice([1, 2, 4]), 1) for _ in range(2))
        initial, reducer = self.random.choice([(-jnp.inf, lax.max), (0.0, lax.add)])
        x = jnp.pad(x, [(0, 0), *[(self.random.randrange(2),) * 2] * 2, (0, 0)])
        return lax.reduce_window(x, initial, reducer, window, strides, self.random.choice(["SAME", "VALID"]))
