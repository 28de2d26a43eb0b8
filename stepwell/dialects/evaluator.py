"""Runs every level above loops in NumPy. It is for checking and folding; compiled models never use it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from stepwell.dialects.tile_numpy import run_kernel
from stepwell.errors import InputError, ModelError, OptionError, StepwellError, fill_in
from stepwell.ir import attributes, builder, dims
from stepwell.ir.builder import Builder
from stepwell.ir.core import Module, Op, Region, Value
from stepwell.ir.dims.polynomial import Dim, Symbol
from stepwell.ir.types import MAX_BYTES, Array, MemoryType


class Evaluator:
    """Holds the arrays of values and the values of symbols. Override `run_op` to watch each step."""

    def __init__(self) -> None:
        self.arrays: dict[Value, Array] = {}
        self.sizes: dict[Symbol, Dim] = {}
        self._bodies: dict[Op, Region] = {}
        self._functions: dict[str, Op] = {}

    def run_module(self, module: Module, arguments: Sequence[Array]) -> list[Array]:
        self._functions = {function["name"]: function for function in module.body.ops}
        return self.run_region(module.main.regions[0], arguments)

    def run_region(self, region: Region, arguments: Sequence[Array] = ()) -> list[Array]:
        outer_sizes = dict(self.sizes)
        self.bind(region.arguments, arguments)
        own = {*region.arguments, *(result for op in region.ops for result in op.results)}
        last_reader = {value: op for op in region.ops for value in op.inputs() if value in own}
        for op in region.ops[:-1]:
            self.bind(op.results, self.run_op(op))
            for value in op.inputs():
                if last_reader.get(value) is op:
                    self.arrays.pop(value, None)
        self.sizes = outer_sizes
        return [self.arrays[value] for value in region.yielded]

    def bind(self, values: Iterable[Value], arrays: Iterable[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            self.arrays[value] = array
            for symbol, axis in dims.bound_symbols(value.shape[: array.ndim]).items():
                self.sizes.setdefault(symbol, array.shape[axis])

    def run_op(self, op: Op) -> Sequence[Array]:
        operands = [self.arrays[value] for value in op.operands]
        try:
            if op.name in _CONTROL:
                return _CONTROL[op.name](self, op, operands)
            if op.definition.expand is not None:
                return self._run_composite(op)
            if op.definition.evaluate is None:
                raise OptionError(f"{op.name} is below the levels that can be evaluated")
            if not op.results:
                op.definition.evaluate(*operands, **attributes.substitute(op.attributes, self.sizes))
                return ()
            shape: Any = attributes.substitute(op.result.shape, self.sizes)
            if min(shape, default=0) < 0 or dims.product(shape) * op.result.dtype.itemsize > MAX_BYTES:
                raise MemoryError
            with np.errstate(all="ignore"):
                array = op.definition.evaluate(*operands, **attributes.substitute(op.attributes, self.sizes))
                return [np.asarray(array, op.result.dtype)]
        except MemoryError:
            raise _blamed(InputError("a result's size is negative or too large to allocate"), op) from None
        except ModelError as error:
            raise _blamed(error, op) from None

    def _run_composite(self, op: Op) -> Sequence[Array]:
        if op not in self._bodies:
            expand = op.definition.expand
            assert expand is not None
            with Builder(None, Region(), op.location).active(), builder.located(op.location):
                self._bodies[op] = builder.build_region((), lambda: expand(op))
        return self.run_region(self._bodies[op])

    def _run_require(self, op: Op, operands: list[Array]) -> Sequence[Array]:
        if dims.substitute(op["not_negative"], self.sizes) < 0:
            values = attributes.substitute(op["values"], self.sizes)
            raise _blamed(InputError(fill_in(op["message"], values)), op)
        return ()

    def _run_to_dim(self, op: Op, operands: list[Array]) -> Sequence[Array]:
        if symbol := dims.as_symbol(op.result.shape[0]):
            self.sizes[symbol] = int(min(max(int(operands[0]), symbol.low), symbol.high))
        return operands

    def _run_if(self, op: Op, operands: list[Array]) -> Sequence[Array]:
        return self.run_region(op.regions[0 if operands[0] else 1])

    def _run_while(self, op: Op, operands: list[Array]) -> Sequence[Array]:
        while operands[0]:
            operands = self.run_region(op.regions[0], operands[1:])
        return operands[1:]

    def _run_kernel(self, op: Op, operands: list[Array]) -> Sequence[Array]:
        return self.run_region(op.regions[0], operands)

    def _run_write(self, op: Op, operands: list[Array]) -> Sequence[Array]:
        *read, destination = operands
        (destination[...],) = self.run_region(op.regions[0], read)
        return ()

    def _run_launch(self, op: Op, operands: list[Array]) -> Sequence[Array]:
        # Inputs and constants may be any NumPy view, but a kernel takes them to be in row-major order.
        tensors = [
            array if isinstance(value.type, MemoryType) else np.asarray(array, order="C")
            for value, array in zip(op.operands, operands, strict=True)
        ]
        run_kernel(self._functions[op["callee"]], tensors, attributes.substitute(op["sizes"], self.sizes))
        return ()


_CONTROL: dict[str, Callable[[Evaluator, Op, list[Array]], Sequence[Array]]] = {
    "flow.require": Evaluator._run_require,
    "flow.if": Evaluator._run_if,
    "flow.while": Evaluator._run_while,
    "tensor.to_dim": Evaluator._run_to_dim,
    "kernel.group": Evaluator._run_kernel,
    "kernel.chain": Evaluator._run_kernel,
    "memory.write": Evaluator._run_write,
    "tile.launch": Evaluator._run_launch,
}


def _blamed(error: StepwellError, op: Op) -> StepwellError:
    builder.blame(error, op.location)
    return error
