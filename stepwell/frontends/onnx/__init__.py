"""ONNX models."""

from stepwell.frontends.onnx import ops, waivers  # noqa: F401
from stepwell.frontends.onnx.importer import import_model
from stepwell.frontends.onnx.node import CONVERTERS

__all__ = ["CONVERTERS", "import_model"]
