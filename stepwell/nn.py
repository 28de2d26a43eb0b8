"""The ops that graphs, composites, converters and rewrites are written in. `docs/dialects.md` lists them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.ir import Value
from stepwell.ir.core import DEFINITIONS

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Any]: ...


def constant(value: Any, dtype: Any = None) -> Value:
    """A tensor with fixed contents, which are copied."""
    return tensor.constant(np.array(value, dtype))


def cast(x: Value, dtype: Any) -> Value:
    """Convert as C does. A float is truncated to an integer; if it does not fit, the result is arbitrary."""
    return arith.cast(x, np.dtype(dtype))


# Only ops are public, and not the helpers that are defined beside them.
_BUILDERS = {definition.build for definition in DEFINITIONS.values()} - {arith.cast, arith.bitcast}
_OPS = {
    name: item
    for dialect in (arith, nn)
    for name, item in vars(dialect).items()
    if callable(item) and item in _BUILDERS
}
globals().update(_OPS)
__all__ = sorted(["cast", "constant", *_OPS])
