"""What each op means. Importing this package registers every dialect."""

from stepwell.dialects import arith, flow, forms, kernel, loop, memory, nn, operators, schedules, tensor, tile

__all__ = [
    "arith",
    "flow",
    "forms",
    "kernel",
    "loop",
    "memory",
    "nn",
    "operators",
    "schedules",
    "tensor",
    "tile",
]
