"""What several passes need to know of views and reshapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import tensor
from stepwell.ir import Dim, Op, Shape, Trait, Value, dims
from stepwell.ir.dims.polynomial import mentions_in, symbols_of

# Each irregular view or reshape may double the length of an index, so a chain of them has to be cut.
_MOST_MENTIONS = 16


def producer(value: Value, name: str) -> Op | None:
    """The op that gives a value, if it has this name."""
    return value.op if value.op is not None and value.op.name == name else None


def source_position(op: Op, position: Sequence[Dim]) -> Shape:
    """Where in its operand an op that only moves elements reads the element at `position`."""
    if op.name == "kernel.band":
        return tuple(position)
    if "index" in op.attributes:
        bindings = dims.bind(dims.indices(len(position)), position)
        return tuple(dims.substitute(index, bindings) for index in op["index"])
    return reshaped_position(position, op.result.shape, op.operands[0].shape)


def behind_moves(value: Value, position: Shape) -> tuple[Value, Shape]:
    """The value that an element is moved from, and where it lies in that."""
    while (move := value.op) is not None and move.has(Trait.MOVES):
        value, position = move.operands[0], source_position(move, position)
    return value, position


def before_padding(x: Value, convert: Callable[[Value], Value], fill: Callable[[float], float]) -> Value:
    """Convert elements ahead of x's views and pads, where the producer can do it. `fill` converts a pad's."""
    if view := producer(x, "tensor.view"):
        return tensor.view(before_padding(view.operands[0], convert, fill), **view.attributes)
    if pad := producer(x, "tensor.pad"):
        interior = before_padding(pad.operands[0], convert, fill)
        return tensor.pad(interior, low=pad["low"], high=pad["high"], fill=fill(pad["fill"]))
    return convert(x)


def repeats(value: Value, axis: int, run: int) -> bool:
    """Whether each run of so many neighbours along an axis is moved from one element."""
    position: list[Dim] = [dims.index(k, size) for k, size in enumerate(value.shape)]
    within = dims.index("within", run)
    position[axis] = dims.index(axis, dims.ceildiv(value.shape[axis], run)) * run + within
    return within.atom not in symbols_of(*behind_moves(value, tuple(position))[1])


def position_along(axes: Sequence[int], rank: int) -> list[Dim]:
    """The position that moves along these axes as #0, #1..., and stays at 0 on the others."""
    return [dims.index(axes.index(axis)) if axis in axes else 0 for axis in range(rank)]


def with_only(x: Value, axes: Sequence[int]) -> Value:
    """x with only these axes. It undoes `tensor.spread`."""
    return tensor.view(x, shape=[x.shape[axis] for axis in axes], index=position_along(axes, x.rank))


def is_intricate(position: Sequence[Dim]) -> bool:
    """Whether a position is spelled at such length that no more views should be folded into it."""
    return any(mentions_in(index) > _MOST_MENTIONS for index in position)


def reshaped_position(position: Sequence[Dim], shape: Shape, new_shape: Shape) -> Shape:
    result: list[Dim] = [0] * len(new_shape)
    for old, new in matching_runs(shape, new_shape):
        strides = dims.row_major_strides([shape[k] for k in old])
        offset = dims.linearize([position[k] for k in old], strides, is_final=False)
        for axis, index in zip(new, dims.delinearize(offset, [new_shape[k] for k in new]), strict=True):
            result[axis] = index
    return tuple(result)


def matching_runs(shape: Shape, new_shape: Shape) -> list[tuple[list[int], list[int]]]:
    """Cut two shapes of one size into the shortest runs of axes that match in size, less unit axes."""
    old, new = moving_axes(shape), moving_axes(new_shape)
    runs = []
    while old and new:
        sizes = {dims.product(new_shape[k] for k in new[:n]): n for n in range(len(new), 0, -1)}
        prefixes = ((m, dims.product(shape[k] for k in old[:m])) for m in range(1, len(old)))
        matches = ((m, sizes[size]) for m, size in prefixes if size in sizes and size != 0)
        m, n = next(matches, (len(old), len(new)))
        runs.append((old[:m], new[:n]))
        old, new = old[m:], new[n:]
    return runs


def moving_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def used_axes(view: Op) -> list[int]:
    """The axes of a view's result that its index depends on. It is a broadcast along the others."""
    used = symbols_of(*view["index"])
    return [axis for axis, i in enumerate(dims.indices(view.result.rank)) if i.atom in used]


def is_affine(view: Op) -> bool:
    axes = dims.indices(view.result.rank)
    return all(dims.coefficient(index, axis) is not None for index in view["index"] for axis in axes)


def flat_index(view: Op) -> Dim:
    """Where in its operand's memory a view reads."""
    return dims.linearize(view["index"], dims.row_major_strides(view.operands[0].shape))


def runs_along_memory(value: Value) -> bool:
    """Whether neighbours on the last axis are neighbours in memory, if it is a view of what lies there."""
    view = producer(value, "tensor.view")
    return view is None or dims.coefficient(flat_index(view), dims.index(value.rank - 1)) == 1


def is_expanding(view: Op) -> bool:
    """Whether a view is likely to have more elements than it reads."""
    return dims.estimate(view.result.size) > dims.estimate(view.operands[0].size)


def permutation(view: Op) -> dict[int, int] | None:
    """If a view only reorders axes, unit ones aside: the result's axis for each of the operand's."""
    source, result = view.operands[0].shape, view.result.shape
    axes = {i: axis for axis, i in enumerate(dims.indices(len(result)))}
    found = {axis: axes.get(view["index"][axis], -1) for axis in moving_axes(source)}
    if sorted(found.values()) != moving_axes(result):
        return None
    return found if all(source[a] == result[b] for a, b in found.items()) else None


def moves_each_once(op: Op) -> bool:
    """Whether an op only reshapes or transposes."""
    return op.name == "tensor.reshape" or (op.name == "tensor.view" and permutation(op) is not None)


def keeps_order(op: Op) -> bool:
    """Whether an op gives all its operand's elements in the order in which they lie in memory."""
    if op.name != "tensor.view":
        return op.name == "tensor.reshape"
    order = permutation(op)
    return order is not None and list(order.values()) == sorted(order.values())
