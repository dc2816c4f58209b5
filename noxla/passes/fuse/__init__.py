"""Rewrites that merge ops into the fused kernels."""
