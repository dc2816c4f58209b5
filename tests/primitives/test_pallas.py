"""Pallas kernels in interpret mode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl

import edge_export
import noxla
from support import assert_matches_jax, lower_function, sample_normal

RUNTIMES = ("tflite", "tfjs")


def create_float_spec(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def double_block(x_ref, y_ref):
    y_ref[...] = 2 * x_ref[...]


def test_a_kernel_without_a_grid_is_exported_and_verified(tmp_path):
    function = pl.pallas_call(double_block, create_float_spec(8), interpret=True)
    np.testing.assert_array_equal(
        edge_export.to_tflite(function, (sample_normal(8),), tmp_path / "m")(sample_normal(8)), 2 * sample_normal(8)
    )


def test_a_blocked_matmul_accumulates_over_the_grid():
    def multiply_blocks(a_ref, b_ref, y_ref):
        @pl.when(pl.program_id(2) == 0)
        def initialize():
            y_ref[...] = jnp.zeros_like(y_ref)

        y_ref[...] += a_ref[...] @ b_ref[...]

    function = pl.pallas_call(
        multiply_blocks,
        create_float_spec(8, 6),
        grid=(2, 2, 3),
        in_specs=[pl.BlockSpec((4, 2), lambda i, j, k: (i, k)), pl.BlockSpec((2, 3), lambda i, j, k: (k, j))],
        out_specs=pl.BlockSpec((4, 3), lambda i, j, k: (i, j)),
        interpret=True,
    )
    assert_matches_jax(function, sample_normal(8, 6), sample_normal(6, 6, seed=1), targets=RUNTIMES)


def test_partial_and_squeezed_blocks_under_vmap():
    def scale_block(x_ref, y_ref, index_ref):
        y_ref[...] = pl.reciprocal(jnp.exp(x_ref[...])) * pl.num_programs(1)
        index_ref[...] = jnp.full(index_ref.shape, pl.program_id(1))

    spec = pl.BlockSpec((None, 4), lambda row, block: (row, block))
    outputs = [create_float_spec(3, 10), jax.ShapeDtypeStruct((3, 10), np.int32)]
    function = pl.pallas_call(scale_block, outputs, grid=(3, 3), in_specs=[spec], out_specs=[spec] * 2, interpret=True)
    assert_matches_jax(jax.vmap(function), sample_normal(2, 3, 10), targets=RUNTIMES)


def test_a_loop_over_dynamic_slices_of_an_aliased_output():
    def accumulate_rows(_, y_ref):
        def add_previous_row(index, carry):
            y_ref[pl.ds(pl.multiple_of(index, 1), 1), :] += y_ref[pl.ds(index - 1, 1), :]

        lax.fori_loop(1, 5, add_previous_row, None)

    function = pl.pallas_call(accumulate_rows, create_float_spec(5, 3), input_output_aliases={0: 0}, interpret=True)
    assert_matches_jax(function, sample_normal(5, 3), targets=RUNTIMES)


def test_a_symbolic_grid():
    def double_rows(x):
        spec = pl.BlockSpec((1, 4), lambda row: (row, 0))
        options = {"grid": x.shape[:1], "in_specs": [spec], "out_specs": spec, "interpret": True}
        return pl.pallas_call(double_block, create_float_spec(*x.shape), **options)(x)

    assert_matches_jax(double_rows, sample_normal(3, 4), shapes="b, 4", also=[(sample_normal(5, 4),)], targets=RUNTIMES)


def test_a_compiled_kernel_is_rejected():
    with pytest.raises(noxla.UnsupportedError, match="interpret=True"):
        lower_function(pl.pallas_call(double_block, create_float_spec(8)), sample_normal(8))
