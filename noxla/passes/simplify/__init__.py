"""Rewrites that remove or reorder ops."""
