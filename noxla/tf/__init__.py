"""The TensorFlow bridge: the only package of noxla that imports TensorFlow."""
