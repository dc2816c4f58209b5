"""`lax.rng_bit_generator`, which "rbg" keys use. Its bits depend on the backend, and these rules match the CPU's.

The state is a 64-bit key and a 64-bit counter, stored as four uint32 words in little-endian order.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import threefry2x32_p

from noxla_rules.internals.random import HASHES
from noxla_rules.ops import core
from noxla_rules.registry import decomposition
from noxla_rules.value import Array, Operand, Shape, Value


@decomposition("rng_bit_generator")
def decompose_rng_bit_generator(
    state: Value, *, shape: Shape, dtype: np.dtype, algorithm: lax.RandomAlgorithm, out_sharding: object
) -> list[Array]:
    words = list(lax.reshape(lax.bitcast_convert_type(state, np.uint32), (4,)))
    key, counter = words[:2], words[2:]
    is_64_bit = dtype == np.uint64
    if algorithm != lax.RandomAlgorithm.RNG_THREE_FRY:
        word_count = math.prod(shape) * (2 if is_64_bit else 1)
        hash_count = (word_count + 3) // 4
        # The key is also the upper half of Philox's 128-bit counter.
        hashed = HASHES["philox4x32"](*key, *_add_with_carry([*counter, *key], lax.iota(np.uint32, hash_count)))
        bits = lax.slice(lax.reshape(jnp.stack(hashed, 1), (4 * hash_count,)), (0,), (word_count,))
        counter_increment = core.dim_as_value(hash_count)
    elif is_64_bit:
        counter_increment = core.dim_as_value(math.prod(shape))
        counters = _add_with_carry(counter, lax.iota(np.uint32, math.prod(shape)))
        bits = jnp.stack(threefry2x32_p.bind(*key, *counters), -1)
    else:
        bits, counter_increment = _generate_threefry_32(key, counter, shape or (1,))
    bits = lax.bitcast_convert_type(lax.reshape(bits, (*shape, 2)), dtype) if is_64_bit else lax.reshape(bits, shape)
    new_state = jnp.stack([*key, *_add_with_carry(counter, lax.convert_element_type(counter_increment, np.uint32))])
    if state.dtype == np.uint64:
        new_state = lax.bitcast_convert_type(lax.reshape(new_state, (2, 2)), np.uint64)
    return [new_state, lax.convert_element_type(bits, dtype)]


def _add_with_carry(words: Sequence[Array], addend: Array) -> list[Array]:
    """Add the uint32 `addend` to the little-endian multiword integer `words`."""
    sums = []
    for word in words:
        sums.append(lax.add(word, addend))
        addend = lax.convert_element_type(lax.lt(sums[-1], addend), np.uint32)
    return sums


def _generate_threefry_32(key: Sequence[Array], counter: Sequence[Array], shape: Shape) -> tuple[Array, Operand]:
    """Return uint32 bits of `shape`, and the number of hashes used.

    The two words of a hash are adjacent along the first axis of even size, or else along the longest axis. With
    symbolic dimensions, that axis is known only at run time, so each element computes its own hash index.
    """
    dims = jnp.stack([lax.convert_element_type(core.dim_as_value(dim), np.int32) for dim in shape])
    is_even = dims & 1 == 0
    paired_axis = jnp.where(is_even.any(), is_even.argmax(), dims.argmax())
    hash_index, word_index, hash_count = np.int32(0), np.int32(0), np.int32(1)
    for axis in range(len(shape)):
        index, is_paired = lax.broadcasted_iota(np.int32, shape, axis), (paired_axis == axis).astype(np.int32)
        dim = (dims[axis] + is_paired) >> is_paired
        hash_index = hash_index * dim + (index >> is_paired)
        word_index = word_index + (index & is_paired)
        hash_count = hash_count * dim
    counters = _add_with_carry(counter, lax.convert_element_type(hash_index, np.uint32))
    first, second = threefry2x32_p.bind(*key, *counters)
    return jnp.where(word_index == 0, first, second), hash_count
