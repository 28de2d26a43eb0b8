"""The TensorFlow Lite frontend: `.tflite` files, float or quantised."""

from stepwell.frontends.tflite import ops, waivers  # noqa: F401
from stepwell.frontends.tflite.importer import import_model
from stepwell.frontends.tflite.node import CONVERTERS

__all__ = ["CONVERTERS", "import_model"]
