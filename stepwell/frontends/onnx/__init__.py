"""ONNX models. Importing a module of converters adds them to `CONVERTERS`."""

from stepwell.frontends.onnx import (  # noqa: F401
    control,
    creation,
    elementwise,
    functions,
    images,
    indexing,
    layers,
    microsoft,
    microsoft_attention,
    microsoft_blocks,
    microsoft_quantized,
    movement,
    quantization,
    random,
    recurrent,
    reduction,
    sequences,
    signal,
    text,
    windows,
)
from stepwell.frontends.onnx.importer import import_model
from stepwell.frontends.onnx.node import CONVERTERS

__all__ = ["CONVERTERS", "import_model"]
