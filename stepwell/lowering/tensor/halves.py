"""Keeps 16-bit floats in float32 from op to op, so that a value between two ops cannot overflow.

A value is rounded where the model itself casts it, and at the outputs. Data that is only moved stays narrow.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith
from stepwell.ir import Location, Module, Op, Region, TensorType, Value, builder
from stepwell.ir.core import defined_values
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.ir.types import F32, is_half


def has_halves(module: Module) -> bool:
    return any(is_half(value.dtype) for op in module.body.walk() for value in defined_values(op))


def widen_halves(module: Module) -> None:
    """Compute on 16-bit floats in float32, rounding only at the model's own casts and outputs."""
    if not has_halves(module):
        return
    passing = _casts_back(module)
    _widen_control_flow(module.main.regions[0], passing)
    exact: dict[Value, Value] = {}
    """For a 16-bit value, the float32 one that it would be rounded from."""

    def widened(value: Value) -> Value:
        if not is_half(value.dtype):
            return value
        return exact[value] if value in exact else arith.cast(value, F32)

    def standing_for(half: Value, wide: Value) -> Value:
        # It is dropped unless it reaches an output. Its contents are left unknown, since they are rounded.
        cast = Op("arith.cast", [wide], {"dtype": half.dtype}, builder.current().location, [half.type])
        builder.current().region.ops.append(cast)
        exact[cast.result] = wide
        return cast.result

    @rule("arith.", "tensor.")
    def compute_in_float32(op: Op) -> Replacement:
        has_exact_operand = not exact.keys().isdisjoint(op.operands)
        if op in passing:
            return standing_for(op.result, arith.cast(widened(op.operands[0]), F32))
        if op.name == "arith.cast":
            return arith.cast(widened(op.operands[0]), op["dtype"]) if has_exact_operand else None
        if op.name == "arith.bitcast" or not any(is_half(value.dtype) for value in op.operands):
            return None
        if not (has_exact_operand or _computes(op)):
            return None
        result = builder.emit_like(op, [widened(value) for value in op.operands])
        return standing_for(op.result, result) if is_half(op.result.dtype) else result

    rewrite(module, [compute_in_float32])


def _computes(op: Op) -> bool:
    return op.dialect == "arith" or op.attributes.get("combine", "replace") != "replace"


def _is_cast_to_half(op: Op) -> bool:
    return op.name == "arith.cast" and is_half(op.result.dtype)


def _casts_back(module: Module) -> set[Op]:
    """The casts with which a node that computes on 16-bit floats ends. They are not the model's own."""
    from_halves: set[Value] = set()
    computed: set[Value] = set()
    """What a node has computed from 16-bit floats, by more than casts."""
    casts = set()
    for op in module.body.walk():
        own = [value for value in op.operands if value.op is not None and value.op.location == op.location]
        if not any(is_half(value.dtype) for value in op.operands) and from_halves.isdisjoint(own):
            continue
        from_halves.update(op.results)
        if op.name != "arith.cast" or not computed.isdisjoint(own):
            computed.update(op.results)
            if _is_cast_to_half(op):
                casts.add(op)
    return casts


def _widen_control_flow(region: Region, passing: set[Op]) -> None:
    """Make branches and loops hand on float32. The casts back to 16 bits are added to `passing`."""

    def cast_before(reader: Op, ops: list[Op]) -> None:
        operands = []
        for value in reader.operands:
            if is_half(value.dtype):
                wide = TensorType(F32, value.shape)
                ops.append(Op("arith.cast", [value], {"dtype": F32}, reader.location, [wide]))
                value = ops[-1].result
            operands.append(value)
        reader.operands = tuple(operands)

    def cast_after(values: Sequence[Value], location: Location, ops: list[Op]) -> list[Value]:
        """Float32 values to take the place of these, which become the results of casts."""
        replacements = []
        for value in values:
            replacement = value
            if is_half(value.dtype):
                replacement = Value(TensorType(F32, value.shape), value.op)
                value.op = Op("arith.cast", [replacement], {"dtype": value.dtype}, location)
                value.op.results = (value,)
                passing.add(value.op)
                ops.append(value.op)
            replacements.append(replacement)
        return replacements

    ops: list[Op] = []
    for op in region.ops:
        if not op.regions:
            ops.append(op)
            continue
        for inner in op.regions:
            _widen_control_flow(inner, passing)
            *body, end = inner.ops
            inner.ops = []
            inner.arguments = cast_after(inner.arguments, op.location, inner.ops)
            inner.ops += body
            cast_before(end, inner.ops)
            inner.ops.append(end)
        cast_before(op, ops)
        ops.append(op)
        op.results = tuple(cast_after(op.results, op.location, ops))
    region.ops = ops
