"""The `loop` ops that can end a call early, in LLVM. Only "main" has them, and it returns a status."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.codegen.writer import Writer, writes
from stepwell.ir import Op, Value
from stepwell.runtime.program import CANCELLED, MOST_ERROR_VALUES, Failure


def _return_unless(writer: Writer, holds: str, status: int, values: Sequence[Value] = ()) -> None:
    failing, passing = writer.fresh("fail"), writer.fresh("ok")
    writer.do(f"br i1 {holds}, label %{passing}, label %{failing}")
    writer.start(failing)
    for k, value in enumerate(values[:MOST_ERROR_VALUES]):
        place = writer.let(f"getelementptr i64, ptr %c, i64 {k}")
        writer.do(f"store {writer.typed(value)}, ptr {place}")
    writer.do(f"ret i32 {status}")
    writer.start(passing)


def fail_unless(writer: Writer, holds: str, op: Op, message: str, values: Sequence[Value]) -> None:
    failures = writer.translation.failures
    status = failures.setdefault(Failure(str(op.location), message), len(failures) + 1)
    _return_unless(writer, holds, status, values)


@writes("loop.check")
def write_check(writer: Writer, op: Op) -> None:
    holds, *values = op.operands
    fail_unless(writer, writer.names[holds], op, op["message"], values)


@writes("loop.poll")
def write_poll(writer: Writer, op: Op) -> None:
    is_cancelled = writer.let("call i1 @is_cancelled(ptr %c)")
    _return_unless(writer, writer.let(f"xor i1 {is_cancelled}, true"), CANCELLED)
