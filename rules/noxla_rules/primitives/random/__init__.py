"""The primitives of `jax.random`, with bit-exact results."""
