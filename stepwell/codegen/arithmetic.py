"""The `arith` ops in LLVM. Those that LLVM leaves undefined for some operands are made total here."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.codegen.writer import Writer, literal, scalar_type, vector_type, writes
from stepwell.dialects.loop import lanes_of
from stepwell.ir import DType, Op, Value
from stepwell.ir.types import BOOL, F32, I32, I64, U64

# `contract` lets a product and a sum become one fused multiply-add.
_FLOAT = {
    "add": "fadd contract",
    "sub": "fsub contract",
    "mul": "fmul contract",
    "div": "fdiv",
    "rem": "frem",
    "equal": "fcmp oeq",
    "less": "fcmp olt",
    "less_equal": "fcmp ole",
}
_INTEGER = {
    **{name: name for name in ("add", "sub", "mul", "and", "or", "xor")},
    "equal": "icmp eq",
    "less": "icmp {}lt",
    "less_equal": "icmp {}le",
}
_FLOAT_INTRINSICS = {
    "abs": "fabs",
    "round": "roundeven",
    **{name: name for name in ("floor", "ceil", "trunc", "sqrt")},
}


@writes("arith")
def write_arithmetic(writer: Writer, op: Op) -> str:
    return _Arithmetic(writer, op).write()


class _Arithmetic:
    def __init__(self, writer: Writer, op: Op) -> None:
        self.writer, self.op, self.name = writer, op, op.name.removeprefix("arith.")
        self.lanes, self.dtype = lanes_of(op.result), op.operands[-1].dtype
        self.type = vector_type(scalar_type(self.dtype), self.lanes)
        self.operands = [self.in_every_lane(value) for value in op.operands]

    def in_every_lane(self, value: Value) -> str:
        name = self.writer.names[value]
        return name if value.rank else self.writer.splat(name, self.writer.type(value), self.lanes)

    def write(self) -> str:
        if self.name == "where":
            return self.select(*self.operands)
        if self.name == "cast":
            return self.cast(self.op.result.dtype)
        if self.name == "bitcast":
            return self.convert("bitcast")
        return self.write_float() if self.dtype.kind == "f" else self.write_integer()

    def convert(self, instruction: str) -> str:
        result_type = self.writer.type(self.op.result)
        return self.writer.let(f"{instruction} {self.type} {self.operands[0]} to {result_type}")

    def binary(self, instruction: str, a: str, b: str) -> str:
        return self.writer.let(f"{instruction} {self.type} {a}, {b}")

    def select(self, condition: str, a: str, b: str) -> str:
        mask = vector_type("i1", self.lanes)
        return self.writer.let(f"select {mask} {condition}, {self.type} {a}, {self.type} {b}")

    def constant(self, number: float) -> str:
        return self.writer.splat(literal(number, self.dtype), scalar_type(self.dtype), self.lanes)

    def intrinsic(self, name: str, *operands: str, extra: str = "") -> str:
        arguments = ", ".join(f"{self.type} {operand}" for operand in operands)
        return self.writer.let(f"call {self.type} @llvm.{name}({arguments}{extra})")

    def write_float(self) -> str:
        name, operands = self.name, self.operands
        if name in _FLOAT:
            return self.binary(_FLOAT[name], *operands)
        if name == "neg":
            return self.writer.let(f"fneg {self.type} {operands[0]}")
        if name in _FLOAT_INTRINSICS:
            return self.intrinsic(_FLOAT_INTRINSICS[name], *operands)
        return self.extreme() if name in ("max", "min") else self.library_call()

    def extreme(self) -> str:
        (a, b), (x, y) = self.operands, self.op.operands
        if self.writer.instructions.has_nan_min_max:
            return self.intrinsic(self.name + "imum", a, b)
        if _number_in(y) is None:
            a, b, y = b, a, x
        if _number_in(y) == 0:  # LLVM would choose a plain zero with a mask, which takes two instructions
            b = self.intrinsic("arithmetic.fence", b)
        # This comparison and choice are one instruction, which passes on a NaN in `a` alone.
        chosen = self.select(self.binary("fcmp ogt" if self.name == "max" else "fcmp olt", b, a), b, a)
        return chosen if _number_in(y) is not None else self.select(self.binary("fcmp uno", b, b), b, chosen)

    def library_call(self) -> str:
        writer, element = self.writer, scalar_type(self.dtype)
        function = f"@{self.name}{'f' * (self.dtype == F32)}"
        parameters = ", ".join([element] * len(self.operands))
        writer.translation.declarations[function] = f"declare {element} {function}({parameters}) nounwind"

        def call(scalars: Sequence[str]) -> str:
            return writer.let(f"call {element} {function}({', '.join(f'{element} {x}' for x in scalars)})")

        if self.lanes == 1:
            return call(self.operands)
        result = "poison"
        for k in range(self.lanes):
            value = call([writer.let(f"extractelement {self.type} {x}, i64 {k}") for x in self.operands])
            result = writer.let(f"insertelement {self.type} {result}, {element} {value}, i64 {k}")
        return result

    def write_integer(self) -> str:
        name, operands, sign = self.name, self.operands, "s" if self.dtype.kind == "i" else "u"
        if name in _INTEGER:
            return self.binary(_INTEGER[name].format(sign), *operands)
        if name in ("max", "min"):
            return self.intrinsic(sign + name, *operands)
        if name == "neg":
            return self.binary("sub", self.constant(0), operands[0])
        if name == "not":
            return self.binary("xor", operands[0], self.constant(1 if self.dtype == BOOL else -1))
        if name == "abs":
            return self.intrinsic("abs", operands[0], extra=", i1 false") if sign == "s" else operands[0]
        return self.divide(sign) if name in ("div", "rem") else self.shift(sign)

    def divide(self, sign: str) -> str:
        (a, b), divisor = self.operands, _number_in(self.op.operands[1])
        if divisor is not None and divisor > 0:
            return self.binary(sign + self.name, a, b)
        # Dividing by 0 or -1 can trap. For both, the quotient is a * b and the remainder is 0.
        shifted = self.binary("add", b, self.constant(sign == "s"))
        may_trap = self.binary("icmp ule", shifted, self.constant(sign == "s"))
        result = self.binary(sign + self.name, a, self.select(may_trap, self.constant(1), b))
        return self.select(may_trap, self.binary("mul", a, b), result) if self.name == "div" else result

    def shift(self, sign: str) -> str:
        (a, b), amount, most = self.operands, _number_in(self.op.operands[1]), 8 * self.dtype.itemsize - 1
        instruction = "shl" if self.name == "shift_left" else "ashr" if sign == "s" else "lshr"
        if amount is not None and 0 <= amount <= most:
            return self.binary(instruction, a, b)
        result = self.binary(instruction, a, self.intrinsic("umin", b, self.constant(most)))
        if instruction == "ashr":
            return result
        return self.select(self.binary("icmp ugt", b, self.constant(most)), self.constant(0), result)

    def cast(self, target: DType) -> str:
        source = self.dtype
        if target == BOOL:
            differs = "fcmp une" if source.kind == "f" else "icmp ne"
            return self.binary(differs, self.operands[0], self.constant(0))
        if source.kind == "f" and target.kind != "f":
            return self.float_to_integer(target)
        if scalar_type(target) == scalar_type(source):
            return self.operands[0]
        is_narrowing = target.itemsize < source.itemsize
        if source.kind == "f":
            return self.convert("fptrunc" if is_narrowing else "fpext")
        if target.kind == "f":
            return self.convert("sitofp" if source.kind == "i" else "uitofp")
        return self.convert("trunc" if is_narrowing else "sext" if source.kind == "i" else "zext")

    def float_to_integer(self, target: DType) -> str:
        """A value that does not fit gives poison, which is frozen to some integer."""
        writer, result_type = self.writer, self.writer.type(self.op.result)
        wide = vector_type("i32" if target.itemsize < 4 or target == I32 else "i64", self.lanes)
        rounding = self.op.operands[0].op
        if rounding and rounding.name == "arith.round" and self.dtype == F32 and target.itemsize < 4:
            whole = writer.let(f"call {wide} @llvm.lrint({writer.typed(rounding.operands[0])})")
        else:
            instruction = "fptoui" if target == U64 else "fptosi"
            whole = writer.let(f"{instruction} {self.type} {self.operands[0]} to {wide}")
        whole = writer.let(f"freeze {wide} {whole}")
        return whole if wide == result_type else writer.let(f"trunc {wide} {whole} to {result_type}")


def _number_in(value: Value) -> float | None:
    """The value of a scalar constant that is not NaN. A size stays the same as an unsigned number."""
    op = value.op
    if op is not None and op.name == "arith.cast" and (op.operands[0].dtype, value.dtype) == (I64, U64):
        op = op.operands[0].op
    number = op["value"] if op is not None and op.name == "loop.constant" else None
    return number if isinstance(number, int | float) and number == number else None
