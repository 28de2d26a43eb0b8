"""The converters, one module for each family of operators. Importing this package registers them."""

from stepwell.frontends.tflite.ops import control, elementwise, layers, movement, pooling, reduction

__all__ = ["control", "elementwise", "layers", "movement", "pooling", "reduction"]
