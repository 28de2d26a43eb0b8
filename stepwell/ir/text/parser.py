"""Text to IR.

    module    = "stepwell" dict op*
    op        = [values "="] name ["(" values ")"] [dict] [":" types] [location] region*
    region    = "^(" [value ":" type, ...] ")" "{" op* "}"
    location  = "loc(" string string, ... ")"

Result types, locations and attributes that have defaults may be left out. `//` starts a comment.
"""

from __future__ import annotations

import functools
import json
import math
import re
from collections import ChainMap
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from stepwell.errors import ModelError, quoted
from stepwell.ir import dims
from stepwell.ir.attributes import Blob
from stepwell.ir.core import DEFINITIONS, Module, Op, Region, Value
from stepwell.ir.dims.polynomial import Dim, Kind
from stepwell.ir.location import Location, Source
from stepwell.ir.records import RECORDS, Record
from stepwell.ir.text.printer import FORMAT_VERSION
from stepwell.ir.types import (
    DTYPE_NAMES,
    I64,
    UNTYPED,
    Array,
    BufferType,
    DimType,
    DType,
    MemoryType,
    RegisterType,
    TensorType,
    Type,
    dtype_named,
)

T = TypeVar("T")

_TOKEN = re.compile(
    r"""(?:\s|//[^\n]*)*+
    ( "(?:[^"\\\n]|\\.)*+" | [0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)? | [%?$#]?\w+(?:\.\w+)* | \S | \Z )""",
    re.VERBOSE | re.ASCII,
)
_LITERALS = {"true": True, "false": False, "none": None, "inf": math.inf, "nan": math.nan}
_MAX_DEPTH = 100
_MAX_DIM_TERMS = 1000

BlobReader = Callable[[str, str], Array]
"""Gives a blob's bytes, from the file name in the text's header and its own name. May raise KeyError."""


def parse_module(text: str, *, source: str = "<text>", read_blob: BlobReader | None = None) -> Module:
    """Read a module's structure. `verifier.verify` checks its meaning."""
    return _Parser(text.removeprefix("\ufeff"), source).module(read_blob)


class _Parser:
    def __init__(self, text: str, source: str) -> None:
        self.text, self.source = text, source
        self.tokens = _TOKEN.finditer(text)
        self.token, self.start, self.previous_start = "", 0, 0
        self.line, self.line_counted_to = 1, 0
        self.depth = 0
        self.values: ChainMap[str, Value] = ChainMap()
        self.read_blob: Callable[[str], Array] | None = None
        self.symbol_count = 0
        self.advance()

    def advance(self) -> str:
        token, self.previous_start = self.token, self.start
        match = next(self.tokens, None)
        self.token, self.start = (match[1], match.start(1)) if match else ("", len(self.text))
        return token

    def fail(self, message: str, at: int | None = None) -> NoReturn:
        at = self.start if at is None else at
        line_start = self.text.rfind("\n", 0, at) + 1
        shown_from = max(line_start, at - 80)
        excerpt = self.text[shown_from : at + 80].partition("\n")[0].rstrip()
        excerpt = "".join(c if c.isprintable() else " " for c in excerpt)
        line = self.text.count("\n", 0, at) + 1
        caret = " " * (at - shown_from) + "^"
        raise ModelError(f"{self.source}:{line}:{at - line_start + 1}: {message}\n  {excerpt}\n  {caret}")

    def unexpected(self, wanted: str) -> NoReturn:
        self.fail(f"expected {wanted}, found {quoted(self.token[:40]) if self.token else 'the end'}")

    def accept(self, token: str) -> bool:
        return self.token == token and bool(self.advance())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.unexpected(quoted(token))

    def separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed(self, opening: str, item: Callable[[], T], closing: str) -> list[T]:
        self.expect(opening)
        items = [] if self.token == closing else self.nested(lambda: self.separated(item))
        self.expect(closing)
        return items

    def nested(self, item: Callable[[], T]) -> T:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            self.fail(f"the text nests more than {_MAX_DEPTH} deep")
        result = item()
        self.depth -= 1
        return result

    def module(self, read_blob: BlobReader | None) -> Module:
        self.expect("stepwell")
        at, header = self.start, self.dictionary()
        version, target, after = header.get("version"), header.get("target"), header.get("after", "import")
        if type(version) is not int or not 1 <= version <= FORMAT_VERSION:
            self.fail(f"this release reads IR up to version {FORMAT_VERSION}, not version {version}", at)
        if not all(isinstance(text, str) for text in (target or "", after, header.get("weights", ""))):
            self.fail("target, after and weights must be strings", at)
        if read_blob is not None and "weights" in header:
            self.read_blob = functools.partial(read_blob, header["weights"])
        body = Region()
        while self.token:
            body.ops.append(self.op())
        return Module(body, target, after, self.symbol_count)

    def op(self) -> Op:
        self.line += self.text.count("\n", self.line_counted_to, self.start)
        line, self.line_counted_to = self.line, self.start
        at, names = self.start, []
        if self.token.startswith("%"):
            names = self.separated(self.value_name)
            self.expect("=")
        if self.token not in DEFINITIONS:
            self.unexpected("the name of an op")
        name = self.advance()
        operands = self.enclosed("(", self.operand, ")") if self.token == "(" else []
        attributes = self.dictionary() if self.token == "{" else {}
        for key, value in DEFINITIONS[name].defaults.items():
            attributes.setdefault(key, value)
        types = self.separated(self.type) if self.accept(":") else [UNTYPED] * len(names)
        if len(types) != len(names):
            self.fail(f"{len(names)} results have {len(types)} types", at)
        sources = self.enclosed("(", self.source_node, ")") if self.accept("loc") else []
        location = Location(tuple(sources)) if sources else Location.of(f"line {line}", name)
        regions = []
        while self.accept("^"):
            regions.append(self.nested(self.region))
        op = Op(name, operands, attributes, location, types, regions)
        for result_name, result in zip(names, op.results, strict=True):
            self.define(result_name, result, at)
        return op

    def region(self) -> Region:
        self.values = self.values.new_child()
        region = Region(self.enclosed("(", self.argument, ")"))
        self.expect("{")
        while not self.accept("}"):
            region.ops.append(self.op())
        self.values = self.values.parents
        return region

    def argument(self) -> Value:
        at, name = self.start, self.value_name()
        self.expect(":")
        return self.define(name, Value(self.type()), at)

    def define(self, name: str, value: Value, at: int) -> Value:
        if name in self.values:
            self.fail(f"{name} is defined twice", at)
        self.values[name] = value
        return value

    def value_name(self) -> str:
        if not self.token.startswith("%"):
            self.unexpected("a value such as %0")
        return self.advance()

    def operand(self) -> Value:
        if (name := self.value_name()) not in self.values:
            self.fail(f"{name} is not defined here", self.previous_start)
        return self.values[name]

    def source_node(self) -> Source:
        return Source(self.string(), self.string())

    def string(self) -> str:
        try:
            text = json.loads(self.token, strict=False) if self.token.startswith('"') else None
        except ValueError:
            text = None
        if not isinstance(text, str):
            self.unexpected("a string")
        self.advance()
        return text

    def dtype(self) -> DType:
        if self.token not in DTYPE_NAMES:
            self.unexpected("an element type such as f32")
        return dtype_named(self.advance())

    def type(self) -> Type:
        if self.token in ("buffer", "dim"):
            is_buffer = self.advance() == "buffer"
            self.expect("<")
            type = BufferType(self.dtype()) if is_buffer else DimType(I64, (self.dim(),))
            self.expect(">")
            return type
        if (vector := re.fullmatch(r"(\w+)x([1-9][0-9]{0,3})", self.token)) and vector[1] in DTYPE_NAMES:
            self.advance()
            return RegisterType(dtype_named(vector[1]), (int(vector[2]),))
        if self.accept("memory"):
            self.expect("<")
            held = MemoryType(self.dtype(), tuple(self.enclosed("[", self.dim, "]")))
            self.expect(">")
            return held
        dtype = self.dtype()
        if self.token == "[":
            return TensorType(dtype, tuple(self.enclosed("[", self.dim, "]")))
        return RegisterType(dtype)

    def dictionary(self) -> dict[str, Any]:
        return dict(self.enclosed("{", self.entry, "}"))

    def entry(self) -> tuple[str, Any]:
        if not self.token.isidentifier():
            self.unexpected("the name of an attribute")
        key = self.advance()
        self.expect("=")
        return key, self.attribute()

    def attribute(self) -> Any:
        if self.token.startswith('"'):
            return self.string()
        if self.token == "[":
            return tuple(self.enclosed("[", self.attribute, "]"))
        if self.token == "{":
            return self.dictionary()
        if self.token in DTYPE_NAMES:
            return self.dtype()
        if self.token in ("dense", "blob"):
            return self.blob()
        if self.token in RECORDS and self.text.startswith("{", self.start + len(self.token)):
            return self.record()
        sign = -1 if self.accept("-") else 1
        if self.token in ("true", "false", "none") and sign > 0:
            return _LITERALS[self.advance()]
        if self.token in ("inf", "nan") or re.match(r"[0-9]+[.e]", self.token):
            return sign * float(self.advance())
        return self.dim(sign)

    def record(self) -> Record:
        at = self.start
        kind = RECORDS[self.advance()]
        fields = self.dictionary()
        try:
            return kind.of(fields)
        except ModelError as error:
            self.fail(str(error), at)

    def blob(self) -> Blob:
        at, is_inline = self.start, self.advance() == "dense"
        self.expect("<")
        type = self.type()
        self.expect(">")
        shape = [size for size in type.shape if isinstance(size, int) and size >= 0]
        if not isinstance(type, TensorType) or len(shape) != len(type.shape):
            self.fail("a constant needs a tensor type with fixed sizes", at)
        try:
            if is_inline:
                with np.errstate(all="ignore"):
                    elements = self.enclosed("[", self.attribute, "]")
                    if not all(isinstance(element, int | float) for element in elements):
                        self.fail("a constant holds only numbers", at)
                    return Blob(type, np.array(elements, type.dtype).reshape(shape))
            name = self.string()
            if self.read_blob is None:
                return Blob(type, None, name)
            return Blob(type, self.read_blob(name).view(type.dtype).reshape(shape), name)
        except KeyError:
            self.fail("the weights file lacks this blob", at)
        except (ValueError, OverflowError, TypeError):
            self.fail(f"the data does not fit {type}", at)

    def dim(self, sign: int = 1) -> Dim:
        total: Dim = 0
        sign = -sign if self.accept("-") else sign
        while True:
            term = self.factor()
            while self.accept("*"):
                term = term * self.factor()
                if not isinstance(term, int) and len(term.terms) > _MAX_DIM_TERMS:
                    self.fail(f"a dim has more than {_MAX_DIM_TERMS} terms")
            total = total + term * sign
            if self.token not in ("+", "-"):
                return total
            sign = 1 if self.advance() == "+" else -1

    def factor(self) -> Dim:
        token = self.token
        if token.isascii() and token.isdigit() and len(token) <= 40:
            return int(self.advance())
        if self.accept("@"):
            return dims.symbol(self.string())
        if re.fullmatch(r"[?$#][0-9]{1,9}", token):
            if token[0] != "#":
                self.symbol_count = max(self.symbol_count, int(token[1:]) + 1)
            return dims.symbol(self.advance()[1:], Kind(token[0]))
        if not token.isidentifier():
            self.unexpected("a number or a dim")
        self.advance()
        if token not in dims.FUNCTIONS or self.token != "(":
            return dims.symbol(token)
        arguments = self.enclosed("(", self.dim, ")")
        if len(arguments) < 2 or (token in ("floordiv", "mod") and len(arguments) > 2):
            self.fail(f"{token} cannot take {len(arguments)} arguments", self.previous_start)
        return dims.FUNCTIONS[token](*arguments)
