"""Branches and loops over whatever a format's values are: tensors, lists, and things that never change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from stepwell.dialects import arith, flow, nn, shapes, tensor
from stepwell.dialects.define import check
from stepwell.errors import ModelError, UnsupportedError
from stepwell.frontends.lists import Form, TensorList, Unrolled
from stepwell.ir import Dim, Region, TensorType, Value, builder, dims
from stepwell.ir.dims.polynomial import Kind, symbols_of

Item: TypeAlias = Any
"""A Value, a TensorList, a blank, or anything else that is the same object on every path."""

Branch = Callable[[], Sequence[Item]]
Body = Callable[[list[Item]], tuple[Value, Sequence[Item]]]
"""Builds an iteration from the carried items. It gives the next condition, and the next items."""
IsBlank = Callable[[Item], bool]


def _is_none(item: Item) -> bool:
    return item is None


class _Boundary:
    """Turns items into the tensors that cross the edge of a region, and back.

    An item may be blank on one path, as a variable is that only the other path assigns. It is then zeros.
    """

    def __init__(self, is_blank: IsBlank) -> None:
        module = builder.current().module
        assert module is not None
        self._first_inner_symbol = module.symbol_count
        self._is_blank = is_blank
        self._first: Sequence[Item] | None = None
        self._carried: dict[int, TensorType | Form] = {}

    def admit(self, items: Sequence[Item]) -> bool:
        """Make room for the items of one more path. Says whether that changes which tensors cross."""
        self._first = items if self._first is None else self._first
        check(len(items) == len(self._first), "the branches give different numbers of results")
        before = dict(self._carried)
        for position, (item, first) in enumerate(zip(items, self._first, strict=True)):
            known = self._carried.get(position)
            if self._is_blank(item):
                continue
            if isinstance(item, TensorList) and not isinstance(known, TensorType):
                form = item.form.without(self._is_inner)
                self._carried[position] = form if known is None else known.covering(form)
            elif isinstance(item, Value) and not isinstance(known, Form):
                shape = tuple(0 if self._is_inner(size) else size for size in item.shape)
                self._carried.setdefault(position, TensorType(item.dtype, shape))
            elif item is not first:
                raise UnsupportedError(f"result {position} is not the same kind of thing on every path")
        return before != self._carried

    def tensors(self, items: Sequence[Item]) -> list[Value]:
        values = []
        for position, kind in sorted(self._carried.items()):
            item = items[position]
            if isinstance(kind, Form):
                values += kind.tensors(Unrolled() if self._is_blank(item) else item)
            elif self._is_blank(item):
                values.append(nn.full(arith.scalar(0, kind.dtype), shape=kind.shape))
            else:
                values.append(item)
        return values

    def items(self, tensors: Sequence[Value]) -> list[Item]:
        items, remaining = list(self._first or ()), iter(tensors)
        for position, kind in sorted(self._carried.items()):
            items[position] = kind.list_of(remaining) if isinstance(kind, Form) else next(remaining)
        return items

    def _is_inner(self, size: Dim) -> bool:
        """Whether a size has no meaning outside the region."""
        found = (symbol for symbol in symbols_of(size) if symbol.kind is not Kind.NAMED)
        return any(int(symbol.name) >= self._first_inner_symbol for symbol in found)


def branch(condition: Value, then: Branch, otherwise: Branch, is_blank: IsBlank = _is_none) -> list[Item]:
    """`flow.if_` for items. A branch may be meant for other shapes than these; then only taking it fails."""
    if condition.constant is not None:
        return list(then() if condition.constant.item() else otherwise())
    writer, boundary = builder.current(), _Boundary(is_blank)
    built: list[tuple[Region, Sequence[Item]]] = []
    failure: tuple[bool, ModelError] | None = None
    for is_then, build in ((True, then), (False, otherwise)):
        region = Region()
        try:
            with writer.inside(region):
                built.append((region, build()))
        except ModelError as error:
            if isinstance(error, UnsupportedError) or failure:
                raise
            failure = is_then, error

    if failure:
        is_then, cause = failure
        message = f"the branch that it takes cannot run: {cause}".replace("{}", "{ }")
        flow.require(dims.equal(tensor.to_dim(condition), int(not is_then)), message)
        region, items = built[0]
        writer.region.ops += region.ops
        return list(items)

    (_, first), (_, second) = built
    check(len(first) == len(second), "the branches give different numbers of results")
    differing = [k for k, (a, b) in enumerate(zip(first, second, strict=True)) if a is not b]
    for _, items in built:
        boundary.admit([items[k] for k in differing])
    for region, items in built:
        with writer.inside(region):
            flow.yield_(*boundary.tensors([items[k] for k in differing]))
    regions = [region for region, _ in built]
    if flow.ranks_differ(regions[0].yielded, regions[1].yielded):
        return list(then() if _is_taken(condition) else otherwise())
    chosen = dict(
        zip(differing, boundary.items(builder.emit("flow.if", [condition], {}, None, regions)), strict=True)
    )
    return [chosen.get(k, item) for k, item in enumerate(first)]


def _is_taken(condition: Value) -> bool:
    try:
        return bool(shapes.static(condition))
    except flow.NotStatic:
        return flow.taken(condition)


class _Widened(Exception):
    """A loop's items need more tensors than its body was being built with."""


def loop(condition: Value, initial: Sequence[Item], body: Body, is_blank: IsBlank = _is_none) -> list[Item]:
    """`flow.while_` for items. The body is built again until the forms of its lists have settled."""
    boundary = _Boundary(is_blank)
    boundary.admit(initial)

    def step(*tensors: Value) -> list[Value]:
        again, items = body(boundary.items(tensors))
        check(len(items) == len(initial), f"the loop's body must give back {len(initial)} values")
        if boundary.admit(items):
            raise _Widened
        return [again, *boundary.tensors(items)]

    while True:
        try:
            return boundary.items(flow.while_(condition, boundary.tensors(initial), step))
        except _Widened:
            continue
