"""The converters, one module for each family of operators. Importing this package registers them."""

from stepwell.frontends.onnx.ops import (  # noqa: F401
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
