"""The values of each type at which conversions and arithmetic are most likely to be incorrect."""

import jax.numpy as jnp
import numpy as np


def get_integer_edge_values(dtype):
    bits = jnp.iinfo(dtype).bits
    sign_bit = 1 << (bits - 1)
    boundaries = [
        0,
        1,
        2,
        3,
        7,
        -1,
        -2,
        -7,
        bits - 1,
        bits,
        bits + 1,
        sign_bit,
        sign_bit + 1,
        sign_bit - 1,
        sign_bit // 2,
        1 << bits // 2,
    ]
    # Halfway between two floats, and just beyond it.
    ties = [2**24 + 1, 2**31 + 128, 2**31 + 129, 2**24 + 2**16 + 1, 2**63 + 2**39 + 1, 2**53 + 1, 257, 2049]
    samples = np.random.default_rng(0).integers(0, 2**63, 6).tolist()
    return np.unique(np.array([n % 2**64 for n in boundaries + ties + samples], np.uint64).astype(dtype))


def get_float_edge_values(dtype):
    limits = [2.0**bits + offset for bits in (7, 8, 15, 16, 31, 32, 63, 64) for offset in (-256, -1, -0.5, 0)]
    ties = [1 + 2.0**-bits + offset for bits in (3, 4, 8, 11) for offset in (0, 2.0**-23, 2.0**-40)]
    magnitudes = np.array(
        [0, 0.3, 0.5, 1, 1.5, 2.5, 1e-3, 6e-8, 3e-5, 448, 465, 65519, 65520, 3.4e38, np.inf, *limits, *ties]
    )
    with np.errstate(over="ignore"):
        return np.concatenate([magnitudes, -magnitudes, [np.nan]]).astype(dtype)


def get_all_pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]
