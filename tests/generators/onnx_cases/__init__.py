"""Sound ONNX models of the kinds that compilers get wrong. A case's docstring says what must hold."""

from tests.generators.onnx_cases import (  # noqa: F401
    arithmetic,
    control,
    images,
    interface,
    layers,
    microsoft,
    microsoft_attention,
    movement,
    rewrites,
)
from tests.generators.onnx_cases.table import CASES

__all__ = ["CASES"]
