"""How much work a model's products and convolutions are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from stepwell.dialects.tensor import contraction_labels
from stepwell.ir import Dim, Op, Region, builder, dims
from stepwell.ir.builder import Builder


def multiply_adds(ops: Iterable[Op], sizes: Mapping[str, int]) -> int:
    """At these sizes of the named dims. A loop's body counts once, and a branch as its larger side."""
    bindings = dims.bind(map(dims.symbol, sizes), sizes.values())

    def count(op: Op) -> int:
        if op.name == "tensor.contract":
            return dims.estimate(dims.substitute(_terms(op), bindings))
        regions = op.regions if op.definition.expand is None else [_expanded(op)]
        return max((sum(map(count, region.ops)) for region in regions), default=0)

    return sum(map(count, ops))


def _terms(contraction: Op) -> Dim:
    left, right, _ = contraction_labels(contraction["spec"])
    a, b = contraction.operands
    return dims.product(dict(zip(left + right, a.shape + b.shape, strict=True)).values())


def _expanded(op: Op) -> Region:
    expand = op.definition.expand
    assert expand is not None
    with Builder(None, Region(), op.location).active():
        return builder.build_region((), lambda: expand(op))
