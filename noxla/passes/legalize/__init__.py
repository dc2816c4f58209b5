"""Passes that rewrite dtypes, ranks, loops and shapes into those that the target supports."""
