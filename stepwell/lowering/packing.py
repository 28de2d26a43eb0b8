"""Gives each contraction the form that its kernel needs, and packs its weights.

A contraction with columns becomes `kernel.matmul` over panels. The panels are built from ordinary views,
so constant ones fold here and the others become a kernel. A contraction without columns, such as a
depthwise convolution, becomes a product and a sum.
"""

from __future__ import annotations

from dataclasses import dataclass

from stepwell.dialects import arith, kernel, tensor
from stepwell.dialects.define import replaced
from stepwell.ir import Dim, Module, Op, Value, dims
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.ir.types import I16
from stepwell.lowering import tiles, views
from stepwell.lowering.folding import stored_constant
from stepwell.lowering.simplify import STRUCTURAL
from stepwell.target import Target, target_named


def pack(module: Module) -> None:
    target = target_named(module.target)

    @rule("tensor.contract")
    def pack_contraction(op: Op) -> Replacement:
        product = _Product.of(op)
        has_rows = any(label not in product.right for label in product.kept)
        # Packing at run time pays only if several rows then read the panels.
        if product.columns and product.summed and (has_rows or stored_constant(op.operands[1]) is not None):
            result, labels = _as_matmul(product, target), product.kept + product.columns
        else:
            result, labels = _as_sum_of_products(product), product.out
        _, _, out = tensor.contraction_labels(op["spec"])
        return tensor.spread(result, op.result.shape, [out.index(label) for label in labels])

    rewrite(module, [*STRUCTURAL, pack_contraction], merge=True)


@dataclass(frozen=True)
class _Product:
    """A contraction's labels by their role, leaving out axes of size 1."""

    op: Op
    sizes: dict[str, Dim]
    right: str
    out: str
    kept: str
    """The result's axes that the first operand has."""
    columns: str
    summed: str

    @staticmethod
    def of(op: Op) -> _Product:
        left, right, out = tensor.contraction_labels(op["spec"])
        sizes = dict(zip(left + right, op.operands[0].shape + op.operands[1].shape, strict=True))
        left, right, out = ("".join(c for c in labels if sizes[c] != 1) for labels in (left, right, out))
        kept, columns = "".join(c for c in out if c in left), "".join(c for c in out if c not in left)
        return _Product(op, sizes, right, out, kept, columns, "".join(c for c in left if c not in out))

    def shape(self, labels: str) -> list[Dim]:
        return [self.sizes[label] for label in labels]

    def operand(self, which: int, labels: str) -> Value:
        """An operand with these axes, repeated along those that it lacks."""
        own = tensor.contraction_labels(self.op["spec"])[which]
        index = [dims.index(labels.index(label)) if label in labels else 0 for label in own]
        return tensor.view(self.op.operands[which], shape=self.shape(labels), index=index)


def _as_sum_of_products(product: _Product) -> Value:
    labels, dtype = product.out + product.summed, product.op.result.dtype
    # Widening after the views keeps a narrow operand narrow in memory.
    terms = arith.cast(product.operand(0, labels), dtype) * arith.cast(product.operand(1, labels), dtype)
    axes = range(len(product.out), len(labels))
    return tensor.reduce(terms, axes=axes, combine="add") if axes else terms


def _as_matmul(product: _Product, target: Target) -> Value:
    batch = "".join(label for label in product.kept if label in product.right)
    a = product.operand(0, product.kept + product.summed)
    b = product.operand(1, batch + product.summed + product.columns)
    columns = dims.product(product.shape(product.columns))
    b = tensor.reshape(b, shape=[*product.shape(batch + product.summed), columns])
    group = 1
    if a.dtype.itemsize <= 2:
        if a.dtype.kind == "u" and a.dtype.itemsize == 2:
            a, b = arith.cast(a, product.op.result.dtype), arith.cast(b, product.op.result.dtype)
        else:
            group = 2
            a, b = _with_even_depth(arith.cast(a, I16)), _padded_to(arith.cast(b, I16), b.rank - 2, group)
    panels = _as_panels(b, len(batch), tiles.panel_width(target, columns, a.dtype), group)
    axes = [product.kept.index(label) for label in batch]
    result = kernel.matmul(a, panels, batch=axes, depth=len(product.summed), columns=columns)
    return tensor.reshape(result, shape=product.shape(product.kept + product.columns))


def _padded_to(x: Value, axis: int, multiple: int) -> Value:
    zeros = [0] * x.rank
    spare = dims.round_up(x.shape[axis], multiple) - x.shape[axis]
    return tensor.pad(x, low=zeros, high=replaced(zeros, axis, spare))


def _with_even_depth(a: Value) -> Value:
    """Pad the last axis to whole pairs. Under a window, pad the image rather than every window of it."""
    view, last = views.producer(a, "tensor.view"), dims.index(a.rank - 1)
    if view and view["index"][-1:] == (last,) and view.operands[0].shape[-1] == a.shape[-1]:
        if all(dims.coefficient(index, last) == 0 for index in view["index"][:-1]):
            image = _padded_to(view.operands[0], view.operands[0].rank - 1, 2)
            return tensor.view(image, shape=(*a.shape[:-1], image.shape[-1]), index=view["index"])
    return _padded_to(a, a.rank - 1, 2)


def _as_panels(b: Value, batch_rank: int, width: int, group: int) -> Value:
    """[*batch, *summed, columns] as [*batch, panels, *summed, width, group]."""
    *outer, depth, columns = b.shape
    shape = [
        *outer[:batch_rank],
        dims.ceildiv(columns, width),
        *outer[batch_rank:],
        depth // group,
        width,
        group,
    ]
    *index, step, lane, member = dims.indices(len(shape))
    column = index.pop(batch_rank) * width + lane
    if b.constant is not None:
        b = _padded_to(b, b.rank - 1, width)
    elif not dims.proven(dims.equal(columns % width, 0)):
        # The spare columns are never used, so repeating the last one saves a padded copy.
        column = dims.minimum(column, columns - 1)
    return tensor.view(b, shape=shape, index=[*index, step * group + member, column])
