"""Sorting. A comparator that orders by keys becomes `argsort`, and any other drives a merge sort."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.shapes import dim_of
from stepwell.frontends.stablehlo.node import Node, converts
from stepwell.frontends.stablehlo.ops.elementwise import alike, in_total_order
from stepwell.frontends.stablehlo.program import Block, Slot
from stepwell.ir import Dim, Value
from stepwell.ir.types import I64


class _Key(NamedTuple):
    slot: Slot
    is_descending: bool
    is_total: bool


class _Comparator:
    """A sort's region. Its arguments alternate between the element on the left and that on the right."""

    def __init__(self, body: Block) -> None:
        self.body = body
        self.sides: dict[Slot, set[int]] = {slot: {k % 2} for k, slot in enumerate(body.arguments)}
        self.formulas: dict[Slot, Hashable] = {
            slot: ("argument", k // 2) for k, slot in enumerate(body.arguments)
        }
        """Equal for slots that are computed in the same way, though perhaps from different sides."""
        numbers: dict[Hashable, int] = {}
        for op in body.ops:
            attributes = [
                (k, v.tobytes() if isinstance(v, np.ndarray) else repr(v)) for k, v in op.attributes.items()
            ]
            operands = [self.formulas.get(slot, slot) for slot in op.operands]
            for position, slot in enumerate(op.results):
                formula = (op.kind, position, slot.element, *attributes, *operands)
                self.formulas[slot] = numbers.setdefault(formula, len(numbers))
                self.sides[slot] = {side for operand in op.operands for side in self.sides.get(operand, ())}

    def compared(self, slot: Slot, *directions: str) -> _Key | None:
        """The key, if the slot compares the same function of both sides in one of these directions."""
        op = slot.producer
        if (
            op is None
            or op.kind != "stablehlo.compare"
            or op.attributes["comparison_direction"] not in directions
        ):
            return None
        a, b = op.operands
        sides = [self.sides.get(a), self.sides.get(b)]
        if sides not in ([{0}, {1}], [{1}, {0}]) or self.formulas[a] != self.formulas[b]:
            return None
        is_descending = (op.attributes["comparison_direction"] == "GT") != (sides[0] == {1})
        return _Key(a, is_descending, op.attributes.get("compare_type") == "TOTALORDER")

    def keys(self) -> list[_Key] | None:
        """The keys of `less(k) | (equal(k) & ...)`, most significant first."""
        keys, slot = [], self.body.results[0]
        while (last := self.compared(slot, "LT", "GT")) is None:
            either = _operands(slot, "stablehlo.or")
            both = _operands(either[1], "stablehlo.and") if either else ()
            if not both:
                return None
            key, tie = self.compared(either[0], "LT", "GT"), self.compared(both[0], "EQ")
            if not key or not tie or key.is_total != tie.is_total:
                return None
            if self.formulas[key.slot] != self.formulas[tie.slot]:
                return None
            keys.append(key)
            slot = both[1]
        return [*keys, last]


def _operands(slot: Slot, kind: str) -> Sequence[Slot]:
    return slot.producer.operands if slot.producer and slot.producer.kind == kind else ()


def _picked(x: Value, order: Value) -> Value:
    return tensor.gather(x, order, axes=[*range(x.rank - 1), None])


def _in_pairs(left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
    return [value for pair in zip(left, right, strict=True) for value in pair]


def _order_by_keys(node: Node, body: Block, rows: Sequence[Value], keys: Sequence[_Key]) -> Value:
    scope = replace(node.scope, is_lifted=True).nested()
    scope.run(body, _in_pairs(rows, rows))
    order = None
    for key in reversed(keys):  # each sort keeps ties in the order that the less significant keys gave them
        values = in_total_order(scope.items[key.slot]) if key.is_total else scope.items[key.slot]
        step = tensor.argsort(
            values if order is None else _picked(values, order), descending=key.is_descending
        )
        order = step if order is None else _picked(order, step)
    assert order is not None
    return order


def _order_by_merging(is_less: Callable[..., Sequence[Value]], rows: Sequence[Value]) -> Value:
    """Sorted runs merge in pairs: each element finds by halving how many of the other run go before it."""
    shape = rows[0].shape
    own, length = nn.positions(shape, -1), shape[-1]

    def merge(run: Value, order: Value) -> list[Value]:
        start, is_second = own - arith.rem(own, run * 2), arith.rem(own, run * 2) >= run
        other = arith.where(is_second, start, start + run)
        mine = [_picked(row, order) for row in rows]

        def search(step: Value, passed: Value) -> list[Value]:
            probe = other + passed + step - 1
            theirs = [_picked(row, probe) for row in mine]
            (is_before,), (is_after,) = is_less(*_in_pairs(theirs, mine)), is_less(*_in_pairs(mine, theirs))
            is_passed = (
                arith.where(is_second, ~is_after, is_before) & (passed + step <= run) & (probe < length)
            )
            return [step > 1, step / 2, arith.where(is_passed, passed + step, passed)]

        passed = flow.while_(run > 0, [run, nn.zeros_like(own)], search)[1]
        places = start + arith.rem(own, run) + passed
        return [
            run * 2 < length,
            run * 2,
            tensor.scatter(own, order, places, axes=[*range(len(shape) - 1), None]),
        ]

    one = arith.scalar(1, I64)
    return flow.while_(one < length, [one, own], merge)[1]


def _sorted(node: Node, body: Block, operands: Sequence[Value], axis: int) -> list[Value]:
    rows = [nn.move_axis(x, axis, -1) for x in alike(operands)]
    keys = _Comparator(body).keys()
    order = (
        _order_by_keys(node, body, rows, keys) if keys else _order_by_merging(node.on_elements(body), rows)
    )
    return [nn.move_axis(_picked(row, order), -1, axis) for row in rows]


@converts("stablehlo.sort")
def sort(node: Node) -> list[Value]:
    return _sorted(node, node.op.regions[0], node.operands, node.get("dimension", -1))


@converts("custom_call.ApproxTopK", "custom_call.stablehlo.dynamic_approx_top_k")
def approximate_top_k(node: Node) -> list[Value]:
    """It is exact. Its operands are what is sorted, as many initial values, and perhaps k."""
    count, axis = len(node.op.results), node["mhlo.backend_config"]["reduction_dim"]
    (comparator,) = node["called_computations"]
    declared = (node.op.results[0].shape or ())[axis]
    k = dim_of(node.operands[2 * count]) if declared is None else declared
    ordered = _sorted(node, node.scope.program.functions[comparator], node.operands[:count], axis)
    return [nn.slice_(x, axes=[axis], starts=[0], stops=[k]) for x in ordered]


def _k_of(node: Node) -> Dim:
    if node.kind.endswith("dynamic_top_k"):
        return dim_of(node.operands[1])
    k: int = node.get("mhlo.attributes", node.attributes)["k"]
    return k


@converts("chlo.top_k", "custom_call.mhlo.topk", "custom_call.stablehlo.dynamic_top_k")
def top_k(node: Node) -> list[Value]:
    values, positions = nn.top_k(node.x, k=_k_of(node))
    return [values, arith.cast(positions, node.op.results[1].dtype)]
