"""Reading and writing at positions that are data."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, flow, nn, shapes, tensor
from stepwell.dialects.arith import where
from stepwell.dialects.define import check, replaced
from stepwell.dialects.tensor_numpy import identity
from stepwell.frontends import idioms
from stepwell.frontends.torch.node import Node, at_least_vector, axis_of, converts
from stepwell.frontends.torch.scalars import Scalar, as_tensor
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import BOOL, I64, U8, is_float

_COMBINERS = {"sum": "add", "add": "add", "mean": "add", "prod": "mul", "multiply": "mul"}
_COMBINERS |= {"amax": "max", "amin": "min"}


@converts("embedding")
def embedding(weight: Value, indices: Value, padding_idx: Dim = -1) -> Value:
    """`padding_idx` only stops a gradient."""
    return nn.take(weight, indices, wrap=False)


@converts("embedding_renorm")
def embedding_renorm(x: Value, indices: Value, max_norm: float, norm_type: float) -> Value:
    is_used = index_put(nn.full(tensor.constant(False), shape=x.shape[:1]), [indices], tensor.constant(True))
    norms = nn.p_norm(x, p=norm_type, axes=[1], keep_dims=True)
    return where(nn.unsqueeze(is_used, axes=[1]) & (norms > max_norm), x * (max_norm / (norms + 1e-7)), x)


@converts("index_select")
def index_select(x: Value, dim: int, index: Value) -> Value:
    taken = nn.take(at_least_vector(x), at_least_vector(index), axis=dim, wrap=False)
    return taken if x.rank else idioms.as_scalar(taken)


@converts("gather")
def gather(x: Value, dim: int, index: Value) -> Value:
    if index.size == 0:
        return nn.zeros_like(index)
    taken = nn.take_along_axis(at_least_vector(x), at_least_vector(index), axis=dim, wrap=False)
    return tensor.reshape(taken, shape=index.shape)


converts("take")(lambda x, index: nn.take(idioms.flattened(x), index))
converts("nonzero")(lambda x: nn.nonzero(x))


@converts("nonzero_static")
def nonzero_static(x: Value, size: Dim, fill_value: int = -1) -> Value:
    return tensor.conform(idioms.extended(nn.nonzero(x), size, fill=fill_value), [size, x.rank])


def _coordinates(mask: Value) -> Sequence[Value]:
    return nn.unstack(nn.nonzero(mask), axis=1, count=mask.rank)


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (BOOL, U8)


def _advanced(x: Value, indices: Sequence[Value | None]) -> tuple[list[Value], list[int | None]]:
    """NumPy's indexing by arrays, as the operands and the `axes` of a gather."""
    by_axis: list[Value | None] = []
    for index in indices:
        if index is not None and _is_mask(index):
            covered = x.shape[len(by_axis) : len(by_axis) + index.rank]
            by_axis += _coordinates(tensor.conform(index, covered, "a mask of {} does not fit an axis of {}"))
        else:
            by_axis.append(index)
    given = {axis: index for axis, index in enumerate(by_axis) if index is not None}
    check(given and len(by_axis) <= x.rank, f"{len(by_axis)} indices cannot index {x.type}")
    block = tensor.broadcast_shapes(*(index.shape for index in given.values()))
    others = [axis for axis in range(x.rank) if axis not in given]
    start = min(given) if max(given) - min(given) < len(given) else 0
    shape = [*(x.shape[k] for k in others[:start]), *block, *(x.shape[k] for k in others[start:])]
    places = {axis: k if k < start else k + len(block) for k, axis in enumerate(others)}

    def everywhere(axis: int) -> Value:
        checked = nn.checked_indices(given[axis], x.shape[axis], wrap=True)
        return tensor.spread(tensor.broadcast_to(checked, block), shape, range(start, start + len(block)))

    return list(map(everywhere, given)), [places.get(axis) for axis in range(x.rank)]


@converts("index", "_unsafe_index")
def index_(x: Value, indices: Sequence[Value | None]) -> Value:
    coordinates, axes = _advanced(x, indices)
    return tensor.gather(x, *coordinates, axes=axes)


@converts("index_put", "_unsafe_index_put", "_index_put_impl")
def index_put(
    x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False, unsafe: bool = False
) -> Value:
    values = arith.cast(values, x.dtype)
    *skipped, last = indices
    is_masked_fill = values.size == 1 and all(index is None for index in skipped) and not accumulate
    if last is not None and _is_mask(last) and is_masked_fill:
        mask = tensor.conform(arith.cast(last, BOOL), x.shape[len(skipped) : len(skipped) + last.rank])
        mask = tensor.spread(mask, x.shape, range(len(skipped), len(skipped) + last.rank))
        return where(mask, idioms.as_scalar(values), x)
    coordinates, axes = _advanced(x, indices)
    shape = coordinates[0].shape
    updates = tensor.broadcast_to(nn.squeeze(values, axes=range(values.rank - len(shape))), shape)
    combine = _combiner("sum", x) if accumulate else "replace"
    return tensor.scatter(x, updates, *coordinates, axes=axes, combine=combine)


@converts("masked_select")
def masked_select(x: Value, mask: Value) -> Value:
    shape = tensor.broadcast_shapes(x.shape, mask.shape)
    x, mask = (idioms.flattened(tensor.broadcast_to(operand, shape)) for operand in (x, mask))
    return index_(x, [mask])


@converts("masked_scatter")
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    shape = tensor.broadcast_shapes(x.shape, mask.shape)
    x, mask = (idioms.flattened(tensor.broadcast_to(operand, shape)) for operand in (x, mask))
    ones = arith.cast(mask, I64)
    needed = tensor.to_dim(nn.reduce(ones, combine="add"))
    flow.require(needed <= source.size, "the mask has {} places for {} values", needed, source.size)
    supply = nn.pad(idioms.flattened(source), low=[1], high=[0])
    taken = tensor.gather(supply, nn.cumulate(ones, combine="add", axis=0), axes=[None])
    return tensor.reshape(where(mask, taken, x), shape=shape)


def _combiner(name: str, x: Value) -> str:
    combine = _COMBINERS[name]
    return {"add": "max", "mul": "min"}.get(combine, combine) if x.dtype == BOOL else combine


@converts("scatter", "scatter_reduce")
def scatter(
    x: Value,
    dim: int,
    index: Value,
    src: Value | None = None,
    value: Scalar = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    if index.size == 0:
        return x
    target, index = at_least_vector(x), at_least_vector(index)
    updates = as_tensor(value, x.dtype)
    if src is not None:
        updates = idioms.box(at_least_vector(src), [0] * index.rank, index.shape)

    def put(into: Value, updates: Value, combine: str) -> Value:
        return nn.put_along_axis(into, index, updates, axis=dim, combine=combine, wrap=False)

    combine = "replace" if reduce is None else _combiner(reduce, x)
    if not include_self:
        target = put(target, arith.scalar(identity(combine, x.dtype), x.dtype), "replace")
    result = put(target, updates, combine)
    if reduce == "mean":
        counts = nn.full(arith.scalar(int(include_self), I64), shape=target.shape)
        counts = arith.cast(arith.maximum(put(counts, arith.scalar(1, I64), "add"), 1), x.dtype)
        result = result / counts if is_float(x.dtype) else nn.floor_divide(result, counts)
    return tensor.reshape(result, shape=x.shape)


converts("scatter_add")(lambda x, dim, index, src: scatter(x, dim, index, src, reduce="sum"))


def _slices(x: Value, dim: int, index: Value) -> Value:
    """A vector of indices along one axis, repeated along the others."""
    index, axis = idioms.flattened(index), axis_of(x, dim)
    return tensor.spread(index, replaced(at_least_vector(x).shape, axis, index.size), [axis])


@converts("index_copy", "index_reduce")
def index_copy(
    x: Value, dim: int, index: Value, source: Value, reduce: str | None = None, include_self: bool = True
) -> Value:
    return scatter(x, dim, _slices(x, dim, index), source, reduce=reduce, include_self=include_self)


@converts("index_add")
def index_add(x: Value, dim: int, index: Value, source: Value, alpha: Scalar = 1) -> Value:
    times = arith.COMBINE[_combiner("prod", x)]
    return index_copy(
        x, dim, index, source if alpha == 1 else times(source, as_tensor(alpha, x.dtype)), "sum"
    )


@converts("index_fill")
def index_fill(x: Value, dim: int, index: Value, value: Scalar) -> Value:
    checked = nn.checked_indices(index, at_least_vector(x).shape[dim], wrap=True)
    return scatter(x, dim, _slices(x, dim, checked), value=value)


@converts("put")
def put_(x: Value, index: Value, source: Value, accumulate: bool = False) -> Value:
    flat, index, source = map(idioms.flattened, (x, index, source))
    return tensor.reshape(index_put(flat, [index], source, accumulate), shape=x.shape)


@converts("bincount")
def bincount(x: Value, weights: Value | None = None, minlength: Dim = 0) -> Value:
    count = tensor.to_dim(arith.maximum(nn.reduce(arith.cast(x, I64), combine="max"), minlength - 1) + 1)
    amounts = nn.full_like(arith.cast(x, I64), 1) if weights is None else weights
    return scatter(nn.full(arith.scalar(0, amounts.dtype), shape=[count]), 0, x, amounts, reduce="sum")


@converts("histc")
def histc(x: Value, bins: int = 100, min: float = 0, max: float = 0) -> Value:
    values = idioms.flattened(nn.widened(x))
    low, high = arith.scalar(min, values.dtype), arith.scalar(max, values.dtype)
    if min == max and x.size != 0:
        low, high = (nn.reduce(values, combine=combine) for combine in ("min", "max"))
    margin = arith.cast(arith.equal(low, high), values.dtype)
    low, high = low - margin, high + margin
    place = arith.minimum(arith.cast((values - low) * bins / (high - low), I64), bins - 1)
    place = where((values >= low) & (values <= high), place, -1)
    zeros = nn.full(arith.scalar(0, I64), shape=[bins])
    return tensor.scatter(zeros, nn.full_like(place, 1), place, axes=[None], combine="add")


@converts("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    node: Node,
    weight: Value,
    indices: Value,
    offsets: Value,
    mode: int = 0,
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = -1,
) -> list[Value | None]:
    """Its other three results serve only gradients."""
    reduce = ("sum", "mean", "amax")[mode]
    bags = shapes.as_size(offsets.size - int(include_last_offset))
    rows = nn.take(weight, indices, wrap=False)
    if per_sample_weights is not None:
        rows = rows * nn.unsqueeze(per_sample_weights, axes=[1])
    # What belongs to no bag goes to a spare one.
    bag_of = nn.search_sorted(arith.cast(offsets, I64), tensor.iota(size=indices.size), right=True) - 1
    if padding_idx is not None:
        # The public op counts a negative one from the end, and to the inner ones it means none.
        wraps = padding_idx < 0 and node.call.overload == "padding_idx"
        bag_of = where(arith.equal(indices, padding_idx + weight.shape[0] * wraps), bags, bag_of)
    zeros = nn.full(arith.scalar(0, weight.dtype), shape=[bags + 1, weight.shape[1]])
    return [nn.slice_axis(index_copy(zeros, 0, bag_of, rows, reduce, False), 0, 0, bags), None, None, None]


@converts("max_unpool2d", "max_unpool3d")
def max_unpool(
    x: Value,
    indices: Value,
    output_size: Sequence[Dim],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (),
) -> Value:
    """The stride and the padding have no more to say than `output_size`."""
    outer = x.shape[: -len(output_size)]
    x, indices = (idioms.as_matrix(operand, len(outer)) for operand in (x, indices))
    zeros = nn.full(arith.scalar(0, x.dtype), shape=[x.shape[0], dims.product(output_size)])
    return nn.reshape(scatter(zeros, 1, indices, x), shape=[*outer, *output_size])
