"""Writes a group as a stage, which computes one box of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from stepwell.dialects import tile
from stepwell.dialects.define import replaced
from stepwell.dialects.tile import Axis
from stepwell.ir import Dim, Op, Region, Shape, Value, attributes, builder, dims
from stepwell.ir.dims.polynomial import Symbol, symbols_of
from stepwell.ir.types import I64
from stepwell.lowering.kernels.groups import domain_of, product_in
from stepwell.lowering.kernels.positions import destination_of, factor_positions, summed_sizes
from stepwell.lowering.tiles.bends import Map, cut_at_bends
from stepwell.lowering.tiles.formulas import Formulas, Storage


class Span(NamedTuple):
    """A box's part of one axis."""

    first: Dim
    length: Dim


def whole(shape: Shape) -> list[Span]:
    return [Span(0, size) for size in shape]


class Stages:
    """Writes the stages of one kernel."""

    def __init__(self, numbers: Iterator[int]) -> None:
        """`numbers` names the kernel's positions."""
        self.numbers = numbers

    def compute(
        self, body: Region, operands: Sequence[Storage], result: Storage, box: Sequence[Span]
    ) -> None:
        """Compute a group over a box of what it loops over."""
        formulas = Formulas(dict(zip(body.arguments, operands, strict=True)), builder.current().location)
        root = body.yielded[0].op
        if root is not None and root.name == "kernel.only_where":
            condition = self._is_needed(formulas, body, box)
            stages = builder.build_region((), lambda: self._compute(formulas, body, result, box))
            tile.emit("tile.when", (), [condition, stages])
        else:
            self._compute(formulas, body, result, box)

    def _compute(
        self, formulas: Formulas, body: Region, result: Storage, box: Sequence[Span]
    ) -> Sequence[Value]:
        root = body.yielded[0].op
        if product := product_in(body):
            self._product(formulas, body, product, result, box)
        elif root is not None and root.name == "tensor.scatter":
            self._scatter(formulas, root, result)
        elif root is not None and root.name in ("tensor.scan", "tensor.argsort"):
            self._along_axis(formulas, root, result)
        else:
            axes, position = _axes_over(formulas, box)
            formula = formulas.region(lambda: [formulas.element(body.yielded[0], position)])
            for part in cut_at_bends(Map(formula, axes, result.address(position))):
                self._emit("tile.map", result, [part.formula], axes=part.axes, address=part.address)
        return ()

    def _is_needed(self, formulas: Formulas, body: Region, box: Sequence[Span]) -> Region:
        """The formula for whether any element of the box is needed, over the axes that matter."""
        axes, position = _axes_over(formulas, box)
        only_where = body.yielded[0].op
        assert only_where is not None

        def is_needed() -> Value:
            return formulas.element(only_where.operands[1], destination_of(body, domain_of(body), position))

        (trial,) = formulas.region(lambda: [is_needed()]).yielded
        axes = [axis for axis in axes if tile.Variables().depends(trial, axis)]
        condition = formulas.region(lambda: [formulas.reduced(is_needed, axes, "max")])
        self._name_positions([condition], {})
        return condition

    def _along_axis(self, formulas: Formulas, op: Op, result: Storage) -> None:
        (x,) = op.operands
        axis = op.attributes.get("axis", x.rank - 1)
        along = formulas.axis(x.shape[axis])
        axes, others = formulas.axes(replaced(x.shape, axis))
        position = (*others[:axis], along.variable, *others[axis:])
        formula = formulas.region(lambda: [formulas.element(x, position)])
        loops: dict[str, Any] = {"axes": axes, "along": [along], "address": result.address(position)}
        if op.name == "tensor.scan":
            self._emit("tile.scan", result, [formula], **loops, combine=op["combine"])
        else:
            self._emit(
                "tile.sort",
                result,
                [formula],
                **loops,
                descending=op["descending"],
                count=op.result.shape[-1],
            )

    def _scatter(self, formulas: Formulas, op: Op, result: Storage) -> None:
        _, updates, *indices = op.operands
        axes, position = formulas.axes(updates.shape)
        targets, touched = formulas.targets(op, position)

        def update_and_indices() -> list[Value]:
            found = [formulas.converted(formulas.element(index, position), I64) for index in indices]
            return [formulas.element(updates, position), *found]

        formula = formulas.region(update_and_indices)
        address = result.address(touched)
        self._emit(
            "tile.scatter",
            result,
            [formula],
            axes=axes,
            targets=targets,
            address=address,
            combine=op["combine"],
        )

    def _product(
        self, formulas: Formulas, body: Region, op: Op, result: Storage, box: Sequence[Span]
    ) -> None:
        kept_axes, kept = _axes_over(formulas, box[:-1])
        shared = tuple(kept[axis] for axis in op["batch"])
        batch = [axis for axis in kept_axes if axis.variable.atom in symbols_of(*shared)]
        rows = [axis for axis in kept_axes if axis not in batch] or [formulas.axis(1)]
        columns = formulas.axis(box[-1].length)
        column = box[-1].first + columns.variable

        *outer_sizes, step_count, group_size = summed_sizes(op)
        outer_depth, outer_steps = formulas.axes(outer_sizes)
        steps, group = formulas.axis(step_count), formulas.axis(group_size)
        term = steps.variable * group_size + (group.variable if group_size != 1 else 0)
        read_at = factor_positions(op, (*kept, column), outer_steps, term)
        destination = destination_of(body, op.result, (*kept, column))

        def epilogue() -> list[Value]:
            formulas.start_from_sum(op.result, [*batch, *rows, columns])
            return [formulas.element(body.yielded[0], destination)]

        regions = [
            formulas.region(lambda: list(map(formulas.element, op.operands[0::2], read_at[0::2]))),
            formulas.region(lambda: list(map(formulas.element, op.operands[1::2], read_at[1::2]))),
            formulas.region(epilogue),
        ]
        self._emit(
            "tile.product",
            result,
            regions,
            batch=batch,
            axes=rows,
            columns=[columns],
            depth=[*outer_depth, formulas.shortened(steps)],
            group=[group],
            width=op["width"],
            padded=op["padded"],
            address=result.address(destination),
            needed=dims.substitute(op["needed"], dims.bind(dims.indices(op.operands[0].rank), read_at[0])),
        )

    def fill_border(
        self, result: Storage, box: Sequence[Span], interior: Sequence[Span], fill: float
    ) -> None:
        """Fill a box but for its interior: on each axis, both ends of what earlier axes left."""
        for axis, (outer, inner) in enumerate(zip(box, interior, strict=True)):
            end = inner.first + inner.length
            before = Span(outer.first, inner.first - outer.first)
            after = Span(end, outer.first + outer.length - end)
            for ends in [[before, after]] if before.length == after.length else [[before], [after]]:
                if ends[0].length != 0:
                    self._fill(result, [*interior[:axis], ends[0], *box[axis + 1 :]], axis, ends, fill)

    def _fill(
        self, result: Storage, box: Sequence[Span], axis: int, ends: Sequence[Span], fill: float
    ) -> None:
        formulas = Formulas({}, builder.current().location)
        outer_axes, outer = _axes_over(formulas, box[:axis])
        end_axes, (end,) = formulas.axes([len(ends)])
        inner_axes, (index, *inner) = _axes_over(formulas, box[axis:])
        position = (*outer, index + end * (ends[-1].first - ends[0].first), *inner)
        dtype = result.buffer.dtype
        formula = formulas.region(lambda: [formulas.constant(dtype.type(fill).item(), dtype)])
        axes = [*outer_axes, *end_axes, *inner_axes]
        self._emit("tile.map", result, [formula], axes=axes, address=result.address(position))

    def _emit(self, name: str, result: Storage, regions: Sequence[Region], **given: Any) -> None:
        stated = attributes.normalize(given)
        stated = self._name_positions(regions, stated)
        tile.emit(name, [result.buffer], regions, **stated)

    def _name_positions(self, regions: Sequence[Region], stage: dict[str, Any]) -> dict[str, Any]:
        """Join the axes that run on from one into the next, and number those that are left."""
        names: dict[Symbol, Dim] = {}

        def numbered(axes: Sequence[Any], *, may_join: bool) -> tuple[Any, ...]:
            names.update(dict.fromkeys(symbols_of(*(variable for variable, _ in axes)), 0))
            kept = [Axis(*axis) for axis in axes]
            kept = _coalesced(kept, addresses) if may_join else kept
            names.update(
                dims.bind([axis.variable for axis in kept], [dims.index(next(self.numbers)) for _ in kept])
            )
            return tuple(map(tuple, kept))

        ops = [op for region in regions for op in region.walk()]
        addresses = {
            stage.get("address", 0),
            stage.get("needed", 0),
            *(dim for op in ops for dim in tile.dims_in(op)),
        }
        for key in tile.AXIS_LISTS:
            if key in stage:
                stage[key] = numbered(stage[key], may_join=key != "targets")
        for op in ops:
            if op.regions:
                op.attributes["axes"] = numbered(op["axes"], may_join=op.name == "tile.reduce")
        for op in ops:
            op.attributes = attributes.substitute(op.attributes, names)
        named: dict[str, Any] = attributes.substitute(stage, names)
        return named


def _axes_over(formulas: Formulas, box: Sequence[Span]) -> tuple[list[Axis], Shape]:
    axes, offsets = formulas.axes(span.length for span in box)
    return axes, tuple(span.first + offset for span, offset in zip(box, offsets, strict=True))


def _coalesced(axes: Sequence[Axis], addresses: set[Dim]) -> list[Axis]:
    """The axes, with neighbours joined where every address runs on from one into the other."""
    kept: list[Axis] = []
    for axis in axes:
        if kept and all(tile.runs_on(address, kept[-1], axis) for address in addresses):
            axis = Axis(axis.variable, kept.pop().size * axis.size)
        kept.append(axis)
    return kept
