"""What the passes after fusion need to know of a `kernel.group`."""

from __future__ import annotations

from collections.abc import Hashable

from stepwell.dialects.define import replaced
from stepwell.ir import Dim, Op, Region, Shape, Trait, Value, attributes

KERNELS = ("kernel.group", "kernel.chain")


def root_of(group: Op) -> Op | None:
    """The op that computes a group's result; None for a plain copy, and for any other op than a group."""
    return group.regions[0].yielded[0].op if group.name == "kernel.group" else None


def root_name(op: Op) -> str | None:
    root = root_of(op)
    return root.name if root else None


def assembly_of(op: Op) -> Op | None:
    """The pad or the concat that a group consists of."""
    root = root_of(op)
    return root if root is not None and root.has(Trait.ASSEMBLES) else None


def product_in(body: Region) -> Op | None:
    return next((op for op in body.ops if op.name == "kernel.matmul"), None)


def domain_of(body: Region) -> Value:
    """The value whose elements a group loops over: its product if it has one, and else its result."""
    product = product_in(body)
    return body.yielded[0] if product is None else product.result


def outer_operands(group: Op) -> list[Value]:
    """The values that a group's root reads, where they are the group's own operands."""
    root, body = root_of(group), group.regions[0]
    assert root is not None
    outer = dict(zip(body.arguments, group.operands, strict=True))
    return [outer.get(value, value) for value in root.operands]


def corners(assembly: Op) -> list[Shape]:
    """Where each operand of a pad or a concat starts in its result."""
    if assembly.name == "tensor.pad":
        return [assembly["low"]]
    found = []
    start: Dim = 0
    for part in assembly.operands:
        found.append(replaced([0] * part.rank, assembly["axis"], start))
        start += part.shape[assembly["axis"]]
    return found


def copy_of(value: Value, reader: Op) -> Op:
    """A group that only copies a value, for the sake of this reader."""
    argument = Value(value.type)
    body = Region([argument], [Op("flow.yield", [argument], {}, reader.location)])
    return Op("kernel.group", [value], {}, reader.location, [value.type], [body])


def structure_of(body: Region) -> Hashable:
    """A key that is equal for regions that compute the same from their arguments."""
    values = [*body.arguments, *(result for op in body.ops for result in op.results)]
    numbers = {value: k for k, value in enumerate(values)}

    def of_op(op: Op) -> Hashable:
        operands = tuple([numbers[value] for value in op.operands])
        return op.name, operands, attributes.fingerprint(op.attributes), *map(structure_of, op.regions)

    return tuple([(argument.dtype, argument.shape) for argument in body.arguments]), tuple(
        map(of_op, body.ops)
    )
