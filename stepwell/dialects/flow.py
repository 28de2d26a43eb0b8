"""The `flow` dialect: functions, branches, loops and run-time checks. It serves every level."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from stepwell.dialects.define import check, register, within_limits
from stepwell.errors import ModelError, UnsupportedError, fill_in
from stepwell.ir import builder, dims
from stepwell.ir.attributes import Blob
from stepwell.ir.core import Op, OpDef, Region, Value
from stepwell.ir.dims.polynomial import Dim, Expr
from stepwell.ir.types import BOOL, UNTYPED, Array, TensorType, Type
from stepwell.runtime.spec import WEIGHT_TYPES

MAX_RESIZING_LOOPS = 6
"""How deep loops may nest if their values change size. Each builds those inside it at least twice."""

MAX_PEELED = 3
"""Within how many iterations the ranks of a loop's values must settle."""


class NotStatic(UnsupportedError):
    """A value that decides a rank or an axis is not known. The model can be compiled once it is."""

    def __init__(self, value: Value, what: str, *, takes_outcome: bool = False) -> None:
        super().__init__(f"{what} must be known when compiling, but is computed as the model runs")
        self.value = value
        self.takes_outcome = takes_outcome


def outcome(value: Value, what: str) -> Array:
    """What a value that is computed at run time comes to, in the calls that this compile is for."""
    found = builder.current().outcome(value, what)
    if found is None:
        raise NotStatic(value, what, takes_outcome=True)
    return found


def func(name: str, region: Region, **attributes: Any) -> None:
    """A function. "main" is the model, and names its `inputs` and `outputs`.

    Its other attributes are optional: `state` (the first values of hidden trailing inputs and outputs),
    `defaults` (constants that a caller may replace), `aliases` (pairs of another name and an input's name),
    `state_names`, `state_shapes` (where a size is open), `metadata` (pairs of a key and a value),
    `weights` (as the option of that name),
    and `input_quantization` and `output_quantization` (a scale and zero point, or none, for each).
    """
    builder.emit("flow.func", (), {"name": name, **attributes}, None, [region])


def _infer_func(op: Op) -> list[Type]:
    (region,) = op.regions
    if op["name"] == "main" and "input_types" not in op.attributes:
        for argument in region.arguments:
            within_limits(argument.type)
        _check_interface(op, "inputs", region.arguments)
        _check_interface(op, "outputs", region.yielded)
        check(len(set(op["inputs"])) == len(op["inputs"]), "two inputs have one name")
        kind = op.attributes.get("weights")
        check(kind in (None, *WEIGHT_TYPES), f"weights must be one of {', '.join(WEIGHT_TYPES)}")
    return []


def _check_interface(main: Op, role: str, values: Sequence[Value]) -> None:
    check(role in main.attributes, f"main needs the attribute {role}")
    names, state = main[role], main.attributes.get("state", ())
    count = len(values) - len(state)
    check(isinstance(names, tuple) and all(isinstance(name, str) for name in names), f"{role} must be names")
    check(len(names) == count, f"main names {len(names)} {role}, but has {count}")
    check(all(v.type is UNTYPED or isinstance(v.type, TensorType) for v in values), f"{role} must be tensors")
    for blob, value in zip(state, values[count:], strict=True):
        check(isinstance(blob, Blob) and _can_hold(value.type, blob.type), "the state changes its type")
    for key in ("state_names", "state_shapes"):
        check(len(main.attributes.get(key, state)) == len(state), f"{key} must have one item for each state")


def _can_hold(type: Type, first: Type) -> bool:
    """Whether state can have this type. Its first value is empty along each axis whose size is open."""
    if type is UNTYPED:
        return True
    is_alike = (type.dtype, len(type.shape)) == (first.dtype, len(first.shape))
    return is_alike and all(start in (size, 0) for size, start in zip(type.shape, first.shape, strict=True))


def call(*operands: Value, callee: str) -> None:
    """Call a function that has no results."""
    builder.emit("flow.call", operands, {"callee": callee}, ())


def yield_(*values: Value) -> None:
    """End a region with these values."""
    builder.emit("flow.yield", values, {}, ())


def require(holds: dims.Truth, message: str, *values: Dim) -> None:
    """Stop with `message` unless a comparison of dims holds. Each `{}` shows one of `values`.

    A comparison that is proven emits nothing, and one that is refuted raises now. In text, it is a dim that
    must be `not_negative`.
    """
    if dims.refuted(holds):
        raise ModelError(fill_in(message, values))
    if not dims.proven(holds):
        attributes = {"not_negative": dims.margin(holds), "message": message, "values": tuple(values)}
        builder.emit("flow.require", (), attributes, ())


def _infer_require(op: Op) -> list[Type]:
    message, values = op["message"], op["values"]
    check(all(isinstance(dim, int | Expr) for dim in (op["not_negative"], *values)), "a check takes dims")
    check(message.count("{}") == len(values), "a check needs one value for each {} in its message")
    return []


def if_(
    condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> Sequence[Value]:
    """Run one of two regions. Where their results differ in a size, that size is found at run time.

    Where they differ in rank, the model is compiled for each outcome of the condition.
    """
    if condition.constant is not None:
        return then() if condition.constant.item() else otherwise()
    regions = [builder.build_region((), branch) for branch in (then, otherwise)]
    if ranks_differ(regions[0].yielded, regions[1].yielded):
        return then() if taken(condition) else otherwise()
    return builder.emit("flow.if", [condition], {}, None, regions)


def taken(condition: Value) -> bool:
    """Which of two branches of different ranks this compile is for."""
    _check_condition(condition)
    return bool(outcome(condition, "the choice between branches of different ranks"))


def ranks_differ(first: Sequence[Value], second: Sequence[Value]) -> bool:
    """Whether that is all that keeps two lists of values from standing for each other."""
    is_alike = [value.dtype for value in first] == [value.dtype for value in second]
    return is_alike and [value.rank for value in first] != [value.rank for value in second]


def _check_condition(condition: Value) -> None:
    is_one_bool = condition.dtype == BOOL and condition.rank == 0
    check(is_one_bool, f"a condition must be one bool, not {condition.type}")


def _infer_if(op: Op) -> list[Type]:
    (condition,), (then, otherwise) = op.operands, op.regions
    _check_condition(condition)
    check(not then.arguments and not otherwise.arguments, "a branch takes no arguments")
    check(len(then.yielded) == len(otherwise.yielded), "the branches give different numbers of results")
    types = []
    for a, b in zip(then.yielded, otherwise.yielded, strict=True):
        check(a.dtype == b.dtype, f"one branch gives {a.type} and the other {b.type}")
        if a.rank != b.rank:
            raise NotStatic(condition, f"the choice between {a.type} and {b.type}")
        types.append(_covering(a.type, b.type))
    return types


def _covering(a: Type, b: Type) -> Type:
    """`a`, with a new symbol for each size in which `b` differs."""
    new_symbol = builder.current().new_symbol
    shape = tuple(m if m == n else new_symbol() for m, n in zip(a.shape, b.shape, strict=True))
    return type(a)(a.dtype, shape)


def while_(
    condition: Value, initial: Sequence[Value], body: Callable[..., Sequence[Value]]
) -> Sequence[Value]:
    """Repeat a region while a condition holds. It yields the next condition, then the carried values.

    Carried values may change size. `body` is then called again with those sizes unknown. They may also change
    rank in the first few iterations, which then run ahead of the loop.
    """
    return _loop(condition, initial, body, MAX_PEELED)


def _loop(
    condition: Value, initial: Sequence[Value], body: Callable[..., Sequence[Value]], may_peel: int
) -> Sequence[Value]:
    def peeled() -> Sequence[Value]:
        again, *carried = body(*initial)
        return _loop(again, carried, body, may_peel - 1)

    types = [value.type for value in initial]
    while True:
        region = builder.build_region(types, body)
        if may_peel and ranks_differ(initial, region.yielded[1:]):
            return if_(condition, peeled, lambda: initial)
        _check_carried(initial, region)
        widened = [
            TensorType(start.dtype, tuple(map(_widen, start.shape, type.shape, end.shape)))
            if isinstance(type, TensorType)
            else type
            for start, type, end in zip(initial, types, region.yielded[1:], strict=True)
        ]
        if widened == types:
            return builder.emit("flow.while", [condition, *initial], {}, None, [region])
        if _resizing_depth(region) >= MAX_RESIZING_LOOPS:
            raise ModelError(f"loops whose values change size nest more than {MAX_RESIZING_LOOPS} deep")
        types = widened


def _resizing_depth(region: Region) -> int:
    def resizes(op: Op) -> bool:
        pairs = zip(op.operands[1:], op.results, strict=False)
        return op.name == "flow.while" and any(first.type != last.type for first, last in pairs)

    return max((resizes(op) + _resizing_depth(inner) for op in region.ops for inner in op.regions), default=0)


def _widen(start: Dim, argument: Dim, end: Dim) -> Dim:
    return builder.current().new_symbol() if argument == start and end != start else argument


def _check_carried(initial: Sequence[Value], region: Region) -> None:
    check(len(region.yielded) == len(initial) + 1, f"the loop's body must give back {len(initial)} values")
    _check_condition(region.yielded[0])
    for start, argument, end in zip(initial, region.arguments, region.yielded[1:], strict=True):
        is_same = (start.dtype, start.rank) == (argument.dtype, argument.rank) == (end.dtype, end.rank)
        check(is_same, f"a loop's value starts as {start.type} and becomes {end.type}")


def _infer_while(op: Op) -> list[Type]:
    (condition, *initial), (region,) = op.operands, op.regions
    _check_condition(condition)
    _check_carried(initial, region)
    for start, argument, end in zip(initial, region.arguments, region.yielded[1:], strict=True):
        for first, size, last in zip(start.shape, argument.shape, end.shape, strict=True):
            is_sound = not dims.refuted(dims.equal(size, last)) if size == first else dims.as_symbol(size)
            if not is_sound:
                found = f"{start.type} then {end.type}"
                raise ModelError(f"a loop's value is declared {argument.type}, but is {found}")
    return [_covering(start.type, value.type) for start, value in zip(initial, region.arguments, strict=True)]


register(OpDef("flow.func", func, _infer_func, is_pure=False))
register(OpDef("flow.call", call, is_pure=False))
register(OpDef("flow.yield", yield_, lambda op: [], is_pure=False))
register(OpDef("flow.require", require, _infer_require, is_pure=False))
register(OpDef("flow.if", if_, _infer_if))
register(OpDef("flow.while", while_, _infer_while))
