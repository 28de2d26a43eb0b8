"""The converters, one module for each family of ops. Importing this package registers them."""

from stepwell.frontends.torch.ops import (  # noqa: F401
    activation,
    attention,
    complex_numbers,
    control,
    convolution,
    creation,
    elementwise,
    indexing,
    linear,
    movement,
    normalization,
    numbers,
    pooling,
    random,
    recurrent,
    reduction,
    resampling,
    sorting,
    views,
)
