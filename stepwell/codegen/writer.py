"""Writes the text of one LLVM function. Text is several times quicker to build than llvmlite's objects."""

from __future__ import annotations

import functools
import itertools
import re
import struct
from collections.abc import Callable, Iterable

import numpy as np

from stepwell.codegen.instructions import instructions_for
from stepwell.codegen.translation import Translation
from stepwell.errors import ModelError, quoted
from stepwell.ir import DType, Op, Region, Value
from stepwell.ir.types import BOOL, F32, F64, BufferType, Type

OpWriter = Callable[["Writer", Op], str | None]
"""Writes an op, and gives the name of its result unless it has named the results itself."""

_OP_WRITERS: dict[str, OpWriter] = {}
_NAMED_TYPES = {BOOL: "i1", F32: "float", F64: "double"}


def writes(name: str) -> Callable[[OpWriter], OpWriter]:
    """Register the writer of an op, or of a whole dialect."""
    return lambda function: _OP_WRITERS.setdefault(name, function)


def kernel_symbol(name: str) -> str:
    if not re.fullmatch(r"\w+", name, re.ASCII):
        raise ModelError(f"a function's name must be a plain word, not {quoted(name)}")
    return f"kernel.{name}"


def scalar_type(dtype: DType) -> str:
    return _NAMED_TYPES.get(dtype, f"i{8 * dtype.itemsize}")


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def literal(number: float, dtype: DType) -> str:
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", float(dtype.type(number))).hex()
    if dtype == BOOL:
        return str(int(number))
    half = 2 ** (8 * dtype.itemsize - 1)
    return str((int(number) + half) % (2 * half) - half)


@functools.cache
def _type_text(type: Type) -> str:
    if isinstance(type, BufferType):
        return "ptr"
    return f"<{type.shape[0]} x {scalar_type(type.dtype)}>" if type.shape else scalar_type(type.dtype)


class Writer:
    def __init__(self, translation: Translation, name: str) -> None:
        self.translation, self.name, self.symbol = translation, name, kernel_symbol(name)
        self.instructions = instructions_for(translation.target)
        self.lines: list[str] = []
        self.allocations: list[str] = []
        self.names: dict[Value, str] = {}
        self.block = "entry"
        self._numbers = itertools.count()

    def write_region(self, region: Region) -> list[str]:
        """Write a region's ops, and give the names of the values that it yields."""
        for op in region.ops[:-1]:
            write = _OP_WRITERS.get(op.name) or _OP_WRITERS[op.dialect]
            if (name := write(self, op)) is not None:
                self.names[op.result] = name
        return [self.names[value] for value in region.yielded]

    def finish(self, header: str) -> None:
        """Add the function to the translation."""
        lines = [f"define {header} {{", "entry:", *self.allocations, *self.lines, "}"]
        self.translation.functions[self.symbol] = "\n".join(lines)

    def type(self, value: Value) -> str:
        return _type_text(value.type)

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
        type = f"<1 x {element}>"
        single = self.let(f"insertelement {type} poison, {element} {name}, i64 0")
        return self.let(f"shufflevector {type} {single}, {type} poison, <{lanes} x i32> zeroinitializer")

    def shuffle(self, name: str, type: str, lanes: Iterable[int], second: str = "poison") -> str:
        mask = [f"i32 {lane}" for lane in lanes]
        picks = f"<{len(mask)} x i32> <{', '.join(mask)}>"
        return self.let(f"shufflevector {type} {name}, {type} {second}, {picks}")
