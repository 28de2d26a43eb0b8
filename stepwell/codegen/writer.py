"""Writes the text of one LLVM function. Text is several times quicker to build than llvmlite's objects."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable

import numpy as np

from stepwell.dialects.loop import lanes_of
from stepwell.ir import DType, Value
from stepwell.ir.types import BOOL, F32, F64, BufferType


def scalar_type(dtype: DType) -> str:
    return (
        "i1"
        if dtype == BOOL
        else "float"
        if dtype == F32
        else "double"
        if dtype == F64
        else f"i{8 * dtype.itemsize}"
    )


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def literal(number: float, dtype: DType) -> str:
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", float(dtype.type(number))).hex()
    bits = 8 * dtype.itemsize
    return (
        str(int(number))
        if dtype == BOOL
        else str((int(number) + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1))
    )


class Writer:
    def __init__(self, types: dict[object, str]) -> None:
        self.lines: list[str] = []
        self.allocations: list[str] = []
        self.names: dict[Value, str] = {}
        self.block = "entry"
        self._types = types
        self._numbers = itertools.count()

    def type(self, value: Value) -> str:
        text = self._types.get(value.type)
        if text is None:
            is_buffer = isinstance(value.type, BufferType)
            text = "ptr" if is_buffer else vector_type(scalar_type(value.dtype), lanes_of(value))
            self._types[value.type] = text
        return text

    def typed(self, value: Value) -> str:
        return f"{self.type(value)} {self.names[value]}"

    def fresh(self, stem: str = "%v") -> str:
        return f"{stem}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append("  " + instruction)

    def let(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def allocate(self, type: str) -> str:
        name = self.fresh()
        self.allocations.append(f"  {name} = alloca {type}, align 64")
        return name

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def splat(self, name: str, element: str, lanes: int) -> str:
        if lanes == 1:
            return name
        if not name.startswith("%"):
            return f"splat ({element} {name})"
        single = self.let(f"insertelement <1 x {element}> poison, {element} {name}, i64 0")
        return self.let(
            f"shufflevector <1 x {element}> {single}, <1 x {element}> poison, <{lanes} x i32> zeroinitializer"
        )

    def shuffle(self, name: str, type: str, lanes: Iterable[int], second: str = "poison") -> str:
        mask = [f"i32 {lane}" for lane in lanes]
        return self.let(
            f"shufflevector {type} {name}, {type} {second}, <{len(mask)} x i32> <{', '.join(mask)}>"
        )

    def text(self, header: str) -> str:
        return "\n".join([header + " {", "entry:", *self.allocations, *self.lines, "}"])
