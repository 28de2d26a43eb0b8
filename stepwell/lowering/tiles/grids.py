"""Writes a chain as a `tile.grid`, in which each stage computes its box into the thread's scratch memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stepwell.dialects import tile
from stepwell.dialects.define import check
from stepwell.dialects.tile import Axis
from stepwell.ir import Dim, Expr, Op, Region, Value, builder, dims, located
from stepwell.ir.dims.polynomial import Call, atoms_in
from stepwell.lowering.kernels.bounds import Bounds, Box, Reach, StageBounds
from stepwell.lowering.kernels.footprints import footprint_of
from stepwell.lowering.kernels.groups import assembly_of, domain_of
from stepwell.lowering.tiles.formulas import Storage
from stepwell.lowering.tiles.stages import Span, Stages


class _Cut(NamedTuple):
    """One axis of the tiles."""

    start: Dim
    length: int


class Grid:
    def __init__(self, body: Region, sizes: Sequence[int | None], stages: Stages) -> None:
        self.body = body
        self.groups = body.ops[:-1]
        self.stages = stages
        self.axes: list[Axis] = []
        self.named: dict[Dim, Expr] = {}
        self.storage: dict[Value, Storage] = {}
        self.spare: list[Value] = []
        """Scratch that no later stage reads."""
        self.pads = {group.operands[0]: group for group in self.groups if assembly_of(group)}
        shape = domain_of(self.groups[-1].regions[0]).shape
        check(len(sizes) == len(shape), f"this chain's tile needs {len(shape)} sizes")
        self.bounds = self.find_bounds(sizes)
        self.cuts = list(map(self.cut, shape, sizes, self.bounds.units))

    def find_bounds(self, sizes: Sequence[int | None]) -> Bounds:
        bounds = Bounds([size is not None for size in sizes])
        footprints = {group.result: footprint_of(group.regions[0]) for group in self.groups}
        for group in reversed(self.groups):
            interior = footprints[group.operands[0]] if assembly_of(group) else None
            bounds.add(group, footprints[group.result], interior=interior)
        return bounds

    def cut(self, size: Dim, most: int | None, unit: int) -> _Cut | None:
        if most is None:
            return None
        check(most > 0, f"a chain's tiles cannot have size {most}")
        # Which axes are whole decides what the others' tiles must be multiples of, so only now is that known.
        most = dims.round_up(most, unit)
        count = dims.ceildiv(size, most)
        self.axes.append(Axis(dims.index(next(self.stages.numbers)), count))
        return _Cut(self.axes[-1].variable * most, most)

    def name(self, dim: Dim) -> Dim:
        """A position that stands for a bound, unless that is plain enough to be part of addresses."""
        if not any(isinstance(atom, Call) for atom in atoms_in(dim)):
            return dim
        if dim not in self.named:
            self.named[dim] = dims.index(next(self.stages.numbers))
        return self.named[dim]

    def bounded(self, dim: Dim) -> Dim:
        """A dim, simplified with the knowledge that each tile's number is below the count of tiles."""
        plain = [axis.variable for axis in self.axes]
        limited = [dims.index(f"t{k}", axis.size) for k, axis in enumerate(self.axes)]
        return dims.substitute(dims.substitute(dim, dims.bind(plain, limited)), dims.bind(limited, plain))

    def write(self, operands: Sequence[Storage], result: Storage) -> None:
        self.storage = dict(zip(self.body.arguments, operands, strict=True))
        self.storage[self.groups[-1].result] = result
        region = builder.build_region((), self.write_stages)
        bounds = [Axis(position, dim) for dim, position in self.named.items()]
        tile.emit("tile.grid", (), [region], axes=self.axes, bounds=bounds)

    def write_stages(self) -> Sequence[Value]:
        last_reader = {value: group for group in self.groups for value in group.operands}
        for group in self.groups:
            with located(group.location):
                self.write_stage(group, self.bounds.stages[group])
            dead = [value for value in dict.fromkeys(group.operands) if last_reader[value] is group]
            # A pad's interior lies in the pad's own scratch, which lives on.
            self.spare += [
                self.storage[value].buffer for value in dead if value.op and value not in self.pads
            ]
        return ()

    def write_stage(self, group: Op, bounds: StageBounds) -> None:
        body = group.regions[0]
        box = self.spans(bounds.domain, domain_of(body).shape)
        if pad := assembly_of(group):
            interior = list(map(self.overlap, box, pad["low"], pad.operands[0].shape, pad["high"]))
            self.stages.fill_border(self.storage_of(group), box, interior, pad["fill"])
        else:
            operands = [self.storage[value] for value in group.operands]
            self.stages.compute(body, operands, self.storage_of(group), box)

    def storage_of(self, group: Op) -> Storage:
        """A pad's interior is written in the pad's own scratch."""
        value = group.result
        if value in self.pads and value not in self.storage:
            outer, pad = self.storage_of(self.pads[value]), assembly_of(self.pads[value])
            assert pad is not None and outer.origin is not None
            origin = tuple(start - low for start, low in zip(outer.origin, pad["low"], strict=True))
            self.storage[value] = Storage(outer.buffer, outer.strides, origin)
        elif value not in self.storage:
            box = self.bounds.stages[group].result
            sizes = list(map(self.capacity, box, value.shape))
            origin = tuple(0 if reach is None or reach.is_prefix else self.start(reach) for reach in box)
            self.storage[value] = Storage(
                self.scratch(dims.product(sizes), value), dims.row_major_strides(sizes), origin
            )
        return self.storage[value]

    def scratch(self, size: Dim, value: Value) -> Value:
        for buffer in self.spare:
            if buffer.op and buffer.dtype == value.dtype and dims.proven(size <= buffer.op["size"]):
                self.spare.remove(buffer)
                return buffer
        return tile.scratch(size=size, dtype=value.dtype)

    def cut_of(self, reach: Reach) -> _Cut:
        cut = self.cuts[reach.axis]
        assert cut is not None
        return cut

    def start(self, reach: Reach) -> Dim:
        return _scaled(self.cut_of(reach).start, reach) + reach.low

    def capacity(self, reach: Reach | None, size: Dim) -> Dim:
        return (
            size
            if reach is None or reach.is_prefix
            else _scaled(self.cut_of(reach).length, reach) + reach.halo
        )

    def spans(self, box: Box, shape: Sequence[Dim]) -> list[Span]:
        return [
            Span(0, size) if reach is None else self.span(reach, size)
            for reach, size in zip(box, shape, strict=True)
        ]

    def span(self, reach: Reach, size: Dim) -> Span:
        """The part of a reach that lies inside its axis."""
        start = self.start(reach)
        length = _scaled(self.cut_of(reach).length, reach) + reach.halo
        if reach.is_prefix:
            return Span(0, self.name(self.bounded(dims.minimum(dims.maximum(start + length, 1), size))))
        first = self.bounded(dims.maximum(start, 0))
        count = self.bounded(dims.maximum(dims.minimum(start + length, size) - first, 0))
        return Span(first if first == start else self.name(first), self.name(count))

    def overlap(self, span: Span, low: Dim, size: Dim, high: Dim) -> Span:
        """The part of a span that a pad's interior covers."""
        if (low, high) == (0, 0):
            return span
        if span == Span(0, low + size + high):
            return Span(low, size)
        end = span.first + span.length
        first = self.name(self.bounded(dims.clamp(low, span.first, end)))
        return Span(first, self.name(self.bounded(dims.clamp(low + size, first, end) - first)))


def _scaled(dim: Dim, reach: Reach) -> Dim:
    """Exact, since tiles are multiples of their units."""
    return dim * reach.scale.numerator // reach.scale.denominator
