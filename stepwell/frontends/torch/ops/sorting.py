"""Sorting, and what is found by sorting. Every sort is stable, and NaN counts as the largest value."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.arith import where
from stepwell.dialects.define import replaced
from stepwell.frontends import idioms
from stepwell.frontends.torch.node import Node, at_least_vector, axis_of, converts
from stepwell.frontends.torch.ops.elementwise import common_dtype
from stepwell.frontends.torch.scalars import Scalar, as_tensor
from stepwell.ir import Dim, Value
from stepwell.ir.types import I64, is_float


@converts("topk")
def topk(x: Value, k: Dim, dim: int = -1, largest: bool = True, sorted: bool = True) -> Sequence[Value]:
    """Sorted results also serve a caller who leaves their order open."""
    return nn.top_k(x, k=k, axis=dim, largest=largest) if x.rank else [x, arith.scalar(0, I64)]


@converts("sort")
def sort(x: Value, dim: int = -1, descending: bool = False, stable: bool | None = False) -> Sequence[Value]:
    return topk(x, at_least_vector(x).shape[dim], dim, descending)


@converts("argsort")
def argsort(x: Value, dim: int = -1, descending: bool = False, stable: bool = False) -> Value:
    return sort(x, dim, descending)[1]


def _ranked(x: Value, rank: Value, dim: int, keepdim: bool) -> list[Value]:
    """The element that has this rank in each row, and its position."""
    vectors, axis = at_least_vector(x), axis_of(x, dim)
    rank = tensor.broadcast_to(rank, replaced(vectors.shape, axis, 1))
    found = [nn.take_along_axis(part, rank, axis=axis, wrap=False) for part in sort(vectors, axis)]
    return found if keepdim and x.rank else [nn.squeeze(part, axes=[axis]) for part in found]


@converts("kthvalue")
def kthvalue(x: Value, k: Dim, dim: int = -1, keepdim: bool = False) -> list[Value]:
    return _ranked(x, arith.scalar(k - 1, I64), dim, keepdim)


def _median(name: str, skips_nan: bool) -> None:
    @converts(name)
    def median(x: Value, dim: int | None = None, keepdim: bool = False) -> list[Value]:
        """The lower of the two in the middle."""
        if dim is None:
            x, dim = idioms.flattened(x), 0
            if x.size == 0 and is_float(x.dtype):
                return [arith.scalar(float("nan"), x.dtype)]
        vectors = at_least_vector(x)
        numbers = nn.reduce(arith.cast(~nn.is_nan(vectors), I64), combine="add", axes=[dim], keep_dims=True)
        middle = (numbers - 1) / 2
        rank = middle if skips_nan else where(numbers < vectors.shape[dim], numbers, middle)
        return _ranked(x, rank, dim, keepdim)


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


def _starts_run(x: Value, axis: int) -> Value:
    """Whether each element differs from the one before it."""
    places = nn.positions(x.shape, axis)
    before = tensor.gather(x, places - 1, axes=[None if k == axis else k for k in range(x.rank)])
    return arith.not_equal(x, before) | (places < 1)


@converts("mode")
def mode(x: Value, dim: int = -1, keepdim: bool = False) -> list[Value]:
    """The least of the most frequent values, at its last position."""
    axis = axis_of(x, dim)
    ordered = sort(at_least_vector(x), axis)[0]
    places = nn.positions(ordered.shape, axis)
    starts = nn.cumulate(where(_starts_run(ordered, axis), places, 0), combine="max", axis=axis)
    return _ranked(x, nn.arg_reduce(places - starts, combine="max", axis=axis, keep_dims=True), dim, keepdim)


def _as_asked(node: Node, x: Value, values: Value, inverse: Value, counts: Value) -> list[Value | None]:
    """Results that were not asked for have no meaning."""
    if node.named.get("dim") is None:
        inverse = tensor.reshape(inverse, shape=x.shape)
    is_asked = [node.named.get(f"return_{name}") for name in ("inverse", "counts")]
    return [values, inverse if is_asked[0] else None, counts if is_asked[1] else None]


@converts("_unique", "_unique2", "unique_dim")
def unique(
    node: Node,
    x: Value,
    dim: int | None = None,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> list[Value | None]:
    values, _, inverse, counts = nn.unique(idioms.flattened(x) if dim is None else x, axis=dim or 0)
    return _as_asked(node, x, values, inverse, counts)


@converts("unique_consecutive", "unique_dim_consecutive")
def unique_consecutive(
    node: Node, x: Value, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> list[Value | None]:
    slices, axis = (idioms.flattened(x), 0) if dim is None else (x, axis_of(x, dim))
    others = [k for k in range(slices.rank) if k != axis]
    is_new = nn.reduce(_starts_run(slices, axis), combine="max", axes=others)
    firsts = idioms.flattened(nn.nonzero(is_new))
    inverse = nn.cumulate(arith.cast(is_new, I64), combine="add", axis=0) - 1
    counts = tensor.scatter(
        nn.zeros_like(firsts), nn.full_like(inverse, 1), inverse, axes=[None], combine="add"
    )
    return _as_asked(node, x, nn.take(slices, firsts, axis=axis), inverse, counts)


@converts("searchsorted")
def searchsorted(
    node: Node,
    sorted_sequence: Value,
    x: Scalar,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    rows = (
        sorted_sequence
        if sorter is None
        else nn.take_along_axis(sorted_sequence, sorter, axis=-1, wrap=False)
    )
    dtype = common_dtype(node)
    return nn.search_sorted(arith.cast(rows, dtype), as_tensor(x, dtype), right=right or side == "right")


@converts("bucketize")
def bucketize(
    node: Node, x: Scalar, boundaries: Value, out_int32: bool = False, right: bool = False
) -> Value:
    return searchsorted(node, boundaries, x, right=right)
