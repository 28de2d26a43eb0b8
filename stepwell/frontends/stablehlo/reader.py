"""Parsing MLIR with jaxlib, which also verifies it, and copying it into a `Program`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from jaxlib.mlir import ir, passmanager
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo

from stepwell.dialects.define import check
from stepwell.errors import ModelError, UnsupportedError, quoted
from stepwell.frontends.stablehlo.attributes import AttributeReader
from stepwell.frontends.stablehlo.program import Block, Operation, Program, Slot
from stepwell.ir.builder import MAX_NESTING

_PORTABLE = re.compile(rb"ML\xefR.StableHLO_v", re.DOTALL)
"""The start of bytecode in VHLO, the versioned form that later releases of StableHLO still read."""

_IN_TEXT = re.compile(r'loc\("-":(\d+)')
_ESCAPE = re.compile(rb"\\(?:([0-9A-F]{2})|\\)")
_OUTER_JIT = re.compile(r"^p?jit\([^/]*\)/(jit\(main\)/)?")


def read_program(contents: bytes, what: str, supported: Collection[str]) -> Program:
    """If some CHLO op is not among the `supported` kinds, all are first rewritten into StableHLO's own."""
    with _context() as context:
        module = _parsed(contents, context, what)
        program = _Reader(module).program(what)
        kinds = {op.kind for function in program.functions.values() for op in function.walk()}
        if any(kind.startswith("chlo.") and kind not in supported for kind in kinds):
            stablehlo.register_stablehlo_passes()
            pipeline = passmanager.PassManager.parse("builtin.module(func.func(chlo-legalize-to-stablehlo))")
            try:
                pipeline.run(module.operation)
            except ir.MLIRError:
                return program  # whose ops are then refused by name
            return _Reader(module).program(what)
    return program


def _context() -> Any:
    context, upstream = ir.Context(), ir.DialectRegistry()
    context.enable_multithreading(False)
    _jax_mlir_ext.register_dialects(upstream)
    context.append_dialect_registry(upstream)
    for dialect in (stablehlo, chlo, sdy):
        dialect.register_dialect(context)
    mhlo.register_mhlo_dialect(context)
    return context


def _parsed(contents: bytes, context: Any, what: str) -> Any:
    problems: list[str] = []

    def note(diagnostic: Any) -> bool:
        problems.append(_described(diagnostic))
        return True

    try:
        with context.attach_diagnostic_handler(note):
            if _PORTABLE.match(contents):
                return stablehlo.deserialize_portable_artifact(context, contents)
            return ir.Module.parse(contents.removeprefix(b"\xef\xbb\xbf"))
    except ir.MLIRError as error:
        problems += map(_described, error.error_diagnostics)
    except ValueError:
        problems.append("it is damaged, or newer than the installed jaxlib")
    raise ModelError(f"{what} is not valid StableHLO: {quoted(problems[0][:500])[1:-1]}")


def _described(diagnostic: Any) -> str:
    line = _line_of(diagnostic.location)
    return f"line {line}: " * bool(line) + str(diagnostic.message)


def _line_of(location: Any) -> int:
    """The line of the text being read, for an op that states no location of its own."""
    found = _IN_TEXT.match(str(location))
    return int(found[1]) if found else 0


def _names_in(location: Any) -> Iterator[str]:
    """Outermost first. JAX wraps the path of an op in its primitive's name, which ends in a colon."""
    if isinstance(location, ir.NameLoc):
        # It is read from the text, because `name_str` ends the process on a name that is not UTF-8.
        escaped = str(location).split('"')[1].encode()
        name = _ESCAPE.sub(lambda found: bytes.fromhex((found[1] or b"5C").decode()), escaped)
        if not name.endswith(b":"):
            yield _OUTER_JIT.sub("", name.decode(errors="replace"))
        yield from _names_in(location.child_loc)
    elif isinstance(location, ir.CallSiteLoc):
        yield from _names_in(location.callee)
    elif isinstance(location, ir.FusedLoc):
        for part in location.locations:
            yield from _names_in(part)


class _Reader:
    def __init__(self, module: Any) -> None:
        self.module = module
        self.attributes = AttributeReader(module)
        self.slots: dict[Any, Slot] = {}
        self.names: Counter[str] = Counter()

    def program(self, what: str) -> Program:
        functions, notes = {}, {}
        for view in self.module.body.operations:
            if view.operation.name == "func.func" and len(view.regions[0].blocks):
                found = self.attributes.of(view.operation)
                self.names.clear()
                functions[found["sym_name"]] = self.block(view.regions[0], 0)
                notes[found["sym_name"]] = found
        public = [name for name, found in notes.items() if found.get("sym_visibility") != "private"]
        check("main" in functions or len(public) == 1, f"{what} has neither a main nor one public function")
        entry = "main" if "main" in functions else public[0]
        main = functions[entry]
        arguments: Sequence[Mapping[str, Any]] = notes[entry].get("arg_attrs", [{}] * len(main.arguments))
        return Program(functions, entry, arguments, notes[entry].get("res_attrs", [{}] * len(main.results)))

    def block(self, region: Any, depth: int) -> Block:
        check(depth <= MAX_NESTING, f"control flow nests more than {MAX_NESTING} deep")
        if len(region.blocks) != 1:
            raise UnsupportedError("a region of several blocks, with branches between them, is not supported")
        (block,) = region.blocks
        arguments = [self.slot(value, next(_names_in(value.location), "")) for value in block.arguments]
        *body, end = (view.operation for view in block.operations)
        ops = [self.operation(op, depth) for op in body]
        return Block(arguments, ops, [self.slots[value] for value in end.operands])

    def slot(self, value: Any, name: str = "") -> Slot:
        type = value.type
        if isinstance(type, ir.RankedTensorType):
            shape = tuple(None if size < 0 else size for size in type.shape)
            self.slots[value] = Slot(str(type.element_type), shape, name)
        else:
            is_tensor = isinstance(type, ir.UnrankedTensorType)
            self.slots[value] = Slot(str(type.element_type if is_tensor else type), None, name)
        return self.slots[value]

    def operation(self, op: Any, depth: int) -> Operation:
        kind, attributes = op.name, self.attributes.of(op)
        if kind == "stablehlo.custom_call":
            kind = "custom_call." + attributes.pop("call_target_name")
        result_shapes = attributes.pop("indices_of_shape_operands", ())  # which converters work out anyway
        operands = [self.slots[value] for k, value in enumerate(op.operands) if k not in result_shapes]
        name = self.name(op.location, kind)
        regions = [self.block(region, depth + 1) for region in op.regions]
        copy = Operation(
            kind, name, operands, [self.slot(value) for value in op.results], attributes, regions
        )
        for result in copy.results:
            result.producer = copy
        return copy

    def name(self, location: Any, kind: str) -> str:
        """Such as "Dense_0/dot_general", with a number from the second time that a function has it."""
        if not (name := next(_names_in(location), "")):
            line = _line_of(location)
            name = kind.rpartition(".")[2] + f" at line {line}" * bool(line)
        self.names[name] += 1
        return name if self.names[name] == 1 else f"{name}#{self.names[name]}"
