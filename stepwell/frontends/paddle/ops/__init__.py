"""The converters, one module for each family of ops. Importing this package registers them."""

from stepwell.frontends.paddle.ops import (  # noqa: F401
    activation,
    control_flow,
    convolution,
    creation,
    detection,
    elementwise,
    image,
    indexing,
    interpolation,
    linear,
    lists,
    movement,
    normalization,
    pooling,
    quantization,
    random,
    recurrent,
    reduction,
    slicing,
    sorting,
)
