"""Text to IR. `docs/ir-text.md` has the grammar."""

from __future__ import annotations

import functools
import json
import math
import re
from collections import ChainMap
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from stepwell.errors import ModelError, did_you_mean, quoted
from stepwell.ir import dims
from stepwell.ir.attributes import Blob
from stepwell.ir.core import DEFINITIONS, Module, Op, Region, Value, users_name
from stepwell.ir.dims.polynomial import Dim, Kind
from stepwell.ir.forms import ABSENT
from stepwell.ir.location import Location, Source
from stepwell.ir.records import RECORDS, Record
from stepwell.ir.text.printer import FORMAT_VERSION, LONGEST_RUN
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
_HEADER_KEYS = ("version", "target", "after", "reached", "own_ops", "for_debugging", "weights")
_MAX_DEPTH = 100
_MAX_DIM_TERMS = 1000

BlobReader = Callable[[str, str], Array]
"""Gives a blob's bytes, from the file name in the text's header and its own name. May raise KeyError."""


def parse_module(text: str, *, source: str = "<text>", read_blob: BlobReader | None = None) -> Module:
    """Read a module's structure. `verifier.verify` checks its meaning."""
    return _Parser(text.removeprefix("\ufeff"), source).module(read_blob)


def parse_attribute(text: str, *, source: str = "<text>") -> Any:
    parser = _Parser(text, source)
    attribute = parser.attribute()
    if parser.token:
        parser.unexpected("the end")
    return attribute


def _joined(runs: list[list[T]]) -> list[T]:
    return [item for run in runs for item in run]


def _members(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}#{k}" for k in range(count)]


class _Alias(NamedTuple):
    """A use of a location's name, which the text may define further on."""

    name: str
    at: int


_Parts = tuple[Source | _Alias, ...]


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
        self.version = FORMAT_VERSION
        self.own_ops: tuple[str, ...] = ()
        self.aliases: dict[str, _Parts] = {}
        self.locations: dict[str, Location] = {}
        self.written: list[tuple[_Parts, list[Op]]] = []
        """Each location that is written on an op, with the ops that have it."""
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

    def unexpected(self, wanted: str, known: Iterable[str] = ()) -> NoReturn:
        found = quoted(self.token[:40]) if self.token else "the end"
        self.fail(f"expected {wanted}, found {found}{did_you_mean(self.token, sorted(known))}")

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
        header = self.header()
        if read_blob is not None and "weights" in header:
            self.read_blob = functools.partial(read_blob, header["weights"])
        body = Region()
        while self.token:
            if self.token.startswith("#"):
                self.alias_definition()
            else:
                body.ops.append(self.op())
        for parts, ops in self.written:
            location = self.resolved(parts)
            for op in ops:
                op.location = location
        after = header.get("after", "import")
        return Module(body, header.get("target"), after, self.symbol_count, header.get("reached"))

    def header(self) -> dict[str, Any]:
        self.expect("stepwell")
        at = self.start
        header = self.dictionary()
        version = header.get("version")
        if type(version) is not int or not 1 <= version <= FORMAT_VERSION:
            self.fail(f"this release reads IR up to version {FORMAT_VERSION}, not version {version}", at)
        self.version = version
        for key in header:
            if key not in _HEADER_KEYS and version > 1:
                self.fail(f"the header has no key {quoted(key)}{did_you_mean(key, _HEADER_KEYS)}", at)
        texts = [
            header.get("target") or "",
            *(header.get(key, "") for key in ("after", "reached", "weights")),
        ]
        if not all(isinstance(text, str) for text in texts):
            self.fail("target, after, reached and weights must be strings", at)
        self.own_ops = header.get("own_ops", ())
        if not isinstance(self.own_ops, tuple):
            self.fail("own_ops must be a list of names", at)
        return header

    def alias_definition(self) -> None:
        if self.token in self.aliases:
            self.fail(f"{self.token} is defined twice")
        name = self.advance()
        self.expect("=")
        self.expect("loc")
        self.aliases[name] = self.location_parts()

    def location_parts(self) -> _Parts:
        def part() -> Source | _Alias:
            if self.token.startswith("#"):
                return _Alias(self.advance(), self.previous_start)
            return Source(self.string(), self.string())

        return tuple(self.enclosed("(", part, ")"))

    def resolved(self, parts: _Parts) -> Location:
        alias, *others = parts
        if others or isinstance(alias, Source):
            return Location(tuple(map(self.node_of, parts)))
        if alias.name not in self.locations:
            self.locations[alias.name] = Location(tuple(map(self.node_of, self.parts_of(alias))))
        return self.locations[alias.name]

    def parts_of(self, alias: _Alias) -> _Parts:
        if not self.aliases.get(alias.name):
            self.fail(f"the location {alias.name} is not defined", alias.at)
        return self.aliases[alias.name]

    def node_of(self, part: Source | _Alias) -> Source:
        if isinstance(part, Source):
            return part
        node, *others = self.parts_of(part)
        if others or isinstance(node, _Alias):
            self.fail(f"{part.name} is part of another location, so it must spell out one node", part.at)
        return node

    def op(self) -> Op:
        self.line += self.text.count("\n", self.line_counted_to, self.start)
        self.line_counted_to = at = self.start
        line = self.line
        names = []
        if self.token.startswith("%"):
            names = _joined(self.separated(self.result_names))
            self.expect("=")
        name_at = self.start
        name = self.op_name()
        operands = _joined(self.enclosed("(", self.operands, ")")) if self.token == "(" else []
        attributes = self.op_attributes(name)
        types = _joined(self.separated(self.types)) if self.accept(":") else [UNTYPED] * len(names)
        if len(types) != len(names):
            self.fail(f"{len(names)} results have {len(types)} types", at)
        op = Op(name, operands, attributes, Location.of(f"line {line}", name), types)
        self.locate(op)
        while self.accept("^"):
            op.regions += (self.nested(self.region),)
        absent = attributes.get(ABSENT, ())
        places = len(operands) + (len(absent) if isinstance(absent, tuple) else 0)
        if fault := op.definition.form.fault_in_counts(places, len(op.regions)):
            self.fail(fault, name_at)
        for result_name, result in zip(names, op.results, strict=True):
            self.define(result_name, result, at)
        return op

    def op_name(self) -> str:
        # Version 1 does not say which ops are a user's, but theirs could not then have a built-in's name.
        is_own = self.token in self.own_ops
        name = users_name(self.token) if is_own or self.version == 1 else self.token
        if is_own and name not in DEFINITIONS:
            name = name.replace("nn.user.", "nn.", 1)
        if is_own and not (name in DEFINITIONS and DEFINITIONS[name].is_users):
            self.fail(f"{self.token} is a user's op; import or --load the file that defines it")
        if name not in DEFINITIONS:
            self.unexpected("the name of an op", DEFINITIONS)
        self.advance()
        return name

    def op_attributes(self, name: str) -> dict[str, Any]:
        at = self.start if self.token == "{" else self.previous_start
        attributes = self.dictionary() if self.token == "{" else {}
        if fault := DEFINITIONS[name].form.fault_in_attributes(attributes):
            self.fail(fault, at)
        for key, value in DEFINITIONS[name].defaults.items():
            attributes.setdefault(key, value)
        return attributes

    def locate(self, op: Op) -> None:
        """From version 2 on, a location holds until the next one."""
        if self.accept("loc") and (parts := self.location_parts()):
            self.written.append((parts, [op]))
        elif self.written and self.version > 1:
            self.written[-1][1].append(op)

    def region(self) -> Region:
        self.values = self.values.new_child()
        region = Region(_joined(self.enclosed("(", self.arguments, ")")))
        self.expect("{")
        while not self.accept("}"):
            region.ops.append(self.op())
        self.values = self.values.parents
        return region

    def count(self) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", self.token) or not 1 <= int(self.token) <= LONGEST_RUN:
            self.unexpected(f"a count from 1 to {LONGEST_RUN}")
        return int(self.advance())

    def times(self) -> int:
        """The N of `N x`, if that comes next."""
        if not self.token[:1].isdigit():
            return 1
        count = self.count()
        self.expect("x")
        return count

    def result_names(self) -> list[str]:
        name = self.value_name()
        return _members(name, self.count() if self.accept(":") else 1)

    def types(self) -> list[Type]:
        return self.times() * [self.type()]

    def operands(self) -> list[Value]:
        return self.times() * [self.operand()]

    def arguments(self) -> list[Value]:
        at = self.start
        name = self.value_name()
        self.expect(":")
        types = self.types()
        names = _members(name, len(types))
        return [self.define(member, Value(type), at) for member, type in zip(names, types, strict=True)]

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
        at = self.start
        name = self.value_name()
        if self.token.startswith("#"):
            name += self.advance()
        if name not in self.values:
            hint = f"; its members are {name}#0, {name}#1..." if f"{name}#0" in self.values else ""
            self.fail(f"{name} is not defined here{hint}", at)
        return self.values[name]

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
            self.unexpected("an element type such as f32", DTYPE_NAMES)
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
        entries: dict[str, Any] = {}

        def entry() -> None:
            if not self.token.isidentifier():
                self.unexpected("the name of an attribute")
            if self.token in entries:
                self.fail(f"{self.token} is given twice")
            key = self.advance()
            self.expect("=")
            entries[key] = self.attribute()

        self.enclosed("{", entry, "}")
        return entries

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
        if (
            self.token in ("(", "{")
            and token not in dims.FUNCTIONS
            and self.start == self.previous_start + len(token)
        ):
            known = dims.FUNCTIONS if self.token == "(" else RECORDS
            kind = "function of dims" if self.token == "(" else "record"
            self.fail(f"there is no {kind} {quoted(token)}{did_you_mean(token, known)}", self.previous_start)
        if token not in dims.FUNCTIONS or self.token != "(":
            return dims.symbol(token)
        arguments = self.enclosed("(", self.dim, ")")
        if len(arguments) < 2 or (token in ("floordiv", "mod") and len(arguments) > 2):
            self.fail(f"{token} cannot take {len(arguments)} arguments", self.previous_start)
        return dims.FUNCTIONS[token](*arguments)
