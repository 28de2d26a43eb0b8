"""How a stage of the `tile` dialect is vectorised, blocked and shared among threads.

A stage's `schedule` is a list of strategies, such as `[vectors{lanes = [8]}]`, of which the first whose
`when` is not negative runs. One that cannot be right is refused. None can change what the stage computes, but
for the order of a float sum.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.dialects import tile
from stepwell.dialects.define import check
from stepwell.ir import Dim, Expr, Op, dims
from stepwell.ir.records import Record
from stepwell.ir.types import is_float

_MOST_LANES = 1024
_MOST_UNROLLED = 256


def _check_counts(record: Record, *names: str, most: int = dims.MAX_SIZE) -> None:
    for name in names:
        given = getattr(record, name)
        counts = given if isinstance(given, tuple) else (1 if given is None else given,)
        check(counts and all(1 <= count <= most for count in counts), f"{name} must be from 1 to {most}")


def covering(widths: Sequence[int], size: Dim, piece: int | None = None) -> tuple[int, ...]:
    """The widths that cover an axis, or each `piece` of it: those of use, and one for what is left."""
    if not isinstance(size, int) or (piece is not None and size > piece and piece % widths[0]):
        is_covered = piece is None and all(each % widths[-1] == 0 for each in (*widths, size))
        return tuple(widths if is_covered else dict.fromkeys([*widths, 1]))
    used = []
    for width in widths:
        if size >= width:
            used.append(width)
            size %= width
    return (*used, size) if size else tuple(used) or (1,)


def _is_power_of_two(count: int) -> bool:
    return count & (count - 1) == 0


@dataclass(frozen=True, kw_only=True)
class Tasks(Record):
    """How threads share the points of a stage."""

    split: int
    """A task has one position on each loop outside the loop of this number."""
    chunk: int
    """The steps of that loop in a task."""
    cycles: float
    """The cost of one point."""


@dataclass(frozen=True, kw_only=True)
class Strategy(Record):
    """The fields that every strategy has."""

    when: int | Expr = 0
    """The strategy serves the sizes at which this is not negative."""
    lanes: tuple[int, ...]
    """The widths of vector that cover the innermost loop, widest first. What they leave over is one more
    vector if its size is fixed, and goes lane by lane if not."""
    sum_terms: int = 4096
    """How many terms of a float sum are added up before they join its total. In one running float32 total, a
    million terms of 0.1 come out 1% wrong; in runs of 4,096, 0.004%."""

    @property
    def uses_threads(self) -> bool:
        raise NotImplementedError

    def check(self, stage: Op) -> None:
        """Raise a `ModelError` unless the strategy is right for this stage."""
        raise NotImplementedError

    def check_widths(self) -> None:
        _check_counts(self, "lanes", most=_MOST_LANES)
        _check_counts(self, "sum_terms")


@dataclass(frozen=True, kw_only=True)
class Vectors(Strategy):
    """One loop for each axis, with vectors along the last."""

    sum_runs: int = 256
    """A reduction of more terms than this goes in about as many runs, each of from a quarter as many terms to
    `sum_terms`. Both the runs and their total then stay short."""
    sum_lanes: tuple[int, ...] = (1,)
    """As `lanes`, for a reduction outside the vectors, which is vectorised along its own last axis. A sort
    skips the first of these at once, if none of them is a candidate."""
    tasks: Tasks | None = None
    """None to stay on one thread."""

    @property
    def uses_threads(self) -> bool:
        return self.tasks is not None

    def loops(self, stage: Op) -> list[tile.Axis]:
        """The axes that become loops, from the outermost in."""
        return tile.axes_of(stage)

    def check(self, stage: Op) -> None:
        check(stage.name != "tile.product", f"a product cannot be scheduled as {self.kind()}")
        self.check_widths()
        _check_counts(self, "sum_lanes", most=_MOST_LANES)
        _check_counts(self, "sum_runs")
        loops = self.loops(stage)
        if self.tasks is not None:
            _check_counts(self.tasks, "chunk")
            check(0 <= self.tasks.split < len(loops) and self.tasks.cycles >= 0, "the tasks split no loop")
            check(stage.name != "tile.scatter", "updates may meet, so a scatter runs in order")
        if self.lanes != (1,):
            check(loops and can_vectorize(stage, loops[-1]), f"this {stage.name} cannot be vectorised")


def can_vectorize(stage: Op, axis: tile.Axis) -> bool:
    """Whether the points along an axis may be computed at once."""
    if stage.name != "tile.scatter":
        return stage.name != "tile.sort"
    variables = tile.Variables()
    has_one_target = not any(variables.depends(index, axis) for index in stage.regions[0].yielded[1:])
    return has_one_target and dims.coefficient(stage["address"], axis.variable) not in (None, 0)


@dataclass(frozen=True, kw_only=True)
class Windows(Vectors):
    """As `vectors`, for several neighbours on the last axis but one, which share their windows' loads."""

    pixels: int
    """How many neighbours."""
    stride: int | None = None
    """How many taps lie between their windows. It orders the loads."""

    def check(self, stage: Op) -> None:
        check(stage.name == "tile.map" and len(stage["axes"]) >= 2, f"{self.kind()} needs a map of two axes")
        super().check(stage)
        _check_counts(self, "pixels", most=_MOST_UNROLLED)


@dataclass(frozen=True, kw_only=True)
class Transposed(Windows):
    """As `windows`, with vectors along an earlier axis. Each square is transposed in registers."""

    axis: int
    """The axis that goes innermost, because the loads run along it."""

    def loops(self, stage: Op) -> list[tile.Axis]:
        axes = tile.axes_of(stage)
        check(0 <= self.axis < len(axes) - 1, "the axis to turn must come before the last")
        return [*axes[: self.axis], *axes[self.axis + 1 :], axes[self.axis]]


@dataclass(frozen=True, kw_only=True)
class Unrolled(Vectors):
    """As `vectors`, with some short axes written out in the innermost loop, where their points share work."""

    axes: tuple[int, ...]
    """Those axes."""

    def loops(self, stage: Op) -> list[tile.Axis]:
        return [axis for k, axis in enumerate(tile.axes_of(stage)) if k not in self.axes]

    def check(self, stage: Op) -> None:
        axes = tile.axes_of(stage)
        are_axes = len(set(self.axes) & set(range(len(axes)))) == len(self.axes)
        check(stage.name == "tile.map" and are_axes, "unrolled needs a map that has those axes")
        points = dims.product(axes[k].size for k in self.axes)
        check(isinstance(points, int) and points <= _MOST_UNROLLED, "only short, fixed axes can be unrolled")
        super().check(stage)


@dataclass(frozen=True, kw_only=True)
class Panels(Strategy):
    """A product, by the microkernel. A task takes a chunk of rows across a block of columns. `lanes` serve
    the epilogue."""

    sum_lanes: int
    """The columns in one of the microkernel's vectors."""
    heights: tuple[int, ...]
    """The rows of the register tiles that cover the rows, as `lanes` cover an axis."""
    spans: tuple[int, ...]
    """For each height, how many panels its tile spans."""
    panels: int
    """The panels in a block."""
    chunk: int | None = None
    """The tiles of rows in a task, or none for all of them."""
    unroll: int = 1
    """The steps of the sum in one turn of the tallest tile's loop."""
    period: int = 1
    """The least steps in one turn of any loop that reads the panels' formula, which make its shifts fixed."""
    flattened: int = 1
    """How many of the last row axes are tiled as one."""
    blocks_outermost: bool = False
    """Whether all rows pass over one block before the next."""
    depth_axis: int = 0
    """With `depth_steps`, the summed axis that is cut into pieces. Those before it are taken step by step."""
    depth_steps: int | None = None
    """The steps in a piece, which all of a task's rows pass over before the next. None not to cut the sum."""
    copies: bool = False
    """Whether each piece of a block is first copied out of its formula into panels."""
    copies_along_depth: bool = False
    """Whether that copy reads vectors along the summed axis, and transposes them."""
    spreads_group: bool = False
    """Whether a group's members lie side by side in the vectors, each with a sum of its own until the end."""
    scales_sums: bool = False
    """Whether a scale that a group's members share multiplies their sum, and not each of them."""
    turns_result: bool = False
    """Whether a task's sums are transposed, so that the epilogue's vectors run along the last of the rows."""
    finishes_tiles: bool = False
    """Whether a whole tile of the first height runs the epilogue on its registers, with no buffer between."""
    prefetches_panels: bool = False
    """Whether the next piece or block is fetched while rows pass over this one."""
    lookahead: int | None = None
    """For panels that are not packed: a copy, or a tile of less than full height, fetches what lies this
    many steps ahead of what it reads. A transposing copy fetches this many columns ahead."""
    prefetches_result: bool = False
    """Whether what the epilogue reads and writes is fetched while its sums are computed."""
    cycles: int | None = None
    """The cost of one tile of rows across a block. None to stay on one thread."""

    @property
    def uses_threads(self) -> bool:
        return self.cycles is not None

    @property
    def keeps_sums(self) -> bool:
        """Whether the epilogue waits for all of a task's tiles."""
        return self.depth_steps is not None or self.turns_result

    def check(self, stage: Op) -> None:
        check(stage.name == "tile.product", f"only a product can be scheduled as {self.kind()}")
        product, width = tile.Product.of(stage), stage["width"]
        self.check_widths()
        _check_counts(self, "heights", "spans", "sum_lanes", "unroll", "period", most=_MOST_UNROLLED)
        _check_counts(self, "panels", "chunk", "depth_steps", "lookahead")
        _check_counts(self, "flattened", most=len(product.rows))
        fills_panel = _is_power_of_two(self.sum_lanes) and self.sum_lanes > 1 and width % self.sum_lanes == 0
        check(fills_panel, f"sum_lanes must be a power of two that divides the panel's {width} columns")
        check(len(self.spans) == len(self.heights), "each height needs a span")
        check(list(self.heights) == sorted(set(self.heights), reverse=True), "the heights must fall")
        check(self.chunk is not None or not self.keeps_sums, "sums that wait for the epilogue need a chunk")
        check(self.flattened == 1 or not self.turns_result, "a turned result runs along one axis of rows")
        is_plain = not self.keeps_sums and self.spans[0] == 1 and self.lanes == (self.sum_lanes,)
        check(is_plain or not self.finishes_tiles, "finishes_tiles needs whole sums, one panel and its lanes")
        check(0 <= self.depth_axis < len(product.depth), "depth_axis must be a summed axis")
        has_whole_panels = stage["padded"] or dims.proven(dims.equal(product.columns.size % width, 0))
        check(self.copies or has_whole_panels, "a last panel that is not whole must be copied")
        check(not self.copies or stage["padded"] or not product.has_dots, "dots copy only padded panels")
        can_scale = product.scaled_panel() is not None and not self.copies
        check(can_scale or not self.scales_sums, "scales_sums needs panels with scales, read in place")
        can_spread = is_float(product.row.dtype) and product.group_size in (2, 4, 8)
        check(can_spread or not self.spreads_group, "only 2, 4 or 8 floats can be spread")
        is_read_plainly = not self.copies and not self.scales_sums
        check(is_read_plainly or not self.spreads_group, "a spread group is neither copied nor scaled")
        check(self.copies or not self.copies_along_depth, "copies_along_depth needs copies")
        check(product.group_size == 1 or not self.copies_along_depth, "groups are not transposed")
