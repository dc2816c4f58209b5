"""Conversions and bitcasts between all types."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from noxla import UnsupportedError
from support import assert_matches_jax, get_op_types, sample_normal
from support.edge_values import get_float_edge_values, get_integer_edge_values

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]
FLOATS = ["float16", "bfloat16", "float32"]
SMALL_FLOATS = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e3m4"]
DTYPES_64_BIT = ["int64", "uint64", "float64"]


def get_edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    return get_integer_edge_values(dtype) if "int" in dtype else get_float_edge_values(jnp.dtype(dtype))


def check_casts(sources, destinations, **options):
    def apply_casts(arrays):
        return {
            f"{source} {destination}": x.astype(destination)
            for source, x in arrays.items()
            for destination in destinations
        }

    assert_matches_jax(apply_casts, {source: get_edge_values(source) for source in sources}, rtol=0, atol=0, **options)


@pytest.mark.parametrize("sources", [["bool", *INTEGERS], FLOATS], ids=["integers", "floats"])
def test_casts_wrap_saturate_and_round_like_jax(sources):
    check_casts(sources, ["bool", *INTEGERS, *FLOATS, "complex64"])


def test_casts_agree_without_xnnpack():
    """LiteRT's own arithmetic has no infinity, so the floats that a cast rounds are those that stay finite."""
    check_casts(["uint32", "float32"], INTEGERS, targets="tflite", xnnpack=False)
    finite = get_edge_values("float32")[np.abs(get_edge_values("float32")) < 65520]
    assert_matches_jax(
        lambda x: [x.astype(name) for name in FLOATS], finite, targets="tflite", xnnpack=False, rtol=0, atol=0
    )


def test_a_float_type_without_nan_is_rejected():
    with pytest.raises(UnsupportedError, match="cannot round to float4_e2m1fn"):
        assert_matches_jax(lambda x: x.astype("float4_e2m1fn").astype(np.float32), sample_normal(3))


def test_bitcasts_to_half_floats_keep_subnormals():
    patterns = np.array([0, 1, 5, 127, 128, 0x3C00, 0x7F80, 0x8000, 0x8003, 0x8080, 0xBF80], np.uint16)
    assert_matches_jax(lambda x: [lax.bitcast_convert_type(x, name) for name in FLOATS[:2]], patterns, rtol=0, atol=0)


def test_casts_to_and_from_64_bits_are_exact_in_tensorflow(x64):
    check_casts(DTYPES_64_BIT, [*DTYPES_64_BIT, "int8", "int32", "uint32", *FLOATS], targets=["portable", "tensorflow"])
    check_casts(["int8", "uint32", "float16", "float32"], DTYPES_64_BIT, targets=["portable", "tensorflow"])


def test_types_of_eight_bits_and_fewer_round_and_wrap():
    def cast_round_trip(x, n):
        floats = {name: x.astype(name).astype(np.float32) for name in SMALL_FLOATS}
        return floats | {
            f"{name} {y.dtype}": y.astype(name).astype(np.int32) for name in ("int4", "uint4") for y in (x, n)
        }

    x = np.concatenate([get_edge_values("float32"), sample_normal(200) * np.logspace(-4, 4, 200, dtype=np.float32)])
    assert_matches_jax(cast_round_trip, x, get_edge_values("int32"), rtol=0, atol=0)


def test_integer_bitcasts_between_widths():
    def apply_bitcasts(arrays):
        results = {}
        for source, x in arrays.items():
            for destination in INTEGERS:
                width_ratio = np.dtype(destination).itemsize // x.dtype.itemsize
                results[f"{source} {destination}"] = lax.bitcast_convert_type(
                    x[:, :width_ratio] if width_ratio > 1 else x, destination
                )
        return results

    rng = np.random.default_rng(0)
    assert_matches_jax(
        apply_bitcasts,
        {name: rng.choice(get_edge_values(name), (20, 4)) for name in ("int8", "uint16", "int32", "uint32")},
    )


def test_integers_round_trip_through_a_float_bitcast():
    def bitcast_round_trip(n):
        floats = lax.bitcast_convert_type(n, np.float32)
        return floats, lax.bitcast_convert_type(floats[::-1], np.int32)

    assert_matches_jax(bitcast_round_trip, np.int32([0, 5, -(2**31) + 7, 2**23 - 1, 2**30]), rtol=0, atol=0)


def test_signbit_copysign_and_nextafter_need_no_bitcast():
    def fn(x):
        return jnp.signbit(x), jnp.copysign(2, x), jnp.nextafter(x + 3, 9)

    assert_matches_jax(fn, x := np.float32([0, -0.0, 1, -2, np.inf, -np.inf]), rtol=0, atol=0)
    assert "Bitcast" not in get_op_types(fn, x, target="portable")
