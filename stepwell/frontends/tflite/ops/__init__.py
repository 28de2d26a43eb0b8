"""The converters, one module for each family of operators. Importing this package registers them."""

from stepwell.frontends.tflite.ops import (  # noqa: F401
    control,
    detection,
    elementwise,
    indexing,
    layers,
    movement,
    pooling,
    recurrent,
    reduction,
    signal,
)
