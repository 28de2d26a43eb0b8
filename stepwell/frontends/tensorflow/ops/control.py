"""Conditionals, loops, assertions, and the ops that only pass their inputs on."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import replace

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.define import check
from stepwell.errors import UnsupportedError
from stepwell.frontends.converters import UnsupportedOps
from stepwell.frontends.tensorflow.lists import Form, TensorList
from stepwell.frontends.tensorflow.nodes import Block, Tensor
from stepwell.frontends.tensorflow.translation import Item, TfOp, converts
from stepwell.ir import Dim, Value, builder
from stepwell.ir.dims.polynomial import Kind, Symbol, symbols_of
from stepwell.ir.types import BOOL, I64


@converts("Identity", "RefIdentity", "StopGradient", "PreventGradient", "Snapshot", "DeepCopy", "Print")
@converts("PlaceholderWithDefault", "GuaranteeConst", "DebugIdentity", "DebugIdentityV2")
def identity(op: TfOp) -> list[Item]:
    return [op.items[0]]


@converts("IdentityN")
def identity_n(op: TfOp) -> list[Item]:
    return list(op.items)


@converts("NoOp")
def no_op(op: TfOp) -> None:
    return None


@converts("EnsureShape")
def ensure_shape(op: TfOp) -> Value:
    x, shape = op.input(0), op.attr("shape")
    if shape.unknown_rank:
        return x
    check(len(shape.dim) == x.rank, f"{x.type} must have rank {len(shape.dim)}")
    sizes = [size if dim.size < 0 else dim.size for size, dim in zip(x.shape, shape.dim, strict=True)]
    return tensor.conform(x, sizes, "an axis has size {}, but must have {}")


@converts("CheckNumerics", "CheckNumericsV2")
def check_numerics(op: TfOp) -> Value:
    x = op.input(0)
    nn.require_all(nn.is_finite(x), "the tensor holds NaN or infinity")
    return x


@converts("Assert")
def assert_(op: TfOp) -> None:
    holds, message = op.input(0), "the assertion does not hold"
    if op.node.scope.depth and holds.constant is not None and not holds.constant.all():
        # This is how a model refuses to take a branch, so it is an error only once the branch is taken.
        builder.emit("flow.require", (), {"not_negative": -1, "message": message, "values": ()}, ())
    else:
        nn.require_all(holds, message)


class _FormChanged(Exception):
    """A list needs more tensors than its region was being built with."""


class _Boundary:
    """Turns items into the tensors that cross the edge of a region, and back."""

    def __init__(self, visible: Set[Symbol] = frozenset()) -> None:
        self._visible = visible
        self._first: Sequence[Item] | None = None
        self._forms: dict[int, Form] = {}

    def build(self, emit: Callable[[], Sequence[Value]]) -> list[Item]:
        """Emit a branch or a loop, as often as it takes for the forms of its lists to settle."""
        while True:
            try:
                return self.items(emit())
            except _FormChanged:
                continue

    def tensors(self, items: Sequence[Item]) -> list[Value]:
        self._first = items if self._first is None else self._first
        check(len(items) == len(self._first), "the branches give different numbers of results")
        earlier, values = dict(self._forms), []
        for position, (item, first) in enumerate(zip(items, self._first, strict=True)):
            if isinstance(item, TensorList) and isinstance(first, TensorList):
                form = self._outer_form(item.form)
                self._forms[position] = self._forms.get(position, form).covering(form)
                values += item.in_form(self._forms[position]).tensors()
            elif isinstance(item, Value) and isinstance(first, Value):
                values.append(item)
            elif item is not first:
                raise UnsupportedError(f"result {position} is not the same kind of thing on every path")
        if earlier and earlier != self._forms:
            raise _FormChanged
        return values

    def items(self, values: Sequence[Value]) -> list[Item]:
        remaining = iter(values)

        def rebuilt(position: int, item: Item) -> Item:
            if isinstance(item, TensorList):
                return item.with_tensors(self._forms[position], remaining)
            return next(remaining) if isinstance(item, Value) else item

        return [rebuilt(position, item) for position, item in enumerate(self._first or ())]

    def _outer_form(self, form: Form) -> Form:
        """The form with 0 for each size that has no meaning outside the region. Such a buffer grows later."""
        if form.element is None:
            return form
        return replace(form, element=tuple(0 if self._is_inner(size) else size for size in form.element))

    def _is_inner(self, size: Dim) -> bool:
        return any(symbol.kind is not Kind.NAMED for symbol in symbols_of(size) - self._visible)


def _truth(x: Value) -> Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    return arith.cast(x, BOOL) if x.rank == 0 else arith.scalar(x.size, I64) > 0


@converts("Case")
def case(op: TfOp) -> list[Item]:
    boundary, blocks, selector = _Boundary(), op.node.blocks, op.input(0)
    check(blocks, "it has no branches")

    def run(block: Block) -> list[Item]:
        results = enumerate(op.translation.run(block))
        return [item if Tensor(op.node, k) in op.translation.read else None for k, item in results]

    if "then_branch" in op.node.attributes:
        selector = _truth(selector)
    index = arith.cast(tensor.conform(selector, ()), I64)
    # An index that is out of range selects the last branch.
    index = arith.where(index < 0, len(blocks), index)
    if index.constant is not None:
        return run(blocks[min(index.constant.item(), len(blocks) - 1)])

    def choose(first: int, count: int) -> Sequence[Value]:
        if count == 1:
            return boundary.tensors(run(blocks[first]))
        half = count // 2
        is_later = selector if selector.dtype == BOOL else index >= first + half
        return flow.if_(is_later, lambda: choose(first + half, count - half), lambda: choose(first, half))

    try:
        return boundary.build(lambda: choose(0, len(blocks)))
    except UnsupportedOps:
        # A flag such as `is_training` guards ops that inference never runs, so its value is waited for.
        if op.node.inputs[0].source().node in op.translation.program.inputs:
            raise flow.NotStatic(selector, "the choice of a branch with unsupported ops") from None
        raise


@converts("While")
def while_(op: TfOp) -> list[Item]:
    node, translation = op.node, op.translation
    condition, body = node.blocks
    # TensorFlow passes weights through a loop as if they changed. Here they stay outside, and constant.
    changing = [
        k
        for k, result in enumerate(body.results)
        if Tensor(node, k) in translation.read and result.source() != Tensor(node, k)
    ]

    def with_changed(items: Sequence[Item]) -> list[Item]:
        changed = dict(zip(changing, items, strict=True))
        return [changed.get(k, item) for k, item in enumerate(op.items)]

    def run(block: Block, items: Sequence[Item]) -> list[Item]:
        translation.results[node] = with_changed(items)
        return translation.run(block)

    def goes_on(items: Sequence[Item]) -> Value:
        (truth,) = run(condition, items)
        check(isinstance(truth, Value), "the condition is not a tensor")
        return _truth(truth)

    def step(*values: Value) -> list[Value]:
        results = run(body, boundary.items(values))
        following = [results[k] for k in changing]
        tensors = boundary.tensors(following)
        return [goes_on(following), *tensors]

    initial = [op.items[k] for k in changing]
    boundary = _Boundary(symbols_of(*(n for item in op.items if isinstance(item, Value) for n in item.shape)))
    starts = goes_on(initial)
    return with_changed(boundary.build(lambda: flow.while_(starts, boundary.tensors(initial), step)))
