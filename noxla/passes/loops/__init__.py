"""Rewrites that move work out of loops."""
