"""Gives each kernel the memory that it writes, so that all aliasing stands in the IR.

A concat becomes windows of one block, and a pad a window and a border. `add-copies` has made sure that every
tensor can take the place that it is given here.
"""

from __future__ import annotations

from stepwell.dialects import memory
from stepwell.dialects.signature import appended_states
from stepwell.ir import Location, Module, Op, Region, Shape, Value, located
from stepwell.ir.builder import Builder
from stepwell.ir.types import MemoryType
from stepwell.lowering.kernels.groups import KERNELS, assembly_of, corners, root_name
from stepwell.lowering.memory.borders import inherited_borders
from stepwell.lowering.memory.copies import scatter_target


def place(module: Module) -> None:
    """Give each kernel the memory that it writes."""
    body = module.main.regions[0]
    for value in appended_states(module):
        value.type = MemoryType(value.dtype, value.shape)
    placer = _Placer(module, body, module.main.location)
    with placer.active():
        placer.visit(body)
    for k, value in enumerate(body.yielded):
        allocation = block_of(value).op
        if allocation is not None and allocation.name == "memory.allocate":
            allocation.attributes["output"] = k


def block_of(value: Value) -> Value:
    """The allocation, or the value of a branch or a loop, that a window or a reshape is part of."""
    while value.op is not None and value.op.name in ("memory.window", "memory.reshape"):
        value = value.op.operands[0]
    return value


class _Placer(Builder):
    def __init__(self, module: Module, region: Region, location: Location) -> None:
        super().__init__(module, region, location)
        self.places: dict[Value, Value] = {}
        self.wholes: dict[Value, tuple[Value, Shape]] = {}
        """For each part of a pad or a concat: the tensor that it is part of, and its corner there."""
        self.inherited: dict[Value, Value] = {}

    def visit(self, region: Region) -> None:
        self.inherited |= inherited_borders(region)
        ops, region.ops = region.ops, []
        for op in ops:
            if assembly := assembly_of(op):
                for part, corner in zip(op.operands, corners(assembly), strict=True):
                    self.wholes[part] = (op.result, corner)
        with self.inside(region):
            for op in ops:
                with located(op.location):
                    self.place(op)

    def place(self, op: Op) -> None:
        op.operands = tuple(self.places.get(value, value) for value in op.operands)
        if assembly := assembly_of(op):
            if assembly.name == "tensor.pad" and op.result not in self.inherited:
                memory.fill_border(self.destination(op.result), **assembly.attributes)
        elif op.name in KERNELS:
            if root_name(op) == "tensor.scatter":
                self.places[op.result] = op.operands[scatter_target(op)]
            memory.write(op.operands, self.destination(op.result), op.regions[0], **op.attributes)
        elif op.name == "tensor.reshape" and isinstance(op.operands[0].type, MemoryType):
            self.places[op.result] = memory.reshape(op.operands[0], shape=op.result.shape)
        else:
            for region in op.regions:
                for value in (*region.arguments, *op.results):
                    value.type = MemoryType(value.dtype, value.shape)
                self.visit(region)
            self.insert(op)

    def destination(self, value: Value) -> Value:
        """A block is allocated when the first of its parts is written."""
        if value not in self.places:
            if value in self.wholes:
                whole, corner = self.wholes[value]
                self.places[value] = memory.window(self.destination(whole), corner=corner, shape=value.shape)
            elif value in self.inherited:
                self.places[value] = self.places[self.inherited[value]]
            else:
                self.places[value] = memory.allocate(shape=value.shape, dtype=value.dtype)
        return self.places[value]
