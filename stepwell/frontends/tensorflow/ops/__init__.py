"""The converters, one module for each family of ops. Importing them fills the table."""

from stepwell.frontends.tensorflow.ops import (  # noqa: F401
    control,
    diagonals,
    elementwise,
    images,
    indexing,
    layers,
    movement,
    reductions,
    segments,
    sources,
    tensor_lists,
)
