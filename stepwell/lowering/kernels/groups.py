"""What the passes after fusion need to know of a `kernel.group`."""

from __future__ import annotations

from stepwell.dialects.define import replaced
from stepwell.ir import Op, Region, Shape, Value, dims

PRODUCTS = ("kernel.matmul", "kernel.winograd")

ASSEMBLIES = ("tensor.pad", "tensor.concat")
"""The roots whose operands are written into the result by the kernels before them."""


def root_of(group: Op) -> Op | None:
    """The op that computes a group's result; None for a plain copy, and for any other op than a group."""
    return group.regions[0].yielded[0].op if group.name == "kernel.group" else None


def strides_of(value: Value) -> Shape:
    """How a tensor lies in memory, once memory has been planned."""
    storage = value.op.attributes.get("storage", {}) if value.op else {}
    strides: Shape = storage.get("strides") or dims.row_major_strides(value.shape)
    return strides


def root_name(op: Op) -> str | None:
    root = root_of(op)
    return root.name if root else None


def outer_operands(group: Op) -> list[Value]:
    """The values that a group's root reads, where they are the group's own operands."""
    root, body = root_of(group), group.regions[0]
    assert root is not None
    outer = dict(zip(body.arguments, group.operands, strict=True))
    return [outer.get(value, value) for value in root.operands]


def corners(root: Op) -> list[Shape]:
    """Where each operand of a pad or a concat starts in its result."""
    if root.name == "tensor.pad":
        return [root["low"]]
    found, start = [], dims.total([])
    for part in root.operands:
        found.append(replaced([0] * part.rank, root["axis"], start))
        start += part.shape[root["axis"]]
    return found


def copy_of(value: Value, reader: Op) -> Op:
    """A group that only copies a value, for the sake of this reader."""
    argument = Value(value.type)
    body = Region([argument], [Op("flow.yield", [argument], {}, reader.location)])
    return Op("kernel.group", [value], {}, reader.location, [value.type], [body])
