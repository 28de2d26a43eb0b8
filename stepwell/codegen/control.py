"""Calls, branches, loops and parallel tasks in LLVM."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.codegen.support import context_field
from stepwell.codegen.writer import Writer, kernel_symbol, writes
from stepwell.ir import Op, Region, Value


@writes("flow.call")
def write_call(writer: Writer, op: Op) -> None:
    arguments = ", ".join(["ptr %c", *map(writer.typed, op.operands)])
    call = f"call void @{kernel_symbol(op['callee'])}({arguments})"
    calls = writer.translation.calls
    calls.append(op)
    if not writer.translation.is_profiled:
        writer.do(call)
        return
    start = writer.let("call i64 @nanoseconds()")
    writer.do(call)
    end = writer.let("call i64 @nanoseconds()")
    elapsed = writer.let(f"sub i64 {end}, {start}")
    counters = writer.let(f"load ptr, ptr {writer.let(context_field('profile'))}")
    counter = writer.let(f"getelementptr i64, ptr {counters}, i64 {len(calls) - 1}")
    writer.do(f"atomicrmw add ptr {counter}, i64 {elapsed} monotonic")


def _phis(writer: Writer, values: Sequence[Value], *sources: tuple[Sequence[str], str]) -> list[str]:
    """The lines that define values by the block that control comes from. A source's last names count."""
    lines = []
    for k, value in enumerate(values, -len(values)):
        if value not in writer.names:
            writer.names[value] = writer.fresh()
        incoming = ", ".join(f"[{names[k]}, %{block}]" for names, block in sources)
        lines.append(f"  {writer.names[value]} = phi {writer.type(value)} {incoming}")
    return lines


@writes("flow.if")
def write_if(writer: Writer, op: Op) -> None:
    labels, end = [writer.fresh("then"), writer.fresh("else")], writer.fresh("end")
    writer.do(f"br {writer.typed(op.operands[0])}, label %{labels[0]}, label %{labels[1]}")
    sources = []
    for label, region in zip(labels, op.regions, strict=True):
        writer.start(label)
        sources.append((writer.write_region(region), writer.block))
        writer.do(f"br label %{end}")
    writer.start(end)
    writer.lines += _phis(writer, op.results, *sources)


def _loop(
    writer: Writer,
    enters: str,
    arguments: Sequence[Value],
    initial: Sequence[str],
    body: Callable[[], list[str]],
    results: Sequence[Value],
) -> None:
    """A loop that tests at its end. `body` gives whether to go on, and then the next arguments."""
    before, head, end = writer.block, writer.fresh("loop"), writer.fresh("end")
    may_skip = enters != "true"
    writer.do(f"br i1 {enters}, label %{head}, label %{end}" if may_skip else f"br label %{head}")
    writer.start(head)
    phi_line = len(writer.lines)
    writer.lines.append("")
    writer.names.update({argument: writer.fresh() for argument in arguments})
    again, *following = body()
    writer.do(f"br i1 {again}, label %{head}, label %{end}")
    sources = (initial, before), (following, writer.block)
    writer.lines[phi_line] = "\n".join(_phis(writer, arguments, *sources))
    writer.start(end)
    writer.lines += _phis(writer, results, *(sources if may_skip else sources[1:]))


def _counted_loop(
    writer: Writer, region: Region, first: str, stop: str, initial: Sequence[str], results: Sequence[Value]
) -> None:
    """The region's first argument counts, and one for each result follows it."""
    arguments = region.arguments[: 1 + len(results)]

    def body() -> list[str]:
        carried = writer.write_region(region)
        following = writer.let(f"add nuw nsw {writer.typed(arguments[0])}, 1")
        return [writer.let(f"icmp ne i64 {following}, {stop}"), following, *carried]

    is_entered = first == "0" and stop.isdigit() and stop != "0"
    enters = "true" if is_entered else writer.let(f"icmp slt i64 {first}, {stop}")
    _loop(writer, enters, arguments, [first, *initial], body, results)


@writes("loop.for")
def write_for(writer: Writer, op: Op) -> None:
    count, *initial = (writer.names[value] for value in op.operands)
    _counted_loop(writer, op.regions[0], "0", count, initial, op.results)


@writes("flow.while")
def write_while(writer: Writer, op: Op) -> None:
    condition, *initial = (writer.names[value] for value in op.operands)
    (region,) = op.regions
    _loop(writer, condition, region.arguments, initial, lambda: writer.write_region(region), op.results)


@writes("loop.parallel")
def write_parallel(writer: Writer, op: Op) -> None:
    """The region becomes a function of its own, which finds the values that it needs in a closure."""
    (region,) = op.regions
    task = Writer(writer.translation, writer.fresh(writer.name + "_tasks"))
    read = {value for inner in region.walk() for value in inner.operands}
    outer = [value for value in op.inputs() if value in read]
    task.names = {value: writer.names[value] for value in outer if not writer.names[value].startswith("%")}
    captured = [value for value in outer if value not in task.names]
    layout = "{" + ", ".join(map(writer.type, captured)) + "}"
    closure = writer.allocate(layout)
    for k, value in enumerate(captured):
        place = writer.let(f"getelementptr {layout}, ptr {closure}, i64 0, i32 {k}")
        writer.do(f"store {writer.typed(value)}, ptr {place}")
        place = task.let(f"getelementptr {layout}, ptr %closure, i64 0, i32 {k}")
        task.names[value] = task.let(f"load {writer.type(value)}, ptr {place}")
    task.names[region.arguments[1]] = "%thread"
    _counted_loop(task, region, "%first", "%stop", (), ())
    task.do("ret void")
    task.finish(f"internal void @{task.symbol}(ptr %closure, i64 %first, i64 %stop, i64 %thread) #0")
    count, cost = map(writer.typed, op.operands)
    writer.do(f"call void @parallel(ptr %c, ptr @{task.symbol}, ptr {closure}, {count}, {cost})")


@writes("loop.thread_count")
def write_thread_count(writer: Writer, op: Op) -> str:
    return writer.let(f"load i64, ptr {writer.let(context_field('threads'))}")
