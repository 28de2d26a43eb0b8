"""The `loop` ops that make and take apart scalars and vectors, in LLVM."""

from __future__ import annotations

from stepwell.codegen.writer import Writer, literal, scalar_type, vector_type, writes
from stepwell.dialects.loop import lanes_of
from stepwell.ir import Op


@writes("loop.constant")
def write_constant(writer: Writer, op: Op) -> str:
    dtype, value = op["dtype"], op["value"]
    if isinstance(value, tuple):
        return "<" + ", ".join(f"{scalar_type(dtype)} {literal(number, dtype)}" for number in value) + ">"
    return literal(value, dtype)


@writes("loop.splat")
def write_splat(writer: Writer, op: Op) -> str:
    (x,) = op.operands
    return writer.splat(writer.names[x], writer.type(x), op["lanes"])


@writes("loop.pack")
def write_pack(writer: Writer, op: Op) -> str:
    vector, type = "poison", writer.type(op.result)
    for k, value in enumerate(op.operands):
        vector = writer.let(f"insertelement {type} {vector}, {writer.typed(value)}, i64 {k}")
    return vector


@writes("loop.extract")
def write_extract(writer: Writer, op: Op) -> str:
    (x,) = op.operands
    start, lanes = op["start"], op["lanes"]
    if lanes == 1:
        return writer.let(f"extractelement {writer.typed(x)}, i64 {start}")
    return writer.shuffle(writer.names[x], writer.type(x), range(start, start + lanes))


@writes("loop.shuffle")
def write_shuffle(writer: Writer, op: Op) -> str:
    a, b = op.operands
    return writer.shuffle(writer.names[a], writer.type(a), op["lanes"], writer.names[b])


@writes("loop.multiply_add")
def write_multiply_add(writer: Writer, op: Op) -> str:
    total, a, b = map(writer.names.__getitem__, op.operands)
    type = writer.type(op.result)
    if op.result.dtype.kind == "f":
        return writer.let(f"call {type} @llvm.fmuladd({type} {a}, {type} {b}, {type} {total})")
    return writer.let(f"add {type} {total}, {writer.let(f'mul {type} {a}, {b}')}")


@writes("loop.dot")
def write_dot(writer: Writer, op: Op) -> str:
    sums, group, groups = op.operands
    lanes, size = lanes_of(sums), lanes_of(group)
    narrow, wide = writer.type(groups), writer.type(sums)
    word = writer.splat(writer.let(f"bitcast {writer.typed(group)} to i32"), "i32", lanes)
    repeated = writer.let(f"bitcast {wide} {word} to {narrow}")
    table, operands = writer.instructions, f"{narrow} {repeated}, {writer.typed(groups)}"
    if size == 4 and table.byte_dot:
        return writer.let(f"call {wide} @{table.byte_dot}({writer.typed(sums)}, {operands})")
    if size == 4 and table.byte_pair_products:
        halves = vector_type("i16", 2 * lanes)
        pairs = writer.let(f"call {halves} @{table.byte_pair_products}({operands})")
        operands = f"{halves} {pairs}, {halves} splat (i16 1)"
    if table.pair_products:
        products = writer.let(f"call {wide} @{table.pair_products}({operands})")
        return writer.let(f"add {writer.typed(sums)}, {products}")
    long = vector_type("i32", lanes * size)
    a, b = (writer.let(f"sext {narrow} {name} to {long}") for name in (repeated, writer.names[groups]))
    products, total = writer.let(f"mul {long} {a}, {b}"), writer.names[sums]
    for member in range(size):
        part = writer.shuffle(products, long, range(member, lanes * size, size))
        total = writer.let(f"add {wide} {total}, {part}")
    return total


@writes("loop.from_half")
def write_from_half(writer: Writer, op: Op) -> str:
    (bits,) = op.operands
    half_type = vector_type("half", lanes_of(bits))
    halves = writer.let(f"bitcast {writer.typed(bits)} to {half_type}")
    return writer.let(f"fpext {half_type} {halves} to {writer.type(op.result)}")


@writes("loop.to_half")
def write_to_half(writer: Writer, op: Op) -> str:
    (x,) = op.operands
    half_type = vector_type("half", lanes_of(x))
    halves = writer.let(f"fptrunc {writer.typed(x)} to {half_type}")
    return writer.let(f"bitcast {half_type} {halves} to {writer.type(op.result)}")


@writes("loop.rounded_mul")
def write_rounded_mul(writer: Writer, op: Op) -> str:
    a, b = op.operands
    return writer.let(f"fmul {writer.typed(a)}, {writer.names[b]}")


@writes("loop.saturating_mul")
def write_saturating_mul(writer: Writer, op: Op) -> str:
    return writer.let(f"call i64 @saturating_mul({', '.join(map(writer.typed, op.operands))})")
