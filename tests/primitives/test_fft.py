import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support import assert_matches_jax, lower_function, sample_normal


def sample_complex_normal(*shape):
    return sample_normal(*shape) + 1j * sample_normal(*shape, seed=1)


def apply_transforms(z, n=None):
    return jnp.fft.fft(z, n), jnp.fft.ifft(z, n), jnp.fft.rfft(z.real, n), jnp.fft.irfft(z, n), jnp.fft.fft(z.imag, n)


@pytest.mark.parametrize("lengths", [(1, 2, 17, 150), (263, 512), (3000,)])
def test_every_fft_type_at_dense_prime_and_composite_lengths(lengths):
    def fn(z):
        return [apply_transforms(z, n) for n in lengths]

    assert_matches_jax(fn, sample_complex_normal(2, 400), shapes=["b, _"], also=[(sample_complex_normal(1, 400),)])


@pytest.mark.exhaustive
@pytest.mark.parametrize("length", [64, 127, 131, 2 * 131, 1000, 127 * 127, 131 * 137, 65536, 65537])
def test_long_lengths(length):
    assert_matches_jax(apply_transforms, sample_complex_normal(2, length))


def test_several_axes():
    def fn(z):
        half = jnp.fft.rfftn(z.real, (6, 5, 9), (1, 2, 3))
        return jnp.fft.fft2(z), jnp.fft.ifftn(z, axes=(0, 1, 3)), half, jnp.fft.irfft2(z, (5, 7)), jnp.fft.irfft2(z)

    assert_matches_jax(fn, sample_complex_normal(2, 3, 5, 6))


def test_only_appended_zeros_are_skipped():
    def fn(x):
        pads = [(0, [(0, 0, 0), (2, 3, 0)]), (0, [(0, 1, 0), (0, 3, 0)]), (0, [(0, 0, 0), (0, 1, 1)])]
        pads += [(1, [(0, 0, 0), (0, 3, 0)]), (0, [(0, 0, 0), (0, -3, 0)])]
        return [jnp.fft.rfft(jax.lax.pad(x, np.float32(fill), config)) for fill, config in pads]

    assert_matches_jax(fn, sample_normal(2, 9), targets="tflite")


def test_symbolic_length():
    def fn(z):
        return jnp.fft.ifft(z), jax.lax.fft(jnp.fft.rfft(z.real) * 1j, "irfft", z.shape[1:])

    assert_matches_jax(
        fn,
        sample_complex_normal(2, 6),
        shapes=["b, n"],
        also=[(sample_complex_normal(1, 1),), (sample_complex_normal(3, 1009),)],
    )


def test_float64():
    with jax.enable_x64(True):
        z = sample_complex_normal(2, 263).astype(np.complex128)
        assert_matches_jax(lambda z: (jnp.fft.fft(z), jnp.fft.irfft(z, 600)), z, targets="portable")
        assert_matches_jax(jnp.fft.fft, z, shapes=["_, n"], targets="tensorflow")


def test_tables_grow_no_faster_than_the_length():
    graph = lower_function(jnp.fft.rfft, sample_normal(1, 16384))
    assert sum(node.outputs[0].size for node in graph.walk() if node.op == "constant") < 4 * 16384
