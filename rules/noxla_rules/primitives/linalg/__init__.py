"""Matrix factorizations and solvers, as loops of whole-matrix operations.

Shapes are loop-invariant: each iteration masks the elements that it must not change. Results follow LAPACK's
conventions, as JAX's do on the CPU.
"""
