"""Recognising the regions that do what a primitive's `combine` attribute does."""

from __future__ import annotations

from stepwell.frontends.stablehlo.program import Block

_OF_NUMBERS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}
_OF_BOOLS = {"add": "max", "or": "max", "maximum": "max", "multiply": "min", "and": "min", "minimum": "min"}


def combiner_of(body: Block) -> str | None:
    """Add, mul, max or min if the region is just that op on its two arguments."""
    if len(body.ops) != 1 or len(body.arguments) != 2:
        return None
    (op,) = body.ops
    if set(op.operands) != set(body.arguments) or list(op.results) != list(body.results):
        return None
    return (_OF_BOOLS if op.results[0].element == "i1" else _OF_NUMBERS).get(
        op.kind.removeprefix("stablehlo.")
    )
