"""Reading tensors as shapes, axes and other attributes, so that no converter tests for constants."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence

from stepwell.dialects import arith, contents, flow, tensor
from stepwell.dialects.define import check
from stepwell.dialects.evaluator import Evaluator
from stepwell.dialects.restated import restated_size
from stepwell.ir import attributes, builder, dims
from stepwell.ir.core import Op, Value
from stepwell.ir.dims.polynomial import Dim, Expr, extent_of, symbols_of
from stepwell.ir.types import I64, Array, is_float

_MOST_INTRICATE = 32

_TOO_SHORT = "an input is too short: the model works out a size of {} for an axis that has {}"


def dims_of(x: Value) -> list[Dim]:
    """The elements of a small tensor as dims, which may be negative. Floats are truncated."""
    count = x.size
    if not isinstance(count, int):
        return dims_of(tensor.conform(x, static_dims(x.shape, "the length of a list of sizes")))
    check(count <= 4096, f"{x.type} is too long for a list of sizes")
    memo, key = builder.current().memo, (dims_of, x)
    if key not in memo:
        whole = arith.cast(x, I64) if is_float(x.dtype) else x
        found = []
        for position, known in enumerate(contents.as_dims(whole).flat):
            if known is None:
                element = tensor.view(whole, shape=(), index=dims.delinearize(position, whole.shape))
                known = tensor.to_dim(element, signed=True)
                if (size := restated_size(whole, position)) is not None:
                    flow.require(dims.equal(known, size), _TOO_SHORT, known, size)
                    known = size
            found.append(known)
        memo[key] = found
    return list(memo[key])


def dim_of(x: Value) -> Dim:
    """The one element of a tensor as a dim."""
    found = dims_of(x)
    check(len(found) == 1, f"expected one integer, found {x.type}")
    return found[0]


def as_size(dim: Dim, what: str = "a size") -> Dim:
    """Check that a dim can be the length of an axis, and give it a short spelling that says so."""
    is_from_data = any(symbol.low < 0 for symbol in symbols_of(dim))
    flow.require(dim >= 0, f"{what} is negative: {{}}", dim)
    if is_from_data or isinstance(dim, int):
        flow.require(dim <= dims.MAX_SIZE, f"{what} is too large: {{}}", dim)
    if isinstance(dim, Expr) and (is_from_data or extent_of(dim) > _MOST_INTRICATE):
        memo, key = builder.current().memo, (as_size, dim)
        if key not in memo:
            memo[key] = builder.emit("tensor.to_dim", [arith.scalar(dim, I64)], {"signed": False})[0].shape[0]
        size: Dim = memo[key]
        return size
    return dim


def static(x: Value, what: str = "an operand") -> Array:
    """The contents of a tensor that decides a rank, an axis or a mode.

    If they come from the model's inputs, the model is compiled at its first call, for that outcome. A
    composite must not call this: it takes such things as attributes.
    """
    if x.constant is not None:
        return x.constant
    producers: dict[Op, list[Op]] = {}
    pending, evaluator = [x], Evaluator()
    while pending:
        value = pending.pop()
        if value.constant is not None:
            evaluator.arrays[value] = value.constant
        elif value.op is None or value.op.regions or attributes.free_symbols(value.op.attributes):
            return flow.outcome(x, what)
        elif value.op not in producers:
            producers[value.op] = [v.op for v in value.op.operands if v.op and v.constant is None]
            pending += value.op.operands
    for op in graphlib.TopologicalSorter(producers).static_order():
        evaluator.bind(op.results, evaluator.run_op(op))
    return evaluator.arrays[x]


def static_ints(x: Value, what: str = "an operand") -> list[int]:
    return [int(element) for element in static(x, what).flat]


def static_dims(sizes: Sequence[Dim], what: str) -> list[int]:
    """Dims that must be numbers, such as the count of an op's results. See `static`."""
    if all(isinstance(size, int) for size in sizes):
        return [size for size in sizes if isinstance(size, int)]
    return static_ints(tensor.from_dims(values=sizes, shape=[len(sizes)]), what)
