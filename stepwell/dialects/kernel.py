"""The `kernel` dialect: fused groups, and the products that the microkernel generator computes."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from stepwell.dialects import tensor_numpy
from stepwell.dialects import winograd as transforms
from stepwell.dialects.define import check, primitive, register
from stepwell.ir import Array, Dim, Op, Region, TensorType, Value, builder
from stepwell.ir.core import OpDef
from stepwell.ir.types import I32, Type


def group(operands: Sequence[Value], body: Region, **attributes: Any) -> Value:
    """Ops that run as one loop nest. The region sees only its arguments, and yields one tensor.

    Later passes add `storage`, where the result lives, and `schedule`, how its loops are arranged.
    """
    return builder.emit("kernel.group", operands, attributes, None, [body])[0]


def _infer_group(op: Op) -> list[Type]:
    (body,) = op.regions
    given, taken = ([value.type for value in values] for values in (op.operands, body.arguments))
    check(given == taken, "the operands and arguments differ")
    return [value.type for value in body.yielded]


register(OpDef("kernel.group", group, _infer_group))


def _matmul(a: Array, panels: Array, *, batch: Sequence[int], depth: int, columns: int) -> Array:
    left = string.ascii_letters[: a.ndim]
    kept, summed = left[: a.ndim - depth], left[a.ndim - depth :]
    shared = "".join(left[axis] for axis in batch)
    a = a.reshape(*a.shape[:-1], panels.shape[-3], panels.shape[-1])
    product = tensor_numpy.contract(a, panels, spec=f"{left}2,{shared}0{summed}12->{kept}01")
    return product.reshape(*product.shape[:-2], product.shape[-2] * product.shape[-1])[..., :columns]


@primitive("kernel.matmul", evaluate=_matmul)
def matmul(a: Value, panels: Value, *, batch: Sequence[int], depth: int, columns: Dim) -> Type:
    """Sum the last `depth` axes of a against a matrix that is packed in panels of columns.

    `panels` has the shape [*batch axes of a, panels, *summed axes, panel width, group], where `group`
    neighbours on the last summed axis lie together, as one dot instruction takes them.
    """
    check(0 < depth <= a.rank and panels.rank == len(batch) + depth + 3, "the panels have the wrong rank")
    return TensorType(I32 if a.dtype.itemsize <= 2 else a.dtype, (*a.shape[: a.rank - depth], columns))


@primitive("kernel.winograd", evaluate=transforms.evaluate)
def winograd(image: Value, panels: Value, *, height: Dim, width: Dim, columns: int) -> Type:
    """A 3x3 convolution by Winograd's F(4x4, 3x3), of an image [batch, rows, columns, channels].

    The image is padded to whole tiles. `panels` holds the transformed weights, in the shape
    [panels, 36, channels, panel width].
    """
    check(image.rank == panels.rank == 4 and panels.shape[2] == image.shape[3], "the panels do not fit")
    return TensorType(image.dtype, (image.shape[0], height, width, columns))
