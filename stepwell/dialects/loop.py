"""The `loop` dialect: loops, memory and vectors. With `arith` and `flow`, it is the last level before LLVM.

Values are scalars, one-dimensional vectors and buffers. Positions in a buffer count elements.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from stepwell.dialects.define import check, primitive, register, statement
from stepwell.errors import ModelError
from stepwell.ir import DType, Op, Region, Value, builder
from stepwell.ir.attributes import Blob
from stepwell.ir.core import OpDef
from stepwell.ir.types import BOOL, F32, I32, I64, U16, BufferType, RegisterType, Type

INDEX = RegisterType(I64)


@functools.cache
def register_type(dtype: DType, lanes: int) -> RegisterType:
    return RegisterType(dtype, (lanes,) if lanes > 1 else ())


def lanes_of(value: Value) -> int:
    lanes = value.shape[0] if value.shape else 1
    assert isinstance(lanes, int)
    return lanes


def _check_buffer(value: Value) -> None:
    if type(value.type) is not BufferType:
        raise ModelError(f"expected a buffer, found {value.type}")


def _check_indices(*values: Value) -> None:
    check(all(value.type == INDEX for value in values), "counts and positions must be i64")


@primitive("loop.constant")
def constant(*, value: float | Sequence[float], dtype: DType) -> Type:
    """A scalar, or a vector if `value` is a list."""
    return RegisterType(dtype, (len(value),) if isinstance(value, Sequence) else ())


@primitive("loop.weights")
def weights(*, value: Blob, dtype: DType) -> Type:
    """The address of constant data, laid out in row-major order."""
    check(isinstance(value, Blob), "weights must be a blob")
    return BufferType(dtype)


@primitive("loop.stack", is_pure=False)
def stack(*, size: int, dtype: DType) -> Type:
    """Scratch space on the stack of the thread that runs the op."""
    return BufferType(dtype)


@primitive("loop.reserve", is_pure=False)
def reserve(size: Value, *, slot: int, dtype: DType) -> Type:
    """The memory of one slot of the arena, grown to `size` bytes if need be. Growing loses its contents."""
    _check_indices(size)
    return BufferType(dtype)


@statement("loop.swap")
def swap(*, slots: Sequence[int]) -> None:
    """Exchange the memory of two slots."""
    check(len(slots) == 2, "a swap takes two slots")


@primitive("loop.buffer_at")
def buffer_at(address: Value, *, dtype: DType) -> Type:
    """The buffer at an address that the caller gave."""
    _check_indices(address)
    return BufferType(dtype)


@primitive("loop.address_of")
def address_of(buffer: Value) -> Type:
    """A buffer's address, to give to the caller."""
    _check_buffer(buffer)
    return INDEX


@primitive("loop.offset")
def offset(buffer: Value, position: Value) -> Type:
    """The buffer that starts `position` elements further on."""
    _check_buffer(buffer)
    _check_indices(position)
    return buffer.type


@primitive("loop.load", is_pure=False)
def load(buffer: Value, *, at: int, lanes: int, invariant: bool) -> Type:
    """Read neighbouring elements. An `invariant` load reads memory that the function never writes."""
    _check_buffer(buffer)
    return register_type(buffer.dtype, lanes)


@statement("loop.store")
def store(buffer: Value, value: Value, *, at: int) -> None:
    """Write a scalar, or the lanes of a vector to neighbouring elements."""
    _check_buffer(buffer)
    fits = type(value.type) is RegisterType and value.dtype == buffer.dtype
    check(fits, "the value does not fit the buffer")


@statement("loop.prefetch")
def prefetch(buffer: Value, *, at: int) -> None:
    """Start to bring memory into the cache. The address need not be valid."""
    _check_buffer(buffer)


@statement("loop.keep_order")
def keep_order() -> None:
    """Not an instruction. It keeps LLVM from gathering more neighbouring loads than the registers hold."""


@primitive("loop.splat")
def splat(x: Value, *, lanes: int) -> Type:
    """A vector with the scalar in every lane."""
    check(x.rank == 0, "only a scalar can fill a vector")
    return register_type(x.dtype, lanes)


@primitive("loop.pack")
def pack(*lanes: Value) -> Type:
    """A vector of these scalars."""
    check(all(value.type == RegisterType(lanes[0].dtype) for value in lanes), "lanes must be like scalars")
    return register_type(lanes[0].dtype, len(lanes))


@primitive("loop.extract")
def extract(vector: Value, *, start: int, lanes: int = 1) -> Type:
    """Neighbouring lanes of a vector."""
    check(vector.rank == 1 and 0 <= start <= lanes_of(vector) - lanes, "those lanes do not exist")
    return register_type(vector.dtype, lanes)


@primitive("loop.shuffle")
def shuffle(a: Value, b: Value, *, lanes: Sequence[int]) -> Type:
    """Lanes picked from two like vectors, counting through the first and then the second."""
    check(a.type == b.type and a.rank == 1, "a shuffle takes two like vectors")
    check(len(lanes) > 1 and all(0 <= k < 2 * lanes_of(a) for k in lanes), "those lanes do not exist")
    return register_type(a.dtype, len(lanes))


@primitive("loop.multiply_add")
def multiply_add(total: Value, a: Value, b: Value) -> Type:
    """total + a * b. On floats it is one fused instruction where the target has that."""
    check(type(total.type) is RegisterType and total.type == a.type == b.type, "the operands differ")
    return total.type


@primitive("loop.dot")
def dot(sums: Value, group: Value, groups: Value) -> Type:
    """Add to each int32 lane the dot product of `group` with that lane's share of `groups`.

    Where the target has no exact dot product of bytes, two neighbouring products must add up within int16.
    """
    check(sums.dtype == I32, "the sums must be i32")
    check(lanes_of(groups) == lanes_of(sums) * lanes_of(group), "the lanes do not match")
    return sums.type


@primitive("loop.from_half")
def from_half(bits: Value) -> Type:
    """The float32 value of the float16 that has these bits. The target must convert halves."""
    check(bits.dtype == U16, "a half is 16 bits")
    return register_type(F32, lanes_of(bits))


@primitive("loop.to_half")
def to_half(x: Value) -> Type:
    """The bits of the float16 that is nearest to a float32. The target must convert halves."""
    check(x.dtype == F32, "only a float32 can be rounded to a half")
    return register_type(U16, lanes_of(x))


@primitive("loop.rounded_mul")
def rounded_mul(a: Value, b: Value) -> Type:
    """a * b on floats. Unlike `arith.mul`, it never becomes part of a fused multiply-add."""
    check(a.type == b.type, "the operands differ")
    return a.type


@primitive("loop.saturating_mul")
def saturating_mul(a: Value, b: Value) -> Type:
    """a * b, limited to +-2^56, so that a size computed from data cannot wrap around."""
    _check_indices(a, b)
    return INDEX


@primitive("loop.thread_count")
def thread_count() -> Type:
    """How many threads may run a `loop.parallel`."""
    return INDEX


@statement("loop.check")
def check_(holds: Value, *values: Value, message: str) -> None:
    """End the call with an error unless the condition holds. Each `{}` in the message shows one value."""
    check(holds.type == RegisterType(BOOL), "a check takes one bool")
    _check_indices(*values)


@statement("loop.poll")
def poll() -> None:
    """End the call if it has been cancelled."""


def for_(count: Value, initial: Sequence[Value], body: Region) -> Sequence[Value]:
    """Run a region `count` times. It takes the position and the carried values, and yields the next ones."""
    return builder.emit("loop.for", [count, *initial], {}, None, [body])


def _infer_for(op: Op) -> list[Type]:
    (count, *initial), (body,) = op.operands, op.regions
    types = [value.type for value in initial]
    _check_indices(count)
    check([value.type for value in body.arguments] == [INDEX, *types], "the loop takes wrong types")
    check([value.type for value in body.yielded] == types, "the loop yields wrong types")
    return types


def parallel(count: Value, cost: Value, body: Region) -> None:
    """Run `count` independent tasks of about `cost` cycles each. The region takes the task and the thread."""
    builder.emit("loop.parallel", [count, cost], {}, None, [body])


def _infer_parallel(op: Op) -> list[Type]:
    (count, cost), (body,) = op.operands, op.regions
    task, thread = body.arguments
    _check_indices(count, cost, task, thread)
    return []


register(OpDef("loop.for", for_, _infer_for, is_pure=False))
register(OpDef("loop.parallel", parallel, _infer_parallel, is_pure=False))
