"""The ops of the graph: every op's traits, noxla's internal primitives, and the TensorFlow ops."""
