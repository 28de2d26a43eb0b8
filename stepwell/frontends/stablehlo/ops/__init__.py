"""The converters, one module for each family of ops. Importing them fills the table."""

from stepwell.frontends.stablehlo.ops import (  # noqa: F401
    bits,
    complex_numbers,
    control,
    elementwise,
    indexing,
    matrices,
    movement,
    products,
    reductions,
    sorting,
    windows,
)
