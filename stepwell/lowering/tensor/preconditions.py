"""Turns what the primitives take on trust into checks, for IR that no frontend has vouched for.

A view must stay inside its operand, a reshape must keep the count of elements, and a stated size must be the
real one. Composites see to that themselves. Text and hand-built modules need not have, so whatever cannot be
proven of them is checked as they run.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.define import check
from stepwell.ir import Dim, Module, Op, Value, builder, dims
from stepwell.ir.dims.polynomial import Atom, Call, Kind, symbols_of, terms_of
from stepwell.ir.levels import has_kernels
from stepwell.ir.rewriter import Replacement, rewrite, rule, symbol_definers
from stepwell.ir.types import I64
from stepwell.ir.verifier import verify
from stepwell.lowering.tensor import dim_values, views

_OUTSIDE = "a view reads position {} of an axis of size {}"


def check_preconditions(module: Module) -> None:
    """Make a module of tensors safe to run. One that has kernels or loops is a dump, and is trusted."""
    if has_kernels(module):
        return
    check(len(module.body.ops) == 1, 'a module of tensors has no function but "main"')
    definers, given = symbol_definers(module), set(module.body.walk())

    def is_new(size: Dim, op: Op) -> bool:
        """Whether this op binds the size. Symbols that the sweep has made belong to earlier ops."""
        symbol = dims.as_symbol(size)
        return symbol is not None and definers.get(symbol) is op

    @rule("")
    def state_preconditions(op: Op) -> Replacement:
        if op not in given:
            return None
        check(op.definition.infer is not None, f"{op.name} cannot be used among tensors")
        if op.name in _OPERAND_CHECKS:
            _OPERAND_CHECKS[op.name](op)
        if op.name == "flow.while":
            sizes = [size for value in op.regions[0].arguments for size in value.shape]
            _check_carried(op, [is_new(size, op) and sizes.count(size) == 1 for size in sizes])
        assert op.definition.infer is not None
        types = op.definition.infer(op)
        if list(types) == [result.type for result in op.results]:
            return None
        results = builder.emit(op.name, op.operands, op.attributes, types, op.regions)
        found: dict[Dim, Dim] = {}
        for stated, real in zip(op.results, results, strict=True):
            for size, actual in zip(stated.shape, real.shape, strict=True):
                size = found.setdefault(size, actual) if is_new(size, op) else size
                flow.require(dims.equal(actual, size), "a size is {}, but is said to be {}", actual, size)
        return results

    rewrite(module, [drop_repeated_check, state_preconditions])
    verify(module)


@rule("flow.require")
def drop_repeated_check(op: Op) -> Replacement:
    """The pass runs again whenever a module has been in other hands."""
    made = builder.current().memo
    key = (op.name, op["not_negative"])
    if key in made:
        return ()
    made[key] = op
    return None


def _require_sizes(sizes: Sequence[Dim]) -> None:
    for size in sizes:
        flow.require(size >= 0, "a size is negative: {}", size)


def _check_view(op: Op) -> None:
    shape = op.result.shape
    _require_sizes(shape)
    is_empty, axes = dims.any_of(*(size <= 0 for size in shape)), dims.indices(len(shape))
    bounded = views.source_position(op, [dims.index(axis, size) for axis, size in enumerate(shape)])
    for index, position, size in zip(op["index"], bounded, op.operands[0].shape, strict=True):
        if dims.proven(is_empty) or dims.proven(dims.all_of(position >= 0, position < size)):
            continue
        least, most = _extremes(index, axes, shape)
        flow.require(dims.any_of(is_empty, least >= 0), _OUTSIDE, least, size)
        flow.require(dims.any_of(is_empty, most < size), _OUTSIDE, most, size)


def _extremes(index: Dim, axes: Sequence[Dim], shape: Sequence[Dim]) -> Sequence[Dim]:
    """An index's least and greatest values: at the corners if it is affine, and else by trying all."""
    mentioned = symbols_of(index)
    used = [(axis, size) for axis, size in zip(axes, shape, strict=True) if symbols_of(axis) <= mentioned]
    slopes = [dims.coefficient(index, axis) for axis, _ in used]
    reach = [
        slope * (size - 1)
        for slope, (_, size) in zip(slopes, used, strict=True)
        if slope is not None and all(symbol.kind is not Kind.INDEX for symbol in symbols_of(slope))
    ]
    if len(reach) == len(used):
        start = dims.substitute(index, dims.bind(axes, [0] * len(axes)))
        return [start + dims.total(pick(step, 0) for step in reach) for pick in (dims.minimum, dims.maximum)]
    grid = [size for _, size in used]
    positions = _as_tensor(index, {axis: nn.positions(grid, k) for k, (axis, _) in enumerate(used)})
    return [
        tensor.to_dim(tensor.reduce(positions, axes=range(len(grid)), combine=combine), signed=True)
        for combine in ("min", "max")
    ]


def _as_tensor(dim: Dim, grids: dict[Dim, Value]) -> Value:
    def of_atom(atom: Atom) -> Value:
        if not isinstance(atom, Call) or symbols_of(*grids).isdisjoint(atom.symbols):
            return grids[atom.dim] if atom.dim in grids else arith.scalar(atom.dim, I64)
        arguments = (_as_tensor(argument, grids) for argument in atom.arguments)
        return functools.reduce(dim_values.FUNCTIONS[atom.function], arguments)

    terms = (
        functools.reduce(arith.mul, map(of_atom, term), arith.scalar(factor, I64))
        for term, factor in terms_of(dim).items()
    )
    return functools.reduce(arith.add, terms, arith.scalar(0, I64))


def _check_reshape(op: Op) -> None:
    old, new = op.operands[0].size, dims.product(op["shape"])
    _require_sizes(op["shape"])
    flow.require(dims.equal(old, new), "{} elements do not fit a shape of {}", old, new)


def _check_followed_axes(op: Op) -> None:
    for axis, size in zip(op["axes"], op.operands[0].shape, strict=True):
        if axis is not None:
            count = op.operands[-1].shape[axis]
            flow.require(count <= size, "an axis has size {} in the indices but {} in the data", count, size)


def _check_carried(op: Op, may_vary: Sequence[bool]) -> None:
    """A size that the loop's argument does not bind must be the same before each turn and after it."""
    (region,) = op.regions
    message = "a loop's value has size {}, but is said to have size {}"

    def require_declared_sizes(values: Sequence[Value]) -> None:
        actual, declared = ([size for x in group for size in x.shape] for group in (values, region.arguments))
        for size, wanted, is_free in zip(actual, declared, may_vary, strict=True):
            flow.require(is_free or dims.equal(size, wanted), message, size, wanted)

    require_declared_sizes(op.operands[1:])
    end = region.ops.pop()
    with builder.current().inside(region):
        require_declared_sizes(end.operands[1:])
    region.ops.append(end)


_OPERAND_CHECKS = {
    "tensor.view": _check_view,
    "tensor.reshape": _check_reshape,
    "tensor.iota": lambda op: _require_sizes([op["size"]]),
    "tensor.pad": lambda op: _require_sizes([*op["low"], *op["high"]]),
    "tensor.gather": _check_followed_axes,
    "tensor.scatter": _check_followed_axes,
}
