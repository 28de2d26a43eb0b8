"""Gives each contraction the form that its kernel needs, and packs its weights.

A contraction with columns becomes `kernel.matmul` over panels. The panels are built from ordinary views,
so constant ones fold here and the others become a kernel. A contraction without columns, such as a
depthwise convolution, becomes a product and a sum.
"""

from __future__ import annotations

from dataclasses import dataclass

from stepwell.dialects import arith, kernel, tensor
from stepwell.ir import Dim, Module, Op, Value, dims
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.lowering.products import narrow, tiles
from stepwell.lowering.tensor.folding import stored_constant
from stepwell.lowering.tensor.simplify import STRUCTURAL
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

    def arranged(self, x: Value, which: int, labels: str) -> Value:
        """An operand with these axes, repeated along those that it lacks."""
        own = tensor.contraction_labels(self.op["spec"])[which]
        index = [dims.index(labels.index(label)) if label in labels else 0 for label in own]
        return tensor.view(x, shape=self.shape(labels), index=index)


def _as_sum_of_products(product: _Product) -> Value:
    a, b = product.op.operands
    dtype, out = product.op.result.dtype, product.out
    # The axis that runs along memory goes last, and constant weights are stored to match.
    left = [label for label in tensor.contraction_labels(product.op["spec"])[0] if product.sizes[label] != 1]
    is_out_inner = bool(out) and (out[-1] not in left or left[-1] == out[-1])
    labels = out[:-1] + product.summed + out[-1] if is_out_inner else out + product.summed
    # Data is widened after its views, so that it stays narrow in memory.
    b = b if b.constant is None else arith.cast(b, dtype)
    a, b = (arith.cast(product.arranged(x, k, labels), dtype) for k, x in enumerate((a, b)))
    terms = a * b
    axes = [labels.index(label) for label in product.summed]
    return tensor.reduce(terms, axes=axes, combine="add") if axes else terms


def _as_matmul(product: _Product, target: Target) -> Value:
    batch = "".join(label for label in product.kept if label in product.right)
    a = product.arranged(product.op.operands[0], 0, product.kept + product.summed)
    b = product.arranged(product.op.operands[1], 1, batch + product.summed + product.columns)
    columns = dims.product(product.shape(product.columns))
    b = tensor.reshape(b, shape=[*product.shape(batch + product.summed), columns])
    operands = narrow.for_dot_instructions(a, b, len(product.summed), target)
    rows, width = operands.rows, tiles.panel_width(target, columns, operands.rows.dtype)
    panels = _as_panels(operands.weights, len(batch), width, operands.group)
    axes = [product.kept.index(label) for label in batch]
    result = kernel.matmul(rows, panels, batch=axes, depth=rows.rank - len(product.kept), columns=columns)
    result = result if operands.correction is None else result + operands.correction
    return tensor.reshape(result, shape=product.shape(product.kept + product.columns))


def _as_panels(b: Value, batch_rank: int, width: int, group: int) -> Value:
    """[*batch, *summed, columns] as [*batch, panels, *summed, width, group]."""
    *outer, depth, columns = b.shape
    batch, summed = outer[:batch_rank], [*outer[batch_rank:], depth // group]
    shape = [*batch, dims.ceildiv(columns, width), *summed, width, group]
    *index, step, lane, member = dims.indices(len(shape))
    column = index.pop(batch_rank) * width + lane
    if b.constant is not None:
        b = narrow.padded_to(b, b.rank - 1, width)
    elif not dims.proven(dims.equal(columns % width, 0)):
        # The spare columns are never used, so repeating the last one saves a padded copy.
        column = dims.minimum(column, columns - 1)
    return tensor.view(b, shape=shape, index=[*index, step * group + member, column])
