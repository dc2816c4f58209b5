"""The only package that imports `jax._src`."""
