"""The `tile` dialect: kernels as stages over boxes, with a formula for each element.

A kernel is a function of buffers and sizes. A stage runs over `axes`, which are pairs of a position such as
#0 and its count, and writes at an `address` of its buffer. Its region is the formula for one element: `arith`
on scalars that are loaded from addresses. In a `tile.grid`, stages hand boxes on through their thread's
scratch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from stepwell.dialects.define import check, primitive, register, statement
from stepwell.dialects.kernel import Matrix
from stepwell.dialects.memory import check_writable
from stepwell.dialects.tensor import COMBINERS
from stepwell.ir import Dim, DType, Expr, Op, Region, Value, attributes, builder, dims
from stepwell.ir.core import DEFINITIONS, OpDef
from stepwell.ir.dims.polynomial import Kind, Symbol, symbols_of
from stepwell.ir.types import BOOL, F32, I32, I64, BufferType, RegisterType, Type, is_float, sum_dtype

STAGES = frozenset(["tile.map", "tile.scan", "tile.sort", "tile.scatter", "tile.product"])
"""The ops that write a buffer. Each needs a `schedule` before it can become loops."""

AXIS_LISTS = ("batch", "axes", "columns", "along", "targets", "depth", "group", "bounds")
"""The attributes that give positions."""


class Axis(NamedTuple):
    variable: Expr
    size: Dim


def axes_of(op: Op, key: str = "axes") -> list[Axis]:
    return [Axis(*pair) for pair in op[key]]


def positions_of(op: Op) -> list[Dim]:
    """The positions that an op runs over."""
    return [variable for key in AXIS_LISTS for variable, _ in op.attributes.get(key, ())]


def _define(name: str, *, is_pure: bool = False) -> Callable[[Callable[..., list[Type]]], None]:
    """Declare an op that has regions, from its type rule. That takes the operands, then the regions."""

    def declare(rule: Callable[..., list[Type]]) -> None:
        def infer(op: Op) -> list[Type]:
            positions = [dims.as_symbol(position) for position in positions_of(op)]
            check(
                all(symbol and symbol.kind is Kind.INDEX for symbol in positions), "an axis needs a position"
            )
            check(len(set(positions)) == len(positions), "two axes have one position")
            types = rule(*op.operands, *op.regions, **op.attributes)
            if op.attributes.get("schedule") is not None:
                check_schedule(op)
            return types

        register(OpDef(name, rule, infer, is_pure=is_pure, binds=positions_of))

    return declare


def emit(name: str, operands: Sequence[Value], regions: Sequence[Region], **given: Any) -> Sequence[Value]:
    """Emit one of the ops that have regions."""
    stated = attributes.normalize(given)
    unstated = {key: value for key, value in DEFINITIONS[name].defaults.items() if key not in stated}
    return builder.emit(name, operands, stated | unstated, None, regions)


def check_schedule(stage: Op) -> None:
    variants = stage["schedule"]
    is_list = isinstance(variants, tuple) and all(hasattr(variant, "check") for variant in variants)
    check(is_list and variants, "a schedule is a list of one or more strategies")
    check(dims.proven(variants[-1].when >= 0), "the last variant of a schedule must serve every size")
    for variant in variants:
        variant.check(stage)


def _element_of(formula: Region, buffer: Value | None = None) -> Value:
    element = formula.yielded[0]
    check(element.type == RegisterType(element.dtype), "a formula gives a scalar")
    check(buffer is None or buffer.type == BufferType(element.dtype), "the formula does not fit the buffer")
    return element


# Kernels


@statement("tile.launch")
def launch(*tensors: Value, callee: str, sizes: Sequence[Dim]) -> None:
    """Run a kernel on the memory of these tensors, the last of which it writes, and on these sizes."""
    check_writable(tensors[-1])


@_define("tile.grid")
def grid(
    body: Region, *, axes: Sequence[Axis], bounds: Sequence[Axis], cycles: int | None = None
) -> list[Type]:
    """Run the region for each tile, on any thread and in any order.

    `bounds` names the starts and sizes of a tile's boxes: each pair is a position and its value. The
    `schedule` pass adds the `cycles` that one tile takes.
    """
    variants = [variant for op in body.walk() for variant in op.attributes.get("schedule") or ()]
    check(not any(variant.uses_threads for variant in variants), "the stages of a tile stay on its thread")
    return []


@primitive("tile.scratch", is_pure=False)
def scratch(*, size: Dim, dtype: DType) -> Type:
    """Memory that belongs to the thread, and holds nothing at the start of a tile."""
    check(all(s.kind is not Kind.INDEX for s in symbols_of(size)), "scratch has one size for all tiles")
    return BufferType(dtype)


@_define("tile.when")
def when(condition: Region, body: Region) -> list[Type]:
    """Run the stages of the second region if the formula in the first holds."""
    check(_element_of(condition).dtype == BOOL, "a condition is a bool")
    return []


# Stages


@_define("tile.map")
def map_(
    buffer: Value, formula: Region, *, axes: Sequence[Axis], address: Dim, schedule: Any = None
) -> list[Type]:
    """Store the formula's value at each point."""
    _element_of(formula, buffer)
    return []


@_define("tile.scan")
def scan(
    buffer: Value,
    formula: Region,
    *,
    axes: Sequence[Axis],
    along: Sequence[Axis],
    address: Dim,
    combine: str,
    schedule: Any = None,
) -> list[Type]:
    """Store the running total of the formula's values `along` one more axis."""
    _element_of(formula, buffer)
    check(len(along) == 1 and combine in COMBINERS, "a scan combines along one axis")
    return []


@_define("tile.sort")
def sort(
    buffer: Value,
    key: Region,
    *,
    axes: Sequence[Axis],
    along: Sequence[Axis],
    address: Dim,
    descending: bool,
    count: Dim,
    schedule: Any = None,
) -> list[Type]:
    """Store the first `count` of the positions that sort the formula's values `along` one more axis."""
    _element_of(key)
    check(len(along) == 1 and buffer.type == BufferType(I64), "a sort gives positions along one axis")
    return []


@_define("tile.scatter")
def scatter(
    buffer: Value,
    formula: Region,
    *,
    axes: Sequence[Axis],
    targets: Sequence[Axis],
    address: Dim,
    combine: str,
    schedule: Any = None,
) -> list[Type]:
    """Point by point, combine an update into the buffer. The formula gives it, and then each of `targets`.

    An update whose targets lie outside their axes is dropped.
    """
    _element_of(formula, buffer)
    indices = [index.type for index in formula.yielded[1:]]
    check(indices == [RegisterType(I64)] * len(targets), "each target needs an i64")
    check(combine == "replace" or combine in COMBINERS, f"updates cannot be combined by {combine}")
    return []


@_define("tile.product")
def product(
    buffer: Value,
    row: Region,
    panel: Region,
    epilogue: Region,
    *,
    batch: Sequence[Axis],
    axes: Sequence[Axis],
    columns: Sequence[Axis],
    depth: Sequence[Axis],
    group: Sequence[Axis],
    width: int,
    padded: bool,
    address: Dim,
    needed: Dim = 0,
    schedule: Any = None,
) -> list[Type]:
    """Sum `row` times `panel` over `depth` and `group`, and store what `epilogue` makes of each `tile.sum`.

    `axes` are the rows. `row` does not depend on the columns, nor `panel` on the rows. `width`, `padded` and
    `needed` are as for `kernel.matmul`. If they are integers, both may also give a float32 scale, which
    multiplies the sums along the last of `depth`.
    """
    _element_of(epilogue, buffer)
    left, right = _element_of(row), _element_of(panel)
    check(sum_dtype(left.dtype) == sum_dtype(right.dtype), "the rows and the panels do not match")
    check(
        axes and depth and len(columns) == len(group) == 1, "a product has rows, depth, columns and a group"
    )
    variables = Variables()

    def reaches(values: Sequence[Value], axes: Sequence[Axis]) -> bool:
        return any(variables.depends(value, Axis(*axis)) for value in values for axis in axes)

    check(not reaches(row.yielded, columns), "a row cannot depend on the columns")
    check(not reaches(panel.yielded, axes), "a panel cannot depend on the rows")
    if scales := [*row.yielded[1:], *panel.yielded[1:]]:
        are_floats = [scale.type for scale in scales] == [RegisterType(F32)] * 2 and len(row.yielded) == 2
        check(
            are_floats and sum_dtype(left.dtype) == I32, "rows and panels of integers take one f32 scale each"
        )
        check(not reaches(scales, [depth[-1], *group]), "a scale cannot depend on the last summed axis")
    return []


# Formulas


@primitive("tile.constant")
def constant(*, value: float, dtype: DType) -> Type:
    """A number."""
    return RegisterType(dtype)


@primitive("tile.index")
def index(*, value: Dim, dtype: DType = I64) -> Type:
    """The value of a dim."""
    return RegisterType(dtype)


@primitive("tile.load")
def load(buffer: Value, *, address: Dim) -> Type:
    """An element of a buffer that the stage does not write."""
    check(type(buffer.type) is BufferType, f"expected a buffer, found {buffer.type}")
    return RegisterType(buffer.dtype)


@primitive("tile.sum")
def sum_(*, position: Sequence[Dim], dtype: DType) -> Type:
    """In a product's epilogue, its sum. `position` lists the axes of its result."""
    return RegisterType(dtype)


@primitive("tile.mix")
def mix(*parts: Value, row: Dim, matrix: Matrix) -> Type:
    """The sum of the parts, weighted by one row of a fixed matrix. A weight of zero leaves its part out."""
    check(all(len(weights) == len(parts) and any(weights) for weights in matrix), "the matrix does not fit")
    return parts[0].type


@_define("tile.reduce", is_pure=True)
def reduce(formula: Region, *, axes: Sequence[Axis], combine: str) -> list[Type]:
    """The formula's values at all points of the axes, combined in any order."""
    check(combine in COMBINERS, f"values cannot be combined by {combine}")
    return [_element_of(formula).type]


@_define("tile.lookup", is_pure=True)
def lookup(*indices_and_formula: Any, axes: Sequence[Axis]) -> list[Type]:
    """The formula, with each axis at the value of one operand, clamped. If an axis is empty it is zero."""
    *indices, formula = indices_and_formula
    check([value.type for value in indices] == [RegisterType(I64)] * len(axes), "each axis needs an i64")
    return [_element_of(formula).type]


def parts_of(value: Value) -> Sequence[Value]:
    """The values that a formula's value is made from."""
    op = value.op
    if op is None or op.name == "tile.load":
        return ()
    return [*op.operands, *op.regions[0].yielded] if op.regions else op.operands


def formula_ops(*roots: Value) -> Iterator[Op]:
    """Each op that these values are made from, once."""
    seen, pending = set(), list(roots)
    while pending:
        value = pending.pop()
        if value not in seen and value.op is not None:
            seen.add(value)
            yield value.op
            pending += parts_of(value)


def loads_in(value: Value) -> list[Op]:
    """The loads that a value is made from. Those in a lookup or a reduction have no address yet."""
    inner = {inner for op in formula_ops(value) for region in op.regions for inner in region.walk()}
    return [op for op in formula_ops(value) if op.name == "tile.load" and op not in inner]


def dims_in(op: Op) -> Sequence[Dim]:
    """The addresses and other dims that an op of a formula computes."""
    match op.name:
        case "tile.load":
            return [op["address"]]
        case "tile.index":
            return [op["value"]]
        case "tile.mix":
            return [op["row"]]
    return ()


def runs_on(address: Dim, outer: Axis, inner: Axis) -> bool:
    """Whether an address moves over two axes as it would over one that is as long as both."""
    step = dims.coefficient(address, inner.variable)
    return step is not None and dims.coefficient(address, outer.variable) == step * inner.size


class Variables(dict[Value, tuple[Symbol, ...]]):
    """The positions that each value of a formula depends on."""

    def __missing__(self, value: Value) -> tuple[Symbol, ...]:
        op = value.op
        assert op is not None
        named = op["position"] if op.name == "tile.sum" else dims_in(op)
        found = {symbol for symbol in symbols_of(*named) if symbol.kind is Kind.INDEX}
        found.update(*(self[part] for part in parts_of(value)))
        if op.regions:
            found -= symbols_of(*positions_of(op))
        self[value] = tuple(found)
        return self[value]

    def depends(self, value: Value, axis: Axis) -> bool:
        return axis.variable.atom in self[value]


class Product(NamedTuple):
    """The parts of a `tile.product`, by name."""

    row: Value
    panel: Value
    epilogue: Value
    batch: list[Axis]
    rows: list[Axis]
    columns: Axis
    depth: list[Axis]
    group: Axis
    row_scale: Value | None = None
    panel_scale: Value | None = None

    @staticmethod
    def of(op: Op) -> Product:
        row, panel, epilogue = (region.yielded[0] for region in op.regions)
        (columns,), (group,) = axes_of(op, "columns"), axes_of(op, "group")
        axes = axes_of(op, "batch"), axes_of(op), columns, axes_of(op, "depth"), group
        scales = [scale for region in op.regions[:2] for scale in region.yielded[1:]]
        return Product(row, panel, epilogue, *axes, *scales)

    @property
    def sum_dtype(self) -> DType:
        return sum_dtype(self.row.dtype) if self.row_scale is None else F32

    @property
    def has_dots(self) -> bool:
        """Whether one instruction takes all the members of a group."""
        return self.group_size > 1 and not is_float(self.row.dtype)

    def scaled_panel(self) -> tuple[Value, Value] | None:
        """The panel's two factors, if the second is the same for all the members of a group."""
        op = self.panel.op
        if op is None or op.name != "arith.mul" or self.group_size == 1 or not is_float(self.panel.dtype):
            return None
        unscaled, scale = op.operands
        return None if Variables().depends(scale, self.group) else (unscaled, scale)

    @property
    def group_size(self) -> int:
        assert isinstance(self.group.size, int)
        return self.group.size
