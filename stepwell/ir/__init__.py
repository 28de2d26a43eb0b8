"""The intermediate representation: structure, types, text, and the means to build and rewrite it."""

# isort: off
from stepwell.ir.dims.polynomial import Dim, Expr

# isort: on
from stepwell.ir.builder import located
from stepwell.ir.core import Module, Op, Operand, Region, Trait, Value
from stepwell.ir.dims import Shape
from stepwell.ir.location import Location
from stepwell.ir.types import Array, DType, TensorType

__all__ = [
    "Array",
    "DType",
    "Dim",
    "Expr",
    "Location",
    "Module",
    "Op",
    "Operand",
    "Region",
    "Shape",
    "TensorType",
    "Trait",
    "Value",
    "located",
]
