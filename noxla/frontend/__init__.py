"""Importing a JAX function: its jaxpr, its control flow and its shape specs."""
