"""Makes the heads that share their keys and values the rows of one product.

Such heads read their group through a division. The axis of heads is split in two, groups and members, from
the product with the values back to the one with the keys. Members are then no longer part of the batch.
"""

from __future__ import annotations

import string

from stepwell.dialects import tensor
from stepwell.dialects.define import replaced
from stepwell.ir import Dim, Module, Op, Shape, Trait, Value, builder, dims
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.lowering.tensor import views
from stepwell.lowering.tensor.simplify import STRUCTURAL

_MOST_HEADS = 1024
# How far back from the last product the first is looked for.
_MOST_STEPS = 24


def share_heads(module: Module) -> None:
    # A rule meets the first product first, but it is split only on the way back from the last.
    last = {op for op in module.body.walk() if op.name == "tensor.contract" and _follows_exp(op.operands[0])}

    @rule("tensor.contract")
    def split_heads(op: Op) -> Replacement:
        left, right, out = tensor.contraction_labels(op["spec"])
        for axis, label in enumerate(out if op in last else ""):
            if label in left and label in right and (members := _sharing(op.operands[1], right.index(label))):
                split = _Split(op.result.shape[axis], members).contraction(op, axis, _MOST_STEPS)
                return tensor.reshape(split, shape=op.result.shape)
        return None

    if any(_sharing(op.operands[1], axis) for op in last for axis in range(op.operands[1].rank)):
        rewrite(module, [*STRUCTURAL, split_heads], merge=True)


def _follows_exp(value: Value, steps: int = 6) -> bool:
    op = value.op
    if op is None or steps == 0 or not (op.dialect == "arith" or op.has(Trait.MOVES)):
        return False
    return op.name == "arith.exp" or any(_follows_exp(operand, steps - 1) for operand in op.operands)


def _sharing(value: Value, axis: int) -> int | None:
    """How many neighbours along an axis are the same elements, if several are."""
    heads = value.shape[axis]
    for members in range(heads, 1, -1) if isinstance(heads, int) and heads <= _MOST_HEADS else ():
        if heads % members == 0 and views.repeats(value, axis, members):
            return members
    return None


class _Split:
    """Gives values anew, with an axis of heads as two."""

    def __init__(self, heads: Dim, members: int) -> None:
        self.heads = heads
        self.members = members
        self.done: dict[tuple[Value, int], Value] = {}

    def shape(self, value: Value, axis: int) -> Shape:
        return replaced(value.shape, axis, self.heads // self.members, self.members)

    def joined(self, position: Shape, axis: int) -> Shape:
        """A position in a split value, as one in the whole."""
        return (*position[:axis], position[axis] * self.members + position[axis + 1], *position[axis + 2 :])

    def of(self, value: Value, axis: int, steps: int) -> Value:
        if (value, axis) not in self.done:
            computed = self.computed(value, axis, steps)
            self.done[value, axis] = self.viewed(value, axis) if computed is None else computed
        return self.done[value, axis]

    def viewed(self, value: Value, axis: int) -> Value:
        index = self.joined(dims.indices(value.rank + 1), axis)
        return tensor.view(value, shape=self.shape(value, axis), index=index)

    def computed(self, value: Value, axis: int, steps: int) -> Value | None:
        op = value.op
        if op is None or steps == 0:
            return None
        if op.name == "tensor.contract":
            return self.contraction(op, axis, 0)
        if op.dialect == "arith":
            return builder.emit_like(op, [self.of(x, axis, steps - 1) if x.rank else x for x in op.operands])
        if op.name == "tensor.reduce" and min(op["axes"], default=0) > axis:
            axes = tuple(k + 1 for k in op["axes"])
            return builder.emit_like(op, [self.of(op.operands[0], axis, steps - 1)], axes=axes)
        if op.name == "tensor.view" and dims.index(axis) in op["index"]:
            source, source_axis = op.operands[0], op["index"].index(dims.index(axis))
            if source.shape[source_axis] == self.heads:
                position = dims.indices(value.rank + 1)
                index = views.source_position(op, self.joined(position, axis))
                index = replaced(index, source_axis, *position[axis : axis + 2])
                split = self.of(source, source_axis, steps - 1)
                return tensor.view(split, shape=self.shape(value, axis), index=index)
        return None

    def contraction(self, op: Op, axis: int, steps: int) -> Value:
        """`steps` is how far back its first operand is split."""
        *labels, out = tensor.contraction_labels(op["spec"])
        group = out[axis]
        member = next(letter for letter in string.ascii_letters if letter not in op["spec"])
        operands = list(op.operands)
        for k, operand in enumerate(op.operands):
            if group not in labels[k]:
                continue
            own = labels[k].index(group)
            if k == 1 and group in labels[0] and views.repeats(operand, own, self.members):
                index = replaced(dims.indices(operand.rank), own, dims.index(own) * self.members)
                shape = replaced(operand.shape, own, self.heads // self.members)
                operands[k] = tensor.view(operand, shape=shape, index=index)
            else:
                operands[k] = self.of(operand, own, steps if k == 0 else 0)
                labels[k] = labels[k].replace(group, group + member)
        return tensor.contract(*operands, spec=f"{','.join(labels)}->{out.replace(group, group + member)}")
