"""Branches, loops, calls and resource variables."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from stepwell.dialects import arith, shapes
from stepwell.dialects.define import check
from stepwell.errors import quoted
from stepwell.frontends import control, idioms
from stepwell.frontends.tflite.node import Node, converts
from stepwell.ir import Value
from stepwell.ir.types import I32


def _call(node: Node, role: str, arguments: Sequence[Value]) -> list[Value]:
    number = node.options[f"{role}SubgraphIndex"]
    return node.importer.run(node.importer.plan.model.subgraphs[number], arguments)


def _carried_variables(node: Node) -> list[Hashable]:
    """The variables that must pass through the node's regions as values."""
    return list(node.importer.variables) if node.importer.plan.changes_state(node.operator) else []


@converts("IF")
def if_(node: Node) -> Sequence[Value]:
    importer, keys = node.importer, _carried_variables(node)
    before = importer.variables

    def branch(role: str) -> list[Value]:
        importer.variables = dict(before)
        results = _call(node, role, node.inputs[1:])
        return [*(importer.variables[key] for key in keys), *results]

    results = control.branch(idioms.as_scalar(node.input(0)), lambda: branch("Then"), lambda: branch("Else"))
    importer.variables = before | dict(zip(keys, results, strict=False))
    return results[len(keys) :]


@converts("WHILE")
def while_(node: Node) -> Sequence[Value]:
    importer, initial = node.importer, node.inputs
    # A handle must stay a constant, so it is not carried.
    moving = [k for k in range(len(initial)) if node.declared(k).type != "RESOURCE"]

    def condition(values: Sequence[Value]) -> Value:
        results = _call(node, "Cond", values)
        check(len(results) == 1, "a loop's condition must have one result")
        return idioms.as_scalar(results[0])

    first = condition(initial)
    before, keys = importer.variables, _carried_variables(node)

    def packed(values: Sequence[Value]) -> list[Value]:
        check(len(values) == len(initial), f"the loop's body must give back {len(initial)} values")
        return [*(importer.variables[key] for key in keys), *(values[k] for k in moving)]

    def unpacked(carried: Sequence[Value]) -> list[Value]:
        importer.variables = before | dict(zip(keys, carried, strict=False))
        values = dict(zip(moving, carried[len(keys) :], strict=True))
        return [values.get(k, value) for k, value in enumerate(initial)]

    def body(carried: list[Value]) -> tuple[Value, list[Value]]:
        values = _call(node, "Body", unpacked(carried))
        return condition(values), packed(values)

    return unpacked(control.loop(first, packed(initial), body))


@converts("STABLEHLO_COMPOSITE")
def composite(node: Node) -> Sequence[Value]:
    return _call(node, "Decomposition", node.inputs)


@converts("CALL_ONCE")
def call_once(node: Node) -> None:
    """The importer has run its subgraph already, to find the variables' first values."""


@converts("VAR_HANDLE")
def var_handle(node: Node) -> Value:
    resources = node.importer.resources
    name = (node.option("Container") or b"", node.option("SharedName") or b"")
    return arith.scalar(resources.setdefault(name, len(resources)), I32)


def _variable(node: Node) -> int:
    check(node.declared(0).type == "RESOURCE", f"tensor {quoted(node.declared(0).name)} is not a variable")
    return int(shapes.static(node.input(0), "which variable is meant").item())


@converts("READ_VARIABLE")
def read_variable(node: Node) -> Value:
    variables, number = node.importer.variables, _variable(node)
    check(number in variables, "the variable is read before anything gives it a value")
    return variables[number]


@converts("ASSIGN_VARIABLE")
def assign_variable(node: Node) -> None:
    variables, number, value = node.importer.variables, _variable(node), node.input(1)
    old = variables.get(number, value)
    fits = (old.dtype, old.rank) == (value.dtype, value.rank)
    check(fits, f"a variable of {old.type} is given {value.type}")
    variables[number] = value
