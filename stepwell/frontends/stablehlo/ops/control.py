"""Calls, branches, loops, tuples, and the checks that JAX makes of symbolic shapes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.shapes import dim_of
from stepwell.errors import quoted
from stepwell.frontends.stablehlo.node import CONVERTERS, Item, Node, converts, leaves, rebuilt
from stepwell.frontends.stablehlo.program import Block
from stepwell.frontends.stated import Stated
from stepwell.ir import Value
from stepwell.ir.types import I32

_PLACEHOLDER = re.compile(r"\{(\d+)\}")


@converts("func.call")
def call(node: Node) -> Sequence[Item]:
    return node.call(node["callee"])


@converts("stablehlo.composite")
def composite(node: Node) -> Item:
    """A named op with a function that stands in for it, which is used unless the name has a converter."""
    if node["name"] not in CONVERTERS.converters:
        return node.call(node["decomposition"])
    attributes = Stated("attribute", node.get("composite_attributes", {}))
    named = replace(node, op=replace(node.op, kind=node["name"]), attributes=attributes)
    results = CONVERTERS.converters[named.kind](named)
    CONVERTERS.require_read(named.kind, named.stated)
    return results


def _chosen(node: Node, index: Value, branches: Sequence[Block], first: int = 0) -> list[Item]:
    """The results of the branch that `index` counts to, where `branches` are those from `first` on."""
    if len(branches) == 1:
        return node.scope.nested().run(branches[0], ())
    middle, results = len(branches) // 2, list[Item]()

    def among(part: Sequence[Block], start: int) -> list[Value]:
        results[:] = _chosen(node, index, part, start)
        return leaves(results)

    values = flow.if_(
        index < first + middle,
        lambda: among(branches[:middle], first),
        lambda: among(branches[middle:], first + middle),
    )
    return rebuilt(results, values)


@converts("stablehlo.case")
def case(node: Node) -> Sequence[Item]:
    """An index that is out of range takes the last branch."""
    return _chosen(node, arith.where(node.x < 0, len(node.op.regions), node.x), node.op.regions)


@converts("stablehlo.if")
def if_(node: Node) -> Sequence[Item]:
    return _chosen(node, arith.cast(~node.x, I32), node.op.regions)


@converts("stablehlo.while")
def while_(node: Node) -> Sequence[Item]:
    """What the body hands on unchanged is not carried, so that weights and sizes stay known inside it."""
    condition, body = node.op.regions
    moving = [k for k, slot in enumerate(body.arguments) if body.results[k] is not slot]
    initial = [node.items[k] for k in moving]

    def with_carried(values: Sequence[Value]) -> list[Item]:
        carried = dict(zip(moving, rebuilt(initial, values), strict=True))
        return [carried.get(k, item) for k, item in enumerate(node.items)]

    def goes_on(values: Sequence[Value]) -> Value:
        holds: Value = node.scope.nested().run(condition, with_carried(values))[0]
        return holds

    def step(*values: Value) -> list[Value]:
        results = node.scope.nested().run(body, with_carried(values))
        ends = zip(leaves([results[k] for k in moving]), values, strict=True)
        following = [
            tensor.conform(end, start.shape, "a loop changes a size to {} from {}") for end, start in ends
        ]
        return [goes_on(following), *following]

    return with_carried(flow.while_(goes_on(leaves(initial)), leaves(initial), step))


@converts("stablehlo.tuple")
def tuple_(node: Node) -> Sequence[Item]:
    return [tuple(node.items)]


@converts("stablehlo.get_tuple_element")
def get_tuple_element(node: Node) -> Sequence[Item]:
    return [node.items[0][node["index"]]]


@converts("stablehlo.create_token", "stablehlo.after_all")
def token(node: Node) -> Sequence[Item]:
    return [()]


@converts(
    "stablehlo.optimization_barrier",
    "sdy.sharding_constraint",
    "sdy.reshard",
    "custom_call.Sharding",
    "custom_call.LayoutConstraint",
    "custom_call.annotate_device_placement",
)
def unchanged(node: Node) -> Sequence[Item]:
    """Hints to a compiler for several devices."""
    return node.items


@converts("stablehlo.partition_id", "stablehlo.replica_id")
def device_number(node: Node) -> Value:
    return arith.scalar(0, node.dtype)


@converts("custom_call.shape_assertion")
def shape_assertion(node: Node) -> None:
    holds, *shown = node.operands
    text = quoted(node["error_message"].partition(" Please see ")[0])[1:-1].replace("{}", "{ }")
    values = [dim_of(shown[int(position)]) for position in _PLACEHOLDER.findall(text)]
    flow.require(dim_of(holds) >= 1, _PLACEHOLDER.sub("{}", text), *values)
