"""Recognising a size that a model works out again, although one of its tensors has it.

Exporters write the length that a convolution leaves with a division that rounds towards zero, where the
convolution's rounds down. The two differ only on an input too short for one window, but bounds cannot tell
that, so the result would be a size unrelated to any other.
"""

from __future__ import annotations

from stepwell.dialects import contents
from stepwell.ir import builder, dims
from stepwell.ir.core import Op, Value
from stepwell.ir.dims.polynomial import Dim, Expr
from stepwell.ir.types import Array

_DEEPEST = 64
"""How many ops are followed back, which keeps the recursion shallow."""


def restated_size(x: Value, position: int) -> Dim | None:
    """The size of an earlier tensor that this element would be if divisions rounded down, if there is one."""
    known = _rounding_down(x, _DEEPEST)
    size = None if known is None else known.flat[position]
    return size if isinstance(size, Expr) and is_earlier_size(size) else None


def is_earlier_size(size: Dim) -> bool:
    """Whether a tensor computed so far has this size, which then is not negative whatever its bounds say."""
    return any(size in value.shape for op in builder.current().region.ops for value in op.results)


def _rounding_down(x: Value, depth: int) -> Array | None:
    """What the contents of x would be if divisions rounded down."""
    op = x.op
    if op is None or op.regions or x.constant is not None or not depth:
        return x.known
    if not all(v.dtype in contents.DIM_DTYPES and contents.is_small(v) for v in (x, *op.operands)):
        return x.known
    memo, key = builder.current().memo, (_rounding_down, op)
    if key not in memo:
        operands = [Value(v.type, known=_rounding_down(v, depth - 1)) for v in op.operands]
        memo[key] = _contents_from(op, operands)
    known: Array | None = memo[key][op.results.index(x)]
    return known


def _contents_from(op: Op, operands: list[Value]) -> list[Array | None]:
    if op.name in ("arith.div", "nn.divide"):
        quotients = contents.each(_quotient, *map(contents.as_dims, operands))
        return [contents.tidied(quotients, op.result.dtype)]
    twin = Op(op.name, operands, op.attributes, op.location)
    twin.results = tuple(Value(result.type, twin) for result in op.results)
    if op.definition.propagate is not None:
        op.definition.propagate(twin)
    return [result.known for result in twin.results]


def _quotient(a: Dim, b: Dim) -> Dim | None:
    return dims.floordiv(a, b) if dims.proven(b >= 1) else None
