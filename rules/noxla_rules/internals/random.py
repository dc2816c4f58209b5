"""JAX's random number generators, as functions of their key data."""

from typing import Any

import jax
from jax._src.lax import special
from jax._src.random import core, philox2x32, philox4x32, prng, threefry4x32

_core: Any = core
_prng: Any = prng
_special: Any = special

# Hashes in integer arithmetic, by the name of their primitive.
HASHES: dict[str, Any] = {
    "philox2x32": philox2x32._philox2x32_lowering,
    "philox4x32": philox4x32._philox4x32_lowering,
    "threefry4x32": threefry4x32._threefry4x32_lowering,
}


def get_key_shape(dtype: Any) -> tuple[int, ...]:
    """Return the shape of one key's uint32 data."""
    return tuple(dtype._impl.key_shape)


def _unwrap_keys(keys: Any) -> tuple[Any, Any]:
    return keys.dtype._impl, prng.random_unwrap(keys)


def create_keys(seeds: Any, impl: Any) -> Any:
    with jax.enable_x64(seeds.dtype.itemsize == 8):  # a 32-bit seed needs no upcast
        return prng.random_wrap(prng.random_seed_impl_base(seeds, impl=impl), impl=impl)


def split_keys(keys: Any, shape: Any) -> Any:
    impl, key_data = _unwrap_keys(keys)
    return prng.random_wrap(prng.random_split_impl_base(impl, key_data, keys.ndim, shape=shape), impl=impl)


def fold_in(keys: Any, messages: Any) -> Any:
    impl, key_data = _unwrap_keys(keys)
    return prng.random_wrap(prng.random_fold_in_impl_base(impl, key_data, messages, keys.shape), impl=impl)


def generate_bits(keys: Any, **layout: Any) -> Any:
    return prng.random_bits_impl_base(*_unwrap_keys(keys), keys.ndim, **layout)


def generate_raw_bits(keys: Any, shape: Any) -> Any:
    return _prng.raw_bits_impl_base(*_unwrap_keys(keys), keys.ndim, shape=shape)


def sample_gamma(keys: Any, concentration: Any, log_space: bool) -> Any:
    return _core._gamma_impl_local(keys, concentration, log_space=log_space, use_vmap=True)


def compute_gamma_gradient(concentration: Any, sample: Any) -> Any:
    return _special.random_gamma_grad(concentration, sample)


def sample_poisson(keys: Any, rate: Any, dtype: Any) -> Any:
    return _core._poisson_impl_local(keys, rate, dtype=dtype)
