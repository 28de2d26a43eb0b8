"""The `loop` ops on buffers, weights and the arena, in LLVM."""

from __future__ import annotations

from stepwell.codegen.failures import fail_unless
from stepwell.codegen.writer import Writer, scalar_type, vector_type, writes
from stepwell.dialects.loop import lanes_of
from stepwell.ir import Op, Value, dims
from stepwell.ir.types import BOOL
from stepwell.runtime.program import ALIGNMENT


def _stored_type(buffer: Value, lanes: int = 1) -> str:
    return vector_type("i8" if buffer.dtype == BOOL else scalar_type(buffer.dtype), lanes)


def _element_address(writer: Writer, buffer: Value, position: object) -> str:
    if position == 0:
        return writer.names[buffer]
    return writer.let(f"getelementptr {_stored_type(buffer)}, ptr {writer.names[buffer]}, i64 {position}")


@writes("loop.offset")
def write_offset(writer: Writer, op: Op) -> str:
    return _element_address(writer, op.operands[0], writer.names[op.operands[1]])


@writes("loop.load")
def write_load(writer: Writer, op: Op) -> str:
    (buffer,) = op.operands
    stored, address = _stored_type(buffer, op["lanes"]), _element_address(writer, buffer, op["at"])
    value = writer.let(f"load {stored}, ptr {address}, align {buffer.dtype.itemsize}")
    return writer.let(f"icmp ne {stored} {value}, zeroinitializer") if buffer.dtype == BOOL else value


@writes("loop.store")
def write_store(writer: Writer, op: Op) -> None:
    buffer, value = op.operands
    stored, address = _stored_type(buffer, lanes_of(value)), _element_address(writer, buffer, op["at"])
    is_bool = buffer.dtype == BOOL
    name = writer.let(f"zext {writer.typed(value)} to {stored}") if is_bool else writer.names[value]
    writer.do(f"store {stored} {name}, ptr {address}, align {buffer.dtype.itemsize}")


@writes("loop.prefetch")
def write_prefetch(writer: Writer, op: Op) -> None:
    address = _element_address(writer, op.operands[0], op["at"])
    writer.do(f"call void @llvm.prefetch.p0(ptr {address}, i32 0, i32 2, i32 1)")


@writes("loop.keep_order")
def write_keep_order(writer: Writer, op: Op) -> None:
    writer.do('fence syncscope("singlethread") seq_cst')


@writes("loop.stack")
def write_stack(writer: Writer, op: Op) -> str:
    return writer.allocate(f"[{op['size']} x {_stored_type(op.result)}]")


@writes("loop.weights")
def write_weights(writer: Writer, op: Op) -> str:
    translation, blob = writer.translation, op["value"]
    if blob not in translation.weights:
        translation.weights[blob] = translation.weight_bytes
        translation.weight_bytes += dims.round_up(blob.array.nbytes, ALIGNMENT)
    return writer.let(f"getelementptr i8, ptr %weights, i64 {translation.weights[blob]}")


@writes("loop.reserve")
def write_reserve(writer: Writer, op: Op) -> str:
    writer.translation.slots = max(writer.translation.slots, op["slot"] + 1)
    memory = writer.let(f"call ptr @reserve(ptr %c, i64 {op['slot']}, {writer.typed(op.operands[0])})")
    message = "a result's size is negative, or too large to allocate ({} bytes)"
    fail_unless(writer, writer.let(f"icmp ne ptr {memory}, null"), op, message, op.operands)
    return memory


@writes("loop.swap")
def write_swap(writer: Writer, op: Op) -> None:
    writer.translation.slots = max(writer.translation.slots, max(op["slots"]) + 1)
    writer.do(f"call void @swap(ptr %c, i64 {op['slots'][0]}, i64 {op['slots'][1]})")


@writes("loop.buffer_at")
def write_buffer_at(writer: Writer, op: Op) -> str:
    return writer.let(f"inttoptr {writer.typed(op.operands[0])} to ptr")


@writes("loop.address_of")
def write_address_of(writer: Writer, op: Op) -> str:
    return writer.let(f"ptrtoint {writer.typed(op.operands[0])} to i64")
