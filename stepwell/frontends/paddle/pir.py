"""Reads the JSON programs of Paddle 3, whose IR is called PIR.

Values are named `%ID`, but inputs and parameters keep their own names. A list of tensors is a list of
names, so the ops that pack and unpack lists leave nothing behind.
"""

from __future__ import annotations

import contextlib
import json
import operator
from collections.abc import Iterator
from typing import Any

from stepwell.dialects.define import check
from stepwell.errors import ModelError, UnsupportedError, quoted
from stepwell.frontends.graph import Input
from stepwell.frontends.paddle.program import Block, Declared, Key, Node, Program, as_dtype
from stepwell.ir.builder import MAX_NESTING

NEWEST_VERSION = 4
"""That of the files of Paddle 3.3. Each version changes what some ops' attributes hold."""

_OVERWRITTEN = {
    "array_pop": 0,
    "assign_out_": 1,
    "batch_norm_": None,
    "sync_batch_norm_": None,
    "rnn_": None,
    "quantize_linear_": None,
    "dequantize_linear_": None,
}
"""An op that ends in an underscore writes its first result over operand 0. These are the exceptions."""


def read(data: bytes) -> Program:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"it is truncated, damaged or not JSON ({error})") from None
    check(isinstance(document, dict) and "program" in document, "it is JSON, but holds no program")
    with _blaming("its header"):
        version = operator.index(document.get("base_code", {}).get("version", 1))
    if version > NEWEST_VERSION:
        raise UnsupportedError(f"it has version {version}; the newest that is supported is {NEWEST_VERSION}")
    with _blaming("its program"):
        return _Reader().program(document["program"])


@contextlib.contextmanager
def _blaming(part: str) -> Iterator[None]:
    """Report JSON of the wrong structure as damage to this part."""
    try:
        yield
    except KeyError as error:
        raise ModelError(f"{part} is damaged: it lacks the field {quoted(str(error.args[0]))}") from None
    except IndexError:
        raise ModelError(f"{part} is damaged: one of its lists is too short") from None
    except (ArithmeticError, AttributeError, RecursionError, TypeError, ValueError):
        raise ModelError(f"{part} is damaged: one of its fields holds the wrong kind of value") from None


class _Reader:
    def __init__(self) -> None:
        self.variables: dict[int, list[str]] = {0: []}
        self.inputs: list[Input] = []
        self.outputs: list[tuple[int, str, str]] = []
        self.parameters: dict[str, Declared] = {}

    def program(self, written: Any) -> Program:
        body = self.block(written["regions"][0], 0)
        outputs = [(name, variable) for _, name, variable in sorted(self.outputs)]
        aliases = {f"%{id}": names[0] for id, names in self.variables.items() if len(names) == 1}
        visible = {name for node in body.nodes for names in node.outputs.values() for name in names}
        aliases = {alias: name for alias, name in aliases.items() if name in visible}
        return Program(body, self.inputs, outputs, self.parameters, aliases)

    def block(self, region: Any, depth: int) -> Block:
        check(depth <= MAX_NESTING, f"control flow nests more than {MAX_NESTING} deep")
        block = Block()
        for written in region["blocks"][:1]:
            block.arguments = [name for a in written["args"] for name in self.define(a["#"], a["TT"])]
            for position, op in enumerate(written["ops"]):
                with _blaming(f"op {position}"):
                    kind = str(op["#"])
                with _blaming(f"op {position} ({quoted(kind)})"):
                    if kind == "p":
                        self.parameter(op)
                    else:
                        self.op(op, block, depth)
        return block

    def define(self, id: int, type: Any) -> list[str]:
        is_list = isinstance(type, dict) and type.get("#") == "0.t_vec"
        self.variables[id] = [f"%{id}.{k}" for k in range(len(type["D"]))] if is_list else [f"%{id}"]
        return self.variables[id]

    def parameter(self, op: Any) -> None:
        name = str(op["A"][3])
        self.variables[op["O"]["%"]] = [name]
        # One that is not stored, such as the random state of an LSTM's dropout, is never read.
        if op["OA"][0]:
            self.parameters[name] = _declared(op["O"]["TT"])

    def op(self, op: Any, block: Block, depth: int) -> None:
        kind, results = op["#"], op["O"]
        for id in (operand["%"] for operand in op["I"]):
            check(
                id in self.variables,
                f"op {quoted(kind)} reads the value %{quoted(str(id))[1:-1]}, which no op before it gives",
            )
        operands = [self.variables[operand["%"]] for operand in op["I"]]
        flat = [name for names in operands for name in names]
        attributes = {str(attribute["N"]): _attribute(attribute["AT"]) for attribute in op["A"]}
        match kind:
            case "1.data" | "1.feed":
                self.inputs.append(Input(str(attributes["name"]), *_declared(results[0]["TT"])))
                self.variables[results[0]["%"]] = [self.inputs[-1].name]
            case "1.fetch":
                self.outputs.append((operator.index(attributes["col"]), str(attributes["name"]), flat[0]))
                self.variables[results[0]["%"]] = flat
            case "0.combine":
                self.variables[results[0]["%"]] = flat
            case "0.split":
                self.variables.update((r["%"], [name]) for r, name in zip(results, flat, strict=True))
            case "0.slice":
                self.variables[results[0]["%"]] = [flat[attributes["index"]]]
            case "0.set_parameter" | "0.shadow_output":
                name = attributes["parameter_name" if kind == "0.set_parameter" else "output_name"]
                if name in self.parameters:
                    block.nodes.append(Node(name, "assign", {0: flat}, {0: [name]}, {}))
            case "2.yield":
                block.results = flat
            case _:
                block.nodes.append(self.node(op, operands, attributes, depth))

    def node(self, op: Any, operands: list[list[str]], attributes: dict[str, Any], depth: int) -> Node:
        kind, results = op["#"].removeprefix("1.").removeprefix("onednn_op."), op["O"]
        blocks = [self.block(region, depth + 1) for region in op.get("regions", ())]
        inputs: dict[Key, list[str]] = {k: names for k, names in enumerate(operands) if names}
        outputs: dict[Key, list[str]] = {k: self.define(r["%"], r.get("TT")) for k, r in enumerate(results)}
        overwritten = _OVERWRITTEN.get(kind, 0 if kind.endswith("_") else None)
        if overwritten is not None:
            outputs[0] = self.variables[results[0]["%"]] = operands[overwritten]
        name = f"%{results[0]['%']}" if results else kind
        if layer := str(attributes.get("struct_name", "")).strip("/"):
            name = f"{layer}/{name}"
        return Node(name, kind.removesuffix("_"), inputs, outputs, attributes, blocks)


def _declared(type: Any) -> Declared:
    element, shape, *_ = type["D"]
    return Declared(as_dtype(element["#"]), tuple(map(operator.index, shape)))


def _attribute(written: Any) -> Any:
    if "VD" in written:
        return float(written["VD"])
    match written["#"]:
        case "0.a_array":
            return list(map(_attribute, written["D"]))
        case "1.a_scalar":
            return written["D"][1]
    return written.get("D")
