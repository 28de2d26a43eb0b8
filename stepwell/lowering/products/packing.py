"""Gives each contraction the form that its kernel needs, and packs its weights.

A contraction with columns becomes a `kernel.matmul`. Constant weights are stored in panels, in the order in
which the microkernel reads them. A contraction without columns, such as a depthwise convolution, becomes a
product and a sum.
"""

from __future__ import annotations

import gc
import math
from collections.abc import Hashable
from typing import NamedTuple

from stepwell.dialects import arith, kernel, tensor
from stepwell.ir import Dim, Module, Op, Value, builder, dims
from stepwell.ir.rewriter import Replacement, rewrite, rule, use_count
from stepwell.ir.types import F32, I16, is_float
from stepwell.lowering.costs import ROWS_FOR_A_PIECE
from stepwell.lowering.products import blocks, dots, registers, taps, whole_floats
from stepwell.lowering.products.narrow import NarrowWeights
from stepwell.lowering.products.panels import in_panels
from stepwell.lowering.products.tables import share_tables
from stepwell.lowering.tensor import views
from stepwell.lowering.tensor.folding import is_fixed, stored_constant, widened_now
from stepwell.lowering.tensor.simplify import STRUCTURAL
from stepwell.target import Target, target_named

# The weights that a sweep has replaced are freed only after it, so a large model takes about this many.
_SWEEPS = 6
_LEAST_SWEPT_BYTES = 128 << 20
# A side this short, as a head of attention is, does not need as many rows.
_SHORT_SIDE = 256


def pack(module: Module) -> None:
    """Turn each contraction into a product over panels, or into a product and a sum."""
    all_bytes = sum(_stored_bytes(op.result) for op in module.body.walk() if op.name == "tensor.constant")
    while _pack_some(module, max(all_bytes // _SWEEPS, _LEAST_SWEPT_BYTES)):
        gc.collect()
    share_tables(module)


def _pack_some(module: Module, most_bytes: int) -> bool:
    """Says whether any contractions are left."""
    target = target_named(module.target)
    shared: dict[Value, dict[Hashable, _Panels]] = {}
    is_any_left = False

    @rule("tensor.contract")
    def pack_contraction(op: Op) -> Replacement:
        nonlocal most_bytes, is_any_left
        if most_bytes <= 0 and op.operands[1] not in shared:
            is_any_left = True
            return None
        most_bytes -= _stored_bytes(op.operands[1]) if is_fixed(op.operands[1]) else 0
        product = _Contraction.of(op)
        if product.suits_microkernel():
            # Weights are remembered only until their last reader, so that they are freed once packed.
            weights = op.operands[1]
            known = shared.setdefault(weights, {}) if use_count(weights) > 1 else shared.pop(weights, {})
            result, labels = _as_matmul(product, target, known), product.kept + product.columns
        else:
            result, labels = _as_sum_of_products(product, target), product.out
        _, _, out = tensor.contraction_labels(op["spec"])
        return tensor.spread(result, op.result.shape, [out.index(label) for label in labels])

    rewrite(module, [*STRUCTURAL, pack_contraction], merge=True)
    return is_any_left


def _stored_bytes(fixed: Value) -> int:
    assert fixed.op is not None
    return sum(map(_stored_bytes, fixed.op.operands)) if fixed.constant is None else fixed.constant.nbytes


class _Contraction(NamedTuple):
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
    def of(op: Op) -> _Contraction:
        left, right, out = tensor.contraction_labels(op["spec"])
        sizes = dict(zip(left + right, op.operands[0].shape + op.operands[1].shape, strict=True))
        left, right, out = ("".join(c for c in labels if sizes[c] != 1) for labels in (left, right, out))
        kept, columns = "".join(c for c in out if c in left), "".join(c for c in out if c not in left)
        return _Contraction(op, sizes, right, out, kept, columns, "".join(c for c in left if c not in out))

    def suits_microkernel(self) -> bool:
        """Copying into panels at run time pays only if several rows then read them."""
        weights = self.op.operands[1]
        has_rows = any(label not in self.right for label in self.kept)
        is_packed_now = is_fixed(weights) or stored_constant(weights) is not None
        return bool(self.columns and self.summed) and (has_rows or is_packed_now)

    def shape(self, labels: str) -> list[Dim]:
        return [self.sizes[label] for label in labels]

    def arranged(self, x: Value, which: int, labels: str) -> Value:
        """An operand with these axes, repeated along those that it lacks."""
        own = tensor.contraction_labels(self.op["spec"])[which]
        index = [dims.index(labels.index(label)) if label in labels else 0 for label in own]
        return tensor.view(x, shape=self.shape(labels), index=index)


def _as_sum_of_products(product: _Contraction, target: Target) -> Value:
    a, b = product.op.operands
    dtype, out = product.op.result.dtype, product.out
    # The axis that runs along memory goes last, and constant weights are stored to match.
    left = [label for label in tensor.contraction_labels(product.op["spec"])[0] if product.sizes[label] != 1]
    is_out_inner = bool(out) and (out[-1] not in left or left[-1] == out[-1])
    labels = out[:-1] + product.summed + out[-1] if is_out_inner else out + product.summed
    if target.has_fma and whole_floats.sums_exactly(a, b, dims.product(product.shape(product.summed))):
        a, dtype = whole_floats.converted(a), F32
    # Other data is widened after its views, so that it stays narrow in memory.
    b = widened_now(b, dtype) if is_fixed(b) else b
    a, b = (arith.cast(product.arranged(x, k, labels), dtype) for k, x in enumerate((a, b)))
    terms = a * b
    axes = [labels.index(label) for label in product.summed]
    total = tensor.reduce(terms, axes=axes, combine="add") if axes else terms
    return arith.cast(total, product.op.result.dtype)


class _Panels(NamedTuple):
    matrix: Value
    group: int
    is_packed: bool


def _is_reread(matrix: Value, batch_rank: int, rows: Dim) -> bool:
    """Whether so many rows pass over a computed matrix that it is best packed once, and not by each task.

    That holds for the keys and values of self-attention at any length, and never for a decoder's cache.
    """
    view = views.producer(matrix, "tensor.view")
    if is_fixed(matrix) or (view is not None and views.is_expanding(view)):
        return False
    sides = dims.product(matrix.shape[batch_rank:-1]), matrix.shape[-1]
    grows_with_rows = not all(isinstance(side, int) for side in sides)
    is_small_beside_rows = all(dims.proven(side <= rows + _SHORT_SIDE) for side in sides)
    return is_small_beside_rows and (grows_with_rows or dims.proven(rows > ROWS_FOR_A_PIECE))


def _panels(matrix: Value, batch_rank: int, width: int, group: int, *, is_reread: bool = False) -> _Panels:
    if matrix.constant is not None or group > 1 or is_reread:
        return _Panels(in_panels(matrix, batch_rank, width, group), group, is_packed=True)
    if is_fixed(matrix) and matrix.size != 0:
        weights = NarrowWeights(matrix, batch_rank, width)
        return _Panels(weights.packed, weights.group, is_packed=True)
    return _Panels(matrix, group, is_packed=False)  # it is read where it lies, by each task that needs it


def _as_matmul(product: _Contraction, target: Target, known: dict[Hashable, _Panels]) -> Value:
    batch = "".join(label for label in product.kept if label in product.right)
    a = product.arranged(product.op.operands[0], 0, product.kept + product.summed)
    b = product.arranged(product.op.operands[1], 1, batch + product.summed + product.columns)
    columns = dims.product(product.shape(product.columns))
    b = tensor.reshape(b, shape=[*product.shape(batch + product.summed), columns])
    if not batch and (scaled := blocks.in_blocks(a, b)):
        result = _by_blocks(*scaled, target, known, product.op["spec"])
        return tensor.reshape(result, shape=product.shape(product.kept + product.columns))
    if is_fixed(b) and not is_float(b.dtype):  # dot instructions take integers as they are stored
        b = widened_now(b, b.dtype)
    operands = dots.for_dot_instructions(a, b, len(product.summed), target)
    a, b = operands.rows, operands.weights
    width, group = _panel_for(a, b, len(product.summed), target, operands.group)
    rows = dims.product(product.sizes[label] for label in product.kept if label not in batch)
    is_reread = _is_reread(b, len(batch), rows)
    key = (product.op["spec"], batch, b.type, width, group, is_reread, builder.current().region)
    # How integers are centred depends on the rows too.
    if key not in known or not is_float(b.dtype):
        known[key] = _panels(b, len(batch), width, group, is_reread=is_reread)
    b, group, is_packed = known[key]
    result = kernel.matmul(
        a,
        tensor.broadcast_to(b, operands.weights.shape),
        batch=[product.kept.index(label) for label in batch],
        depth=a.rank - len(product.kept),
        width=width,
        group=group,
        padded=is_packed,
        needed=taps.needed_terms(a, operands.weights),
    )
    result = result if operands.correction is None else result + operands.correction
    return tensor.reshape(result, shape=product.shape(product.kept + product.columns))


def _panel_for(a: Value, b: Value, depth: int, target: Target, dot_group: int) -> registers.Panel:
    if not is_float(a.dtype) or b.constant is None or not views.runs_along_memory(a):
        return registers.Panel(registers.panel_width(target, b.shape[-1], a.dtype), dot_group)
    *_, run, columns = b.constant.shape
    terms = math.prod(b.constant.shape[-1 - depth : -1])
    return registers.spread_panel(target, columns, a.dtype, terms=terms, run=run)


def _by_blocks(
    rows: blocks.Scaled, weights: blocks.Scaled, target: Target, known: dict[Hashable, _Panels], spec: str
) -> Value:
    width = registers.panel_width(target, weights.numbers.shape[-1], I16)
    group = target.dots[-1].group
    key = (spec, weights.numbers.type, builder.current().region)
    if ("numbers", key) not in known:
        packed = NarrowWeights(weights.numbers, 0, width, group).packed
        known["numbers", key] = _Panels(packed, group, is_packed=True)
        known["scales", key] = _panels(weights.scales, 0, width, 1)
    numbers = known["numbers", key].matrix
    scales = tensor.broadcast_to(known["scales", key].matrix, weights.scales.shape)
    return kernel.matmul(
        rows.numbers, numbers, rows.scales, scales, batch=[], depth=2, width=width, group=group, padded=True
    )
