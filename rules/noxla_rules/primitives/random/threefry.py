"""The Threefry-2x32 hash with 20 rounds, which JAX's default keys use.

See Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from jax import lax
from jax.core import ShapedArray

from noxla_rules.context import get_result_type, get_target
from noxla_rules.ops import core
from noxla_rules.registry import inline, lowering
from noxla_rules.utils import bit_planes
from noxla_rules.value import Array, Replacement, Value, is_static, scalar_like

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
# A hash of constants with more words than this is computed at run time, to limit the file size.
_MAX_FOLDED_WORD_COUNT = 1 << 14
# For up to this many words, constants have the operands' shape: LiteRT's kernels are slower when they broadcast.
_MAX_SPLAT_WORD_COUNT = 256
_SIGN_BIT = 1 << 31
_NUMPY_OPS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "multiply": np.multiply,
    "xor": np.bitwise_xor,
    "shift": np.right_shift,
}
_LAX_OPS = {"add": lax.add, "multiply": lax.mul, "xor": lax.bitwise_xor, "shift": lax.shift_right_arithmetic}

# threefry(key0, key1, x0, x1) returns both words of the hash and their xor, which a 32-bit sample uses.
threefry_p = core.CoreOp("threefry")
threefry_p.multiple_results = True
threefry_p.def_abstract_eval(lambda *xs: [ShapedArray(lax.broadcast_shapes(*(x.shape for x in xs)), xs[0].dtype)] * 3)


def _iterate_key_schedule(keys: Sequence[Array]) -> Iterator[tuple[Sequence[int], Array, Array, int]]:
    """Yield, for each group of four rounds: its rotations, the two keys to inject, and the injection number."""
    for injection in range(1, 6):
        yield _ROTATIONS[(injection - 1) % 2], keys[injection % 3], keys[(injection + 1) % 3], injection


def _hash_int32(key0: Array, key1: Array, x0: Array, x1: Array, ops: Mapping[str, Callable[..., Array]]) -> list[Array]:
    """Compute the hash on int32, which has only an arithmetic right shift. `ops` holds NumPy or lax functions.

    `x1` is stored with its sign bit flipped. Its arithmetic shift then equals the logical shift minus a constant, so no
    mask is needed. Each round also flips the sign bit of `x0`, and the constant compensates for that.
    """
    add, multiply, xor, shift = (ops[name] for name in ("add", "multiply", "xor", "shift"))
    shape = lax.broadcast_shapes(key0.shape, key1.shape, x0.shape, x1.shape)
    constant_shape = shape if is_static(shape) and math.prod(shape) <= _MAX_SPLAT_WORD_COUNT else ()

    def make_constant(value: int) -> np.ndarray:
        return np.full(constant_shape, scalar_like(x0, value))

    keys = [key0, key1, xor(xor(key0, key1), scalar_like(key0, _KEY_PARITY))]
    x0, x1 = add(x0, key0), add(add(x1, scalar_like(x1, _SIGN_BIT)), key1)
    for rotations, first_key, second_key, injection in _iterate_key_schedule(keys):
        for round_index, rotation in enumerate(rotations):
            x0 = add(x0, x1)
            correction = make_constant((1 << rotation - 1) + round_index * _SIGN_BIT)
            low = add(shift(x1, make_constant(32 - rotation)), correction)
            x1 = xor(add(multiply(x1, make_constant(1 << rotation)), low), x0)
        increment = scalar_like(second_key, injection + (_SIGN_BIT if injection == 5 else 0))
        x0, x1 = add(x0, first_key), add(x1, add(second_key, increment))
    return [x0, x1, xor(x0, x1)]


@inline("threefry2x32")
def inline_threefry2x32(*words: Value) -> Sequence[Array]:
    return (fold_constant_threefry(*words) or threefry_p.bind(*words))[:2]


def fold_constant_threefry(*words: Value) -> list[Array] | None:
    """Return the results of `threefry_p` if `words` are small constants, or None."""
    shape = lax.broadcast_shapes(*(x.shape for x in words))
    if not (all(x.is_constant for x in words) and is_static(shape) and math.prod(shape) <= _MAX_FOLDED_WORD_COUNT):
        return None
    key0, key1, x0, x1 = (x.get_constant().astype(np.int32) for x in words)
    return [np.asarray(y).astype(words[0].dtype) for y in _hash_int32(key0, key1, x0, x1, _NUMPY_OPS)]


@inline("xor")
def fuse_threefry_xor(x: Value, y: Value) -> Replacement:
    """xor(threefry[0], threefry[1]) -> threefry[2]."""
    return x.node.outputs[2] if x.op == "threefry" and x.node is y.node and {x.index, y.index} == {0, 1} else None


@lowering("threefry")
def lower_threefry(key0: Value, key1: Value, x0: Value, x1: Value) -> list[Array]:
    if get_target().is_preferred("BitwiseXor", np.int32):
        return _hash_int32(key0, key1, x0, x1, _LAX_OPS)
    shape = get_result_type().shape

    def to_column(x: Array) -> Array:
        if math.prod(x.shape) != 1:
            x = lax.broadcast_in_dim(x, shape, range(x.ndim))
        return lax.reshape(x, (math.prod(x.shape), 1))

    return [lax.reshape(y, shape) for y in _hash_bit_planes(*map(to_column, (key0, key1, x0, x1)))]


def _hash_bit_planes(key0: Array, key1: Array, x0: Array, x1: Array) -> list[Array]:
    """Compute the hash without a xor op: the first word is a running sum of limbs, and the second is bit planes.

    A rotation copies no data. It changes `order`, the bit position of each plane.
    """
    order = identity_order = np.arange(32)
    keys = [bit_planes.create_accumulator(bit_planes.split_into_limbs(key)) for key in (key0, key1)]
    key_planes = bit_planes.xor_planes(*(bit_planes.unpack_accumulator(key, identity_order) for key in keys))
    parity_planes = (_KEY_PARITY >> identity_order & 1)[None].astype(np.float32)
    keys.append(bit_planes.pack_accumulator(bit_planes.xor_planes(key_planes, parity_planes), identity_order))
    first, second = (
        lax.add(bit_planes.create_accumulator(bit_planes.split_into_limbs(x)), key) for x, key in zip((x0, x1), keys)
    )
    for rotations, first_key, second_key, injection in _iterate_key_schedule(keys):
        second_planes = bit_planes.unpack_accumulator(second, order)
        for rotation in rotations:
            first = lax.add(first, second)
            order = (order + rotation) % 32
            second_planes = bit_planes.xor_planes(second_planes, bit_planes.unpack_accumulator(first, order))
            second = bit_planes.pack_accumulator(
                second_planes, order, addend=injection if rotation == rotations[-1] else 0
            )
        first, second = lax.add(first, first_key), lax.add(second, second_key)
    xor_planes = bit_planes.xor_planes(
        bit_planes.unpack_accumulator(first, identity_order), bit_planes.unpack_accumulator(second, identity_order)
    )
    return [
        bit_planes.convert_accumulator_to_int32(first),
        bit_planes.convert_accumulator_to_int32(second),
        bit_planes.convert_from_planes(xor_planes, np.dtype(np.int32)),
    ]
