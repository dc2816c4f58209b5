"""Operations on PRNG keys, as the generator's own functions of the key data.

They are inlined on import, while the equation's value of `jax_threefry_partitionable` is in effect.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from noxla_rules.context import get_primitive, get_target
from noxla_rules.internals import random as generators
from noxla_rules.primitives.random.uniform import scale_to_unit_interval
from noxla_rules.registry import decomposition, inline
from noxla_rules.value import Array, Replacement, Shape, Value, get_splat_value, is_in_range, is_integer


@inline("random_unwrap")
def cancel_wrap_unwrap(keys: Value) -> Replacement:
    """random_unwrap(random_wrap(x)) -> x."""
    return keys.inputs[0] if keys.op == "random_wrap" else None


@inline("random_seed")
def inline_random_seed(seeds: Value, *, impl: object) -> Array:
    return generators.create_keys(seeds, impl)


@inline("random_split")
def inline_random_split(keys: Value, *, shape: Shape, out_sharding: object = None) -> Array:
    return generators.split_keys(keys, shape)


@inline("random_fold_in")
def inline_random_fold_in(keys: Value, messages: Value) -> Array:
    return generators.fold_in(keys, messages)


@inline("random_bits")
def inline_random_bits(keys: Value, *, out_sharding: object = None, **layout: object) -> Replacement:
    return generators.generate_bits(keys, **layout)


@inline("raw_bits")
def inline_raw_bits(keys: Value, *, shape: Shape) -> Replacement:
    return generators.generate_raw_bits(keys, shape)


@inline("random_gamma")
def inline_random_gamma(keys: Value, concentration: Value, *, log_space: bool, out_sharding: object = None) -> Array:
    return generators.sample_gamma(keys, concentration, log_space)


@decomposition("random_gamma_grad")
def decompose_random_gamma_grad(concentration: Value, sample: Value) -> Array:
    return generators.compute_gamma_gradient(*jnp.broadcast_arrays(concentration, sample))


@inline("random_poisson")
def inline_random_poisson(keys: Value, rate: Value, *, dtype: np.dtype, out_sharding: object) -> Array:
    return generators.sample_poisson(keys, rate, dtype)


@inline("iota_2x32_shape")
def inline_iota_2x32_shape(*, shape: Shape, out_sharding: object = None) -> list[Array]:
    """Return the upper and lower words of an iota. The upper word is 0, since no target supports 2 ** 32 elements."""
    return [lax.full(shape, 0, np.uint32), lax.reshape(lax.iota(np.uint32, math.prod(shape)), shape)]


@decomposition(*generators.HASHES)
def decompose_hash(*words: Value) -> Replacement:
    return generators.HASHES[get_primitive().name](*jnp.broadcast_arrays(*words))


@inline("bitcast_convert_type", when=is_integer)
def replace_mantissa_bitcast(x: Value, *, new_dtype: np.dtype) -> Replacement:
    """bitcast(fraction | bits of 1.0) -> 1 + fraction * 2 ** -mantissa_bits. `jax.random.uniform` emits this."""
    if x.op != "or" or not jnp.issubdtype(new_dtype, jnp.floating) or x.dtype.itemsize != np.dtype(new_dtype).itemsize:
        return None
    (fraction, exponent), mantissa_bits = x.inputs, jnp.finfo(new_dtype).nmant
    has_unit_exponent = get_splat_value(exponent) == np.ones((), new_dtype).view(x.dtype)
    if not (has_unit_exponent and is_in_range(fraction, 0, (1 << mantissa_bits) - 1)):
        return None
    compute_dtype = np.dtype(np.float64 if new_dtype == np.float64 else np.float32)
    if new_dtype == np.float32 and get_target().quirks.may_compute_in_float16 and not fraction.is_constant:
        scaled = scale_to_unit_interval(fraction)
    else:
        scaled = lax.mul(
            lax.convert_element_type(fraction, compute_dtype), np.array(2.0**-mantissa_bits, compute_dtype)
        )
    result = lax.convert_element_type(lax.add(scaled, np.ones((), compute_dtype)), new_dtype)
    return result if result.shape == x.shape else lax.broadcast_in_dim(result, x.shape, range(result.ndim))
