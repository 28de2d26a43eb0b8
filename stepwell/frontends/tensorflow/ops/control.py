"""Conditionals, loops, assertions, and the ops that only pass their inputs on."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.define import check
from stepwell.frontends import control
from stepwell.frontends.converters import UnsupportedOps
from stepwell.frontends.tensorflow.nodes import Block, Tensor
from stepwell.frontends.tensorflow.translation import Item, TfOp, Variable, converts
from stepwell.ir import Value, builder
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


def _truth(x: Value) -> Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    return arith.cast(x, BOOL) if x.rank == 0 else arith.scalar(x.size, I64) > 0


def _values(variables: Sequence[Variable]) -> list[Item]:
    return [variable.value for variable in variables]


def _restore(variables: Sequence[Variable], items: Sequence[Item]) -> list[Item]:
    """Give variables the values that some items start with, and give the rest of those."""
    for variable, value in zip(variables, items, strict=False):
        variable.value = value
    return list(items[len(variables) :])


@converts("Case")
def case(op: TfOp) -> list[Item]:
    blocks, selector = op.node.blocks, op.input(0)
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
    written = op.translation.written_inside(op.node)
    before = _values(written)

    def choose(first: int, count: int) -> list[Item]:
        if count == 1:
            _restore(written, before)
            results = run(blocks[first])
            return [*_values(written), *results]
        half = count // 2
        is_later = selector if selector.dtype == BOOL else index >= first + half
        return control.branch(
            is_later, lambda: choose(first + half, count - half), lambda: choose(first, half)
        )

    try:
        return _restore(written, choose(0, len(blocks)))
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
    written = translation.written_inside(node)

    def with_changed(items: Sequence[Item]) -> list[Item]:
        changed = dict(zip(changing, items, strict=True))
        return [changed.get(k, item) for k, item in enumerate(op.items)]

    def run(block: Block, items: Sequence[Item]) -> list[Item]:
        translation.results[node] = with_changed(items)
        return translation.run(block)

    def tested(items: Sequence[Item]) -> tuple[Value, list[Item]]:
        """Whether the loop goes on, and all that it carries."""
        (truth,) = run(condition, items)
        check(isinstance(truth, Value), "the condition is not a tensor")
        return _truth(truth), [*_values(written), *items]

    def step(carried: list[Item]) -> tuple[Value, list[Item]]:
        results = run(body, _restore(written, carried))
        return tested([results[k] for k in changing])

    return with_changed(_restore(written, control.loop(*tested([op.items[k] for k in changing]), step)))
