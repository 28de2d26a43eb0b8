"""What the cost models share. Figures are cycles for one vector, from the count of instructions."""

from __future__ import annotations

from stepwell.ir import Op

MULTIPLY_ADD_CYCLES = 0.5
LOAD_CYCLES = 0.6
STORE_CYCLES = 1.0

FEW_ROWS = 3
"""A product of up to so many rows waits for its weights and its threads, more than for its arithmetic."""

ROWS_FOR_A_PIECE = 144
"""The rows that pass over one piece of a product's panels. With fewer, fetching or copying it shows."""

# Two or three simple instructions issue in a cycle.
_SIMPLE_CYCLES = 0.4
_FUNCTION_CYCLES = {
    "div": 4,
    "sqrt": 6,
    "exp": 7,
    "tanh": 8,
    "erf": 9,
    "atan": 10,
    "asin": 10,
    "acos": 10,
    "log": 12,
    "sin": 14,
    "cos": 14,
    "erfc": 18,
}


def cycles_of(op: Op) -> float:
    """The cost of an `arith` op."""
    return _FUNCTION_CYCLES.get(op.name.removeprefix("arith."), _SIMPLE_CYCLES)
