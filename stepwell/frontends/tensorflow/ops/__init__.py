"""The converters, one module for each family of ops. Importing them fills the table."""

from stepwell.frontends.tensorflow.ops import (  # noqa: F401
    colours,
    complex_numbers,
    control,
    detection,
    diagonals,
    elementwise,
    indexing,
    layers,
    matrices,
    movement,
    random,
    reductions,
    resampling,
    resources,
    segments,
    sources,
    tensor_lists,
    xla,
)
