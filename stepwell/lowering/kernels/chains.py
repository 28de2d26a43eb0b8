"""Gathers groups into `kernel.chain`s, which run tile by tile and keep what they hand on in the cache.

Each group is tried as the last stage of a chain. The chain grows backwards, by the groups that only it reads,
and `chain_costs` finds the best tile for each length. Of chains that overlap, those are kept whose gains add
up to the most. Nothing here knows of attention, inverted residual blocks or Winograd's stages, which all
result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from stepwell.ir import Module, Op, Region, Trait, Value
from stepwell.ir.dims.polynomial import symbols_of
from stepwell.lowering.kernels.bounds import Bounds
from stepwell.lowering.kernels.chain_costs import Tile, Tilings
from stepwell.lowering.kernels.footprints import Footprint, footprint_of
from stepwell.lowering.kernels.groups import (
    assembly_of,
    copy_of,
    product_in,
    root_name,
    root_of,
    structure_of,
)
from stepwell.lowering.kernels.scenarios import Scenarios
from stepwell.target import target_named

# Winograd's method has nine. Longer chains gain little more, and are less often equal to one another.
_MOST_STAGES = 10


class _Chain(NamedTuple):
    stages: list[Op]
    """From last to first."""
    tile: Tile
    gain: float
    """The cycles that it saves, beyond what its stages would save in the best chains that end earlier."""


def chain(module: Module) -> None:
    """Compute producers inside their consumer's tiles, where a cost model expects a gain."""
    chainer = _Chainer(module)
    for op in list(module.body.walk()):
        if op.dialect == "flow":
            for region in op.regions:
                chainer.visit(region)


def can_be_stage(op: Op) -> bool:
    """Whether any box of a group's result can be computed on its own."""
    if op.name != "kernel.group" or 0 in op.result.shape:
        return False
    root = root_of(op)
    return root is None or not root.has(Trait.WHOLE) or root.name == "tensor.pad" or root.dialect == "kernel"


class _Chainer:
    def __init__(self, module: Module) -> None:
        self.target = target_named(module.target)
        self.scenarios = Scenarios(module)
        self.footprints: dict[Op, Footprint] = {}
        self.by_structure: dict[Hashable, Footprint] = {}
        self.tilings: dict[Hashable, list[tuple[Tile, float]]] = {}

    def footprint(self, group: Op) -> Footprint:
        if group not in self.footprints:
            key = structure_of(group.regions[0])
            if key not in self.by_structure:
                self.by_structure[key] = footprint_of(group.regions[0])
            self.footprints[group] = self.by_structure[key]
        return self.footprints[group]

    def visit(self, region: Region) -> None:
        copies = _copy_interiors(region)
        order = {op: step for step, op in enumerate(region.ops)}
        readers: dict[Value, set[Op]] = defaultdict(set)
        for op in region.ops:
            for value in op.inputs():
                readers[value].add(op)
        best: dict[Op, _Chain] = {}
        for op in region.ops:
            if can_be_stage(op) and not assembly_of(op) and op not in copies:
                if found := self.best_chain(_longest_chain(op, order, readers), best):
                    best[op] = found
        _rebuild(region, best, copies)

    def best_chain(self, stages: list[Op], earlier: dict[Op, _Chain]) -> _Chain | None:
        """The best of the chains that consist of the first few of these stages."""
        numbers = {stage.result: k for k, stage in enumerate(stages)}
        key = tuple((self.footprint(stage), *map(numbers.get, stage.operands)) for stage in stages)
        if key not in self.tilings:
            self.tilings[key] = list(self.best_tiles(stages)) if len(stages) > 1 else []
        best, forgone = None, 0.0
        for k, (tile, gain) in enumerate(self.tilings[key]):
            forgone += earlier[stages[k]].gain if stages[k] in earlier else 0
            included = stages[: k + 1]
            has_interiors = all(stage.operands[0].op in included for stage in included if assembly_of(stage))
            if has_interiors and gain - forgone > (best.gain if best else 0):
                best = _Chain(included, tile, gain - forgone)
        return best

    def best_tiles(self, stages: list[Op]) -> Iterator[tuple[Tile, float]]:
        """For the chains of one stage, two stages and so on: the best tile, and the cycles that it saves."""
        last = self.footprint(stages[0])
        bounds = Bounds([size != 1 for size in last.shape])
        is_fixed = not symbols_of(
            *(size for op in stages for v in (*op.operands, op.result) for size in v.shape)
        )
        tilings = Tilings(last.shape, self.scenarios, self.target, is_fixed=is_fixed)
        for stage in stages:
            interior = stage.operands[0].op if assembly_of(stage) else None
            footprint = self.footprint(stage)
            found = bounds.add(stage, footprint, interior=self.footprint(interior) if interior else None)
            tilings.add(stage, footprint, found)
            yield tilings.best(bounds.units)
            if tilings.is_hopeless:
                return


def _longest_chain(last: Op, order: dict[Op, int], readers: dict[Value, set[Op]]) -> list[Op]:
    """A group, and the groups that nothing else needs, each after all those that read it.

    Every tile of rows needs all of a product's second operand, so those that compute one are taken last.
    """
    stages = [last]
    second_operands: set[Value] = set()
    while len(stages) < _MOST_STAGES:
        second_operands.update(_second_operands(stages[-1]))
        producers = {value.op for stage in stages for value in stage.operands if value.op in order}
        ready = [
            op
            for op in producers.difference(stages)
            if op is not None and can_be_stage(op) and readers[op.result].issubset(stages)
        ]
        if not ready:
            break
        stages.append(max(ready, key=lambda op: (op.result not in second_operands, order[op])))
    return stages


def _second_operands(group: Op) -> list[Value]:
    """The operand that a group's product takes its panels from, if it only moves its elements."""
    (body,) = group.regions
    if (product := product_in(body)) is None:
        return []
    source = product.operands[1]
    while source.op is not None and source.op.has(Trait.MOVES):
        (source,) = source.op.operands
    return [value for value, inner in zip(group.operands, body.arguments, strict=True) if inner is source]


def _copy_interiors(region: Region) -> set[Op]:
    """Give each pad a stage that writes its interior in place, if need be by copying. Gives the copies."""
    use_counts: dict[Value, int] = defaultdict(int)
    for op in region.ops:
        for value in op.inputs():
            use_counts[value] += 1
    own = set(region.ops)
    ops, copies = [], set()
    for op in region.ops:
        if root_name(op) == "tensor.pad":
            (interior,) = op.operands
            source = interior.op
            if (
                source not in own
                or not source
                or not can_be_stage(source)
                or assembly_of(source)
                or use_counts[interior] > 1
            ):
                ops.append(copy_of(interior, op))
                copies.add(ops[-1])
                op.operands = ops[-1].results
        ops.append(op)
    region.ops = ops
    return copies


def _rebuild(region: Region, best: dict[Op, _Chain], copies: set[Op]) -> None:
    """Put each chain where its last stage was. The copies that no chain took are undone."""
    ops: list[Op] = []
    taken: set[Op] = set()
    for op in reversed(region.ops):
        if op in taken or op in copies:
            continue
        if op in best and taken.isdisjoint(best[op].stages):
            taken.update(best[op].stages)
            op = _as_op(best[op])
        elif op.operands and (copy := op.operands[0].op) in copies and copy is not None:
            op.operands = copy.operands
        ops.append(op)
    region.ops = ops[::-1]


def _as_op(chain: _Chain) -> Op:
    """The chain takes over the result of its last stage, so that its readers need no change."""
    stages = chain.stages[::-1]
    last = stages[-1]
    inner = {stage.result for stage in stages}
    arguments: dict[Value, Value] = {}
    for stage in stages:
        stage.operands = tuple(
            value if value in inner else arguments.setdefault(value, Value(value.type))
            for value in stage.operands
        )
    result = last.result
    last.results = (Value(result.type, last),)
    body = Region(list(arguments.values()), [*stages, Op("flow.yield", last.results, {}, last.location)])
    location = stages[0].location.merge(*(stage.location for stage in stages))
    result.op = Op("kernel.chain", list(arguments), {"tile": chain.tile}, location, (), [body])
    result.op.results = (result,)
    return result.op
