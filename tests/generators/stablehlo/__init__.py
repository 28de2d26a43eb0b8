"""Writes the cases of StableHLO. It needs JAX and Flax, and for one case Keras and TensorFlow."""
