"""Translates a module of loops to the text of an LLVM module."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from stepwell.codegen import support
from stepwell.codegen.arithmetic import Arithmetic
from stepwell.codegen.instructions import instructions_for
from stepwell.codegen.writer import Writer, literal, scalar_type, vector_type
from stepwell.dialects.loop import lanes_of
from stepwell.errors import ModelError, quoted
from stepwell.ir import Module, Op, Region, Value
from stepwell.ir.attributes import Blob
from stepwell.ir.types import BOOL, BufferType
from stepwell.runtime.program import CANCELLED, Failure
from stepwell.target import Target

WEIGHT_ALIGNMENT = 64


@dataclass
class Translation:
    """An LLVM module, and the tables that its code refers to."""

    target: Target
    prefix: str
    """The exported functions are PREFIX_create, PREFIX_run and PREFIX_destroy."""
    is_profiled: bool
    functions: dict[str, str] = field(default_factory=dict)
    """The text of each, by its symbol."""
    declarations: dict[str, str] = field(default_factory=dict)
    weights: dict[Blob, int] = field(default_factory=dict)
    """The offset of each in the block of weights."""
    weight_bytes: int = 0
    failures: dict[Failure, int] = field(default_factory=dict)
    calls: list[Op] = field(default_factory=list)
    slots: int = 0
    types: dict[object, str] = field(default_factory=dict)

    @property
    def text(self) -> str:
        features = ",".join("+" + feature for feature in self.target.features)
        width = 8 * self.target.vector_bytes
        attributes = (
            f'attributes #0 = {{ nounwind "target-cpu"="{self.target.cpu}" "target-features"="{features}" '
            f'"prefer-vector-width"="{width}" "min-legal-vector-width"="{width}" }}'
        )
        runtime = support.support_code(self.target, self.prefix, self.slots)
        parts = [f'target triple = "{self.target.triple}"', runtime, *self.declarations.values()]
        return "\n\n".join([*parts, *self.functions.values(), attributes]) + "\n"


def translate(
    module: Module, target: Target, *, prefix: str = "stepwell", profile: bool = False
) -> Translation:
    translation = Translation(target, prefix, profile)
    for function in module.body.ops:
        body, writer = function.regions[0], _FunctionWriter(translation, function["name"])
        names = [writer.name_argument(value) for value in body.arguments]
        writer.write_region(body)
        if function["name"] == "main":
            # It runs once for each call and may be very long, so it is worth compiling quickly, not well.
            writer.do("ret i32 0")
            header = f"define i32 @{prefix}_run(ptr %c, ptr %weights, {', '.join(names)}) #0 noinline optnone"
        else:
            writer.do("ret void")
            header = f"define internal void @{writer.symbol}({', '.join(['ptr %c', *names])}) #0 noinline"
        translation.functions[writer.symbol] = writer.text(header)
    return translation


def kernel_symbol(name: str) -> str:
    if not re.fullmatch(r"\w+", name, re.ASCII):
        raise ModelError(f"a function's name must be a plain word, not {quoted(name)}")
    return f"kernel.{name}"


class _FunctionWriter(Writer):
    def __init__(self, translation: Translation, name: str) -> None:
        super().__init__(translation.types)
        self.translation, self.name, self.symbol = translation, name, kernel_symbol(name)
        self.instructions = instructions_for(translation.target)

    def name_argument(self, value: Value) -> str:
        self.names[value] = self.fresh()
        return self.typed(value)

    def write_region(self, region: Region) -> list[str]:
        """Write a region's ops, and give the names of the values that it yields."""
        for op in region.ops[:-1]:
            if op.name.startswith("arith."):
                result: str | None = Arithmetic(
                    op, self, self.instructions, self.translation.declarations
                ).write()
            else:
                result = _WRITERS[op.name](self, op)
            if result is not None:
                self.names[op.results[0]] = result
        return [self.names[value] for value in region.yielded]

    # Values

    def write_constant(self, op: Op) -> str:
        dtype, value = op["dtype"], op["value"]
        if isinstance(value, tuple):
            return "<" + ", ".join(f"{scalar_type(dtype)} {literal(number, dtype)}" for number in value) + ">"
        return literal(value, dtype)

    def write_splat(self, op: Op) -> str:
        (x,) = op.operands
        return self.splat(self.names[x], self.type(x), op["lanes"])

    def write_pack(self, op: Op) -> str:
        vector = "poison"
        for k, value in enumerate(op.operands):
            vector = self.let(f"insertelement {self.type(op.result)} {vector}, {self.typed(value)}, i64 {k}")
        return vector

    def write_extract(self, op: Op) -> str:
        (x,), start, lanes = op.operands, op["start"], op["lanes"]
        if lanes == 1:
            return self.let(f"extractelement {self.typed(x)}, i64 {start}")
        return self.shuffle(self.names[x], self.type(x), range(start, start + lanes))

    def write_shuffle(self, op: Op) -> str:
        a, b = op.operands
        return self.shuffle(self.names[a], self.type(a), op["lanes"], self.names[b])

    def write_dot(self, op: Op) -> str:
        sums, group, groups = op.operands
        lanes, size, narrow, wide = lanes_of(sums), lanes_of(group), self.type(groups), self.type(sums)
        word = self.splat(self.let(f"bitcast {self.typed(group)} to i32"), "i32", lanes)
        repeated = self.let(f"bitcast {wide} {word} to {narrow}")
        table, operands = self.instructions, f"{narrow} {repeated}, {self.typed(groups)}"
        if size == 4 and table.byte_dot:
            return self.let(f"call {wide} @{table.byte_dot}({self.typed(sums)}, {operands})")
        if size == 4 and table.byte_pair_products:
            halves = vector_type("i16", 2 * lanes)
            pairs = self.let(f"call {halves} @{table.byte_pair_products}({operands})")
            operands = f"{halves} {pairs}, {halves} splat (i16 1)"
        if table.pair_products:
            products = self.let(f"call {wide} @{table.pair_products}({operands})")
            return self.let(f"add {self.typed(sums)}, {products}")
        long = vector_type("i32", lanes * size)
        a, b = (self.let(f"sext {narrow} {name} to {long}") for name in (repeated, self.names[groups]))
        products, total = self.let(f"mul {long} {a}, {b}"), self.names[sums]
        for member in range(size):
            part = self.shuffle(products, long, range(member, lanes * size, size))
            total = self.let(f"add {wide} {total}, {part}")
        return total

    def write_saturating_mul(self, op: Op) -> str:
        return self.let(f"call i64 @saturating_mul({', '.join(map(self.typed, op.operands))})")

    # Memory

    def element_address(self, buffer: Value, position: object) -> str:
        if position == 0:
            return self.names[buffer]
        return self.let(f"getelementptr {_stored_type(buffer, 1)}, ptr {self.names[buffer]}, i64 {position}")

    def write_offset(self, op: Op) -> str:
        return self.element_address(op.operands[0], self.names[op.operands[1]])

    def write_load(self, op: Op) -> str:
        (buffer,), stored = op.operands, _stored_type(op.operands[0], op["lanes"])
        value = self.let(
            f"load {stored}, ptr {self.element_address(buffer, op['at'])}, align {buffer.dtype.itemsize}"
        )
        return self.let(f"icmp ne {stored} {value}, zeroinitializer") if buffer.dtype == BOOL else value

    def write_store(self, op: Op) -> None:
        buffer, value = op.operands
        stored, address = _stored_type(buffer, lanes_of(value)), self.element_address(buffer, op["at"])
        is_bool = buffer.dtype == BOOL
        name = self.let(f"zext {self.typed(value)} to {stored}") if is_bool else self.names[value]
        self.do(f"store {stored} {name}, ptr {address}, align {buffer.dtype.itemsize}")

    def write_prefetch(self, op: Op) -> None:
        address = self.element_address(op.operands[0], op["at"])
        self.do(f"call void @llvm.prefetch.p0(ptr {address}, i32 0, i32 2, i32 1)")

    def write_stack(self, op: Op) -> str:
        return self.allocate(f"[{op['size']} x {_stored_type(op.result, 1)}]")

    def write_weights(self, op: Op) -> str:
        translation, blob = self.translation, op["value"]
        if blob not in translation.weights:
            translation.weights[blob] = translation.weight_bytes
            translation.weight_bytes += -(-blob.array.nbytes // WEIGHT_ALIGNMENT) * WEIGHT_ALIGNMENT
        return self.let(f"getelementptr i8, ptr %weights, i64 {translation.weights[blob]}")

    def write_reserve(self, op: Op) -> str:
        self.translation.slots = max(self.translation.slots, op["slot"] + 1)
        memory = self.let(f"call ptr @reserve(ptr %c, i64 {op['slot']}, {self.typed(op.operands[0])})")
        message = "a result's size is negative, or too large to allocate ({} bytes)"
        self.fail_unless(self.let(f"icmp ne ptr {memory}, null"), op, message, op.operands)
        return memory

    def write_swap(self, op: Op) -> None:
        self.translation.slots = max(self.translation.slots, max(op["slots"]) + 1)
        self.do(f"call void @swap(ptr %c, i64 {op['slots'][0]}, i64 {op['slots'][1]})")

    def write_buffer_at(self, op: Op) -> str:
        return self.let(f"inttoptr {self.typed(op.operands[0])} to ptr")

    def write_address_of(self, op: Op) -> str:
        return self.let(f"ptrtoint {self.typed(op.operands[0])} to i64")

    def write_thread_count(self, op: Op) -> str:
        return self.let(f"load i64, ptr {self.let(support.context_field(support.THREADS))}")

    # Failing

    def return_unless(self, holds: str, status: int, values: Sequence[Value] = ()) -> None:
        failing, passing = self.fresh("fail"), self.fresh("ok")
        self.do(f"br i1 {holds}, label %{passing}, label %{failing}")
        self.start(failing)
        for k, value in enumerate(values[: support.MOST_ERROR_VALUES]):
            self.do(f"store {self.typed(value)}, ptr {self.let(f'getelementptr i64, ptr %c, i64 {k}')}")
        self.do(f"ret i32 {status}")
        self.start(passing)

    def fail_unless(self, holds: str, op: Op, message: str, values: Sequence[Value]) -> None:
        failures = self.translation.failures
        self.return_unless(
            holds, failures.setdefault(Failure(str(op.location), message), len(failures) + 1), values
        )

    def write_check(self, op: Op) -> None:
        self.fail_unless(self.names[op.operands[0]], op, op["message"], op.operands[1:])

    def write_poll(self, op: Op) -> None:
        self.return_unless(self.let(f"xor i1 {self.let('call i1 @is_cancelled(ptr %c)')}, true"), CANCELLED)

    # Control flow

    def write_call(self, op: Op) -> None:
        arguments = ", ".join(["ptr %c", *map(self.typed, op.operands)])
        call = f"call void @{kernel_symbol(op['callee'])}({arguments})"
        calls = self.translation.calls
        calls.append(op)
        if not self.translation.is_profiled:
            self.do(call)
            return
        start = self.let("call i64 @nanoseconds()")
        self.do(call)
        elapsed = self.let(f"sub i64 {self.let('call i64 @nanoseconds()')}, {start}")
        counters = self.let(f"load ptr, ptr {self.let(support.context_field(support.PROFILE))}")
        counter = self.let(f"getelementptr i64, ptr {counters}, i64 {len(calls) - 1}")
        self.do(f"atomicrmw add ptr {counter}, i64 {elapsed} monotonic")

    def merge(self, values: Sequence[Value], *sources: tuple[Sequence[str], str]) -> list[str]:
        """The phi lines that define values by the block that control comes from."""
        lines = []
        for k, value in enumerate(values):
            if value not in self.names:
                self.names[value] = self.fresh()
            incoming = ", ".join(f"[{names[k]}, %{block}]" for names, block in sources)
            lines.append(f"  {self.names[value]} = phi {self.type(value)} {incoming}")
        return lines

    def write_if(self, op: Op) -> None:
        labels, end = [self.fresh("then"), self.fresh("else")], self.fresh("end")
        self.do(f"br {self.typed(op.operands[0])}, label %{labels[0]}, label %{labels[1]}")
        sources = []
        for label, region in zip(labels, op.regions, strict=True):
            self.start(label)
            sources.append((self.write_region(region), self.block))
            self.do(f"br label %{end}")
        self.start(end)
        self.lines += self.merge(op.results, *sources)

    def write_loop(
        self,
        enters: str,
        arguments: Sequence[Value],
        initial: list[str],
        body: Callable[[], list[str]],
        results: Sequence[Value],
    ) -> None:
        """A loop that tests at its end. `body` gives whether to go on, and then the next arguments."""
        before, head, end = self.block, self.fresh("loop"), self.fresh("end")
        self.do(f"br i1 {enters}, label %{head}, label %{end}")
        self.start(head)
        phi_line = len(self.lines)
        self.lines.append("")
        self.names.update({argument: self.fresh() for argument in arguments})
        again, *following = body()
        self.do(f"br i1 {again}, label %{head}, label %{end}")
        sources = (initial, before), (following, self.block)
        self.lines[phi_line] = "\n".join(self.merge(arguments, *sources))
        self.start(end)
        self.lines += self.merge(
            results, *((names[len(names) - len(results) :], block) for names, block in sources)
        )

    def write_counted_loop(
        self, first: str, stop: str, region: Region, arguments: Sequence[Value], op: Op | None
    ) -> None:
        def body() -> list[str]:
            carried = self.write_region(region)
            following = self.let(f"add nuw nsw {self.typed(arguments[0])}, 1")
            return [self.let(f"icmp ne i64 {following}, {stop}"), following, *carried]

        initial = [first, *(self.names[value] for value in (op.operands[1:] if op else ()))]
        enters = (
            "true"
            if first == "0" and stop.isdigit() and stop != "0"
            else self.let(f"icmp slt i64 {first}, {stop}")
        )
        self.write_loop(enters, arguments, initial, body, op.results if op else ())

    def write_for(self, op: Op) -> None:
        self.write_counted_loop("0", self.names[op.operands[0]], op.regions[0], op.regions[0].arguments, op)

    def write_while(self, op: Op) -> None:
        (condition, *initial), (region,) = [self.names[value] for value in op.operands], op.regions
        self.write_loop(condition, region.arguments, initial, lambda: self.write_region(region), op.results)

    def write_parallel(self, op: Op) -> None:
        """The region becomes a function of its own, which finds the values that it needs in a closure."""
        (region,), task = op.regions, _FunctionWriter(self.translation, self.fresh(self.name + "_tasks"))
        inner = {value for inner in region.walk() for value in inner.operands}
        outer = [value for value in op.inputs() if value in inner]
        task.names = {value: self.names[value] for value in outer if not self.names[value].startswith("%")}
        captured = [value for value in outer if value not in task.names]
        layout = "{" + ", ".join(map(self.type, captured)) + "}"
        closure = self.allocate(layout)
        for k, value in enumerate(captured):
            place = self.let(f"getelementptr {layout}, ptr {closure}, i64 0, i32 {k}")
            self.do(f"store {self.typed(value)}, ptr {place}")
            place = task.let(f"getelementptr {layout}, ptr %closure, i64 0, i32 {k}")
            task.names[value] = task.let(f"load {self.type(value)}, ptr {place}")
        task.names[region.arguments[1]] = "%thread"
        task.write_counted_loop("%first", "%stop", region, region.arguments[:1], None)
        task.do("ret void")
        parameters = "ptr %closure, i64 %first, i64 %stop, i64 %thread"
        header = f"define internal void @{task.symbol}({parameters}) #0"
        self.translation.functions[task.symbol] = task.text(header)
        count, cost = map(self.typed, op.operands)
        self.do(f"call void @parallel(ptr %c, ptr @{task.symbol}, ptr {closure}, {count}, {cost})")


def _stored_type(buffer: Value, lanes: int) -> str:
    assert isinstance(buffer.type, BufferType)
    return vector_type("i8" if buffer.dtype == BOOL else scalar_type(buffer.dtype), lanes)


_WRITERS: dict[str, Callable[[_FunctionWriter, Op], str | None]] = {
    f"{dialect}.{name}": getattr(_FunctionWriter, f"write_{name}")
    for dialect, names in {
        "flow": "call if while",
        "loop": "constant splat pack extract shuffle dot saturating_mul offset load store prefetch stack "
        "weights reserve swap buffer_at address_of thread_count check poll for parallel",
    }.items()
    for name in names.split()
}
