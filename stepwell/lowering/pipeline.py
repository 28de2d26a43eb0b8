"""The table of passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from stepwell.dialects.define import BUILDING_BLOCKS
from stepwell.dialects.signature import weight_type_of
from stepwell.errors import OptionError, quoted
from stepwell.ir import Module
from stepwell.ir.core import DEFINITIONS
from stepwell.ir.levels import dialects_in, has_kernels, is_loops
from stepwell.ir.passes import Observer, Pass, PassList, Planned, Substitute, run_passes
from stepwell.ir.rewriter import expand_composites, rewrite
from stepwell.lowering.kernels.chains import chain
from stepwell.lowering.kernels.fusion import fuse
from stepwell.lowering.loops import lower_to_loops
from stepwell.lowering.memory.copies import add_copies
from stepwell.lowering.memory.places import place
from stepwell.lowering.memory.slots import plan_memory
from stepwell.lowering.products.packing import pack
from stepwell.lowering.products.winograd import use_winograd
from stepwell.lowering.schedule import schedule
from stepwell.lowering.tensor.appends import append_in_place
from stepwell.lowering.tensor.attention import tighten_attention
from stepwell.lowering.tensor.halves import has_halves, widen_halves
from stepwell.lowering.tensor.integer_ops import use_integer_ops
from stepwell.lowering.tensor.layout import choose_layouts
from stepwell.lowering.tensor.narrowing import narrow_weights
from stepwell.lowering.tensor.preconditions import check_preconditions
from stepwell.lowering.tensor.reductions import split_reductions
from stepwell.lowering.tensor.siblings import merge_products
from stepwell.lowering.tensor.simplify import simplify
from stepwell.lowering.tensor.weights import fold_weights
from stepwell.lowering.tiles.kernels import lower_to_tiles
from stepwell.target import target_named


def infer_types(module: Module) -> None:
    """Give hand-written ops their result types."""
    rewrite(module, [])


def decompose(module: Module) -> None:
    """Write each composite in terms of building blocks and primitives."""
    expand_composites(module, DEFINITIONS.keys() - BUILDING_BLOCKS)


def to_primitives(module: Module) -> None:
    """Write the building blocks in terms of primitives."""
    expand_composites(module, DEFINITIONS)


_PRIMITIVES = ("flow", "tensor", "arith")
_COMPOSITES = (*_PRIMITIVES, "nn")
_KERNELS = (*_PRIMITIVES, "kernel")
_MEMORY = (*_KERNELS, "memory")
_TILES = (*_PRIMITIVES, "memory", "tile")
_REQUIRED, _OPTIONAL = False, True

# fmt: off
PASSES = (
    Pass("infer-types",      infer_types,         _REQUIRED, _COMPOSITES),
    Pass("preconditions",    check_preconditions, _REQUIRED, _COMPOSITES),
    Pass("append-state",     append_in_place,     _OPTIONAL, _COMPOSITES),
    Pass("integer-ops",      use_integer_ops,     _OPTIONAL, _COMPOSITES),
    Pass("decompose",        decompose,           _REQUIRED, _COMPOSITES),
    Pass("to-primitives",    to_primitives,       _REQUIRED, _PRIMITIVES),
    Pass("widen-halves",     widen_halves,        _REQUIRED, _PRIMITIVES),
    Pass("simplify",         simplify,            _OPTIONAL, _PRIMITIVES),
    Pass("layout",           choose_layouts,      _OPTIONAL, _PRIMITIVES),
    Pass("fold-weights",     fold_weights,        _OPTIONAL, _PRIMITIVES),
    Pass("merge-products",   merge_products,      _OPTIONAL, _PRIMITIVES),
    Pass("split-reductions", split_reductions,    _OPTIONAL, _PRIMITIVES),
    Pass("narrow-weights",   narrow_weights,      _REQUIRED, _PRIMITIVES),
    Pass("attention",        tighten_attention,   _OPTIONAL, _KERNELS),
    Pass("winograd",         use_winograd,        _OPTIONAL, _KERNELS),
    Pass("pack",             pack,                _REQUIRED, _KERNELS),
    Pass("fuse",             fuse,                _REQUIRED, _KERNELS),
    Pass("chain",            chain,               _OPTIONAL, _KERNELS),
    Pass("add-copies",       add_copies,          _REQUIRED, _KERNELS),
    Pass("place",            place,               _REQUIRED, _MEMORY),
    Pass("tile",             lower_to_tiles,      _REQUIRED, _TILES),
    Pass("schedule",         schedule,            _REQUIRED, _TILES),
    Pass("plan-memory",      plan_memory,         _REQUIRED, _TILES),
    Pass("loops",            lower_to_loops,      _REQUIRED, ("flow", "arith", "loop")),
)
# fmt: on

_POSITIONS = {step.name: k for k, step in enumerate(PASSES)}
_PRECONDITIONS = PASSES[_POSITIONS["preconditions"]]
_TARGETED = _POSITIONS["attention"]
"""The first row that leaves `kernel` ops."""
_FIRST_LEFT_BY = {"kernel.group": "fuse", "memory.allocate": "place", "tile.launch": "tile"}

ADDITIONS: dict[str, Callable[[Pipeline], Pipeline]] = {}
"""For each pass that a user has added to the default pipeline: what puts it in."""


class Pipeline(PassList):
    """An immutable sequence of passes. Iterating gives their names."""

    @classmethod
    def default(cls) -> Pipeline:
        """The standard passes, from an imported model down to loops, and any that were added to them."""
        pipeline = cls(PASSES)
        for add in ADDITIONS.values():
            pipeline = add(pipeline)
        return pipeline

    def run(self, module: Module, *, target: str | None = None) -> Module:
        """A copy of the module, taken through the passes that it has not had yet."""
        if not isinstance(module, Module):
            raise OptionError(f"a pipeline runs on a Module, not {type(module).__name__}")
        module = module.copy()
        lower(module, remaining_passes(self, module), target)
        return module


def _row_of(step: Pass) -> int | None:
    """The row of the table whose work a pass does."""
    original = step.original if isinstance(step, Substitute) else step
    return _POSITIONS[original.name] if original in PASSES else None


def _dialects_after(row: int) -> frozenset[str]:
    return frozenset(PASSES[max(row, 0)].leaves or ())


def remaining_passes(pipeline: Pipeline, module: Module) -> Sequence[Pass]:
    """The passes that a module still needs: those after the one that last ran on it."""
    reached = _position_reached(module)
    rows = list(map(_row_of, pipeline.passes))
    done = [k for k, row in enumerate(rows) if row is not None and row <= reached]
    # A pass may stand in several places, so its name counts only from the standard pass that came before it.
    first = rows.index(reached) if reached in rows else max(done, default=0)
    for k in range(first, len(rows)):
        if pipeline.passes[k].name == module.last_pass and rows[k] in (None, reached):
            return pipeline.passes[k + 1 :]
    return pipeline.passes[max(done, default=-1) + 1 :]


def _position_reached(module: Module) -> int:
    """The row of the table that a module has come to.

    Its header may have been edited, and then the ops that it holds must tell.
    """
    position = _POSITIONS.get(module.reached or module.last_pass, -1)
    if not has_kernels(module):
        leaves = set(PASSES[position].leaves or ())
        return position if "kernel" not in leaves and dialects_in(module) <= leaves else -1
    if is_loops(module):
        return _POSITIONS["loops"]
    names = {op.name for op in module.body.walk()}
    return max(
        position, *(_POSITIONS[step] for name, step in _FIRST_LEFT_BY.items() if name in names), _TARGETED
    )


def _planned(passes: Sequence[Pass], module: Module, *, is_trusted: bool) -> list[Planned]:
    """The passes as they will run, each knowing what it may leave."""
    reached = _position_reached(module)
    steps = list(_with_prerequisites(passes, reached))
    is_checked = is_trusted
    accepted = _dialects_after(reached)
    plan = []

    def add(step: Pass, *, is_aside: bool = False) -> None:
        # A standard pass that runs out of turn is not to blame for the dialects that it finds.
        leaves = tuple(accepted) if step in PASSES else step.leaves
        name = PASSES[reached].name if reached >= 0 else "import"
        run = _nothing if step is _PRECONDITIONS and is_checked else step.run  # composites state their own
        plan.append(
            Planned(
                step.name, run, step.is_optional, leaves, reached=name, accepted=accepted, is_aside=is_aside
            )
        )

    for k, (step, reached_after) in enumerate(steps):
        row = _row_of(step)
        needs_checks = row is not None and row > _POSITIONS["preconditions"] and reached < _TARGETED
        if needs_checks and not is_checked:
            add(_PRECONDITIONS, is_aside=True)
            is_checked = True
        if row is None:  # it may leave whatever the next standard pass takes
            later_rows = (_row_of(later) for later, _ in steps[k:])
            following = next((later for later in later_rows if later is not None), reached + 1)
            accepted |= _dialects_after(following - 1)
        elif reached_after > reached or "nn" not in _dialects_after(row):
            accepted = _dialects_after(reached_after)
        reached = reached_after
        add(step)
        is_checked = step is _PRECONDITIONS or (is_checked and step in PASSES)
    return plan


def _nothing(module: Module) -> None:
    pass


def _with_prerequisites(passes: Sequence[Pass], reached: int) -> Iterator[tuple[Pass, int]]:
    """The passes, and before each the required ones without which it would be unsafe, with the rows reached.

    The passes on tensors can run in any order. Each later one takes only the form that the required passes
    before it leave.
    """
    for step in passes:
        row = _row_of(step)
        if row is None:
            yield step, reached
            continue
        if row <= reached and reached >= _POSITIONS["fuse"]:
            if row < reached and PASSES[row].is_optional:
                last = PASSES[reached].name
                raise OptionError(f"the pass {quoted(step.name)} cannot run after {quoted(last)}")
            continue  # its work is done
        skipped = [
            k
            for k in range(reached + 1, row)
            if not PASSES[k].is_optional and PASSES[k] is not _PRECONDITIONS
        ]
        builds_on_them = row >= _TARGETED or row == _POSITIONS["widen-halves"]
        if builds_on_them:
            yield from ((PASSES[k], k) for k in skipped)
        if builds_on_them or not skipped:
            reached = max(reached, row)
        yield step, reached


def with_meaning_settled(module: Module) -> Module:
    """The module, or a copy in which 16-bit floats are rounded only where a compiled model rounds them."""
    if (
        _position_reached(module) >= _POSITIONS["widen-halves"]
        or has_kernels(module)
        or not has_halves(module)
    ):
        return module
    module = module.copy()
    run_passes([PASSES[_POSITIONS[name]] for name in ("to-primitives", "widen-halves")], module)
    return module


def lower(
    module: Module,
    passes: Sequence[Pass],
    target: str | None,
    observers: Sequence[Observer] = (),
    *,
    is_trusted: bool = False,
) -> None:
    """Run passes on a module in place, for a target. One that a frontend has just built `is_trusted`."""
    if module.target is not None and has_kernels(module):
        if target not in (None, module.target):
            raise OptionError(f"the module has already been lowered for {quoted(module.target)}")
        target = module.target
    module.target = target_named(target).name
    if weight_type_of(module):  # Winograd's transformed weights are float32, and four times as many
        passes = [step for step in passes if step.run is not use_winograd]
    run_passes(_planned(passes, module, is_trusted=is_trusted), module, observers)
