"""The table of passes."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects.define import BUILDING_BLOCKS
from stepwell.errors import OptionError, quoted
from stepwell.ir import Module
from stepwell.ir.core import DEFINITIONS
from stepwell.ir.levels import has_kernels
from stepwell.ir.passes import Observer, Pass, PassList, run_passes
from stepwell.ir.rewriter import expand_composites, rewrite
from stepwell.lowering.kernels.fusion import fuse
from stepwell.lowering.loops import lower_to_loops
from stepwell.lowering.memory.plan import plan_memory
from stepwell.lowering.products.packing import pack
from stepwell.lowering.products.winograd import use_winograd
from stepwell.lowering.schedule import schedule
from stepwell.lowering.tensor.integer_ops import use_integer_ops
from stepwell.lowering.tensor.layout import choose_layouts
from stepwell.lowering.tensor.reductions import split_reductions
from stepwell.lowering.tensor.simplify import simplify
from stepwell.lowering.tensor.weights import fold_weights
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
_REQUIRED, _OPTIONAL = False, True

# fmt: off
PASSES = (
    Pass("infer-types",      infer_types,      _REQUIRED, _COMPOSITES),
    Pass("integer-ops",      use_integer_ops,  _OPTIONAL, _COMPOSITES),
    Pass("decompose",        decompose,        _REQUIRED, _COMPOSITES),
    Pass("to-primitives",    to_primitives,    _REQUIRED, _PRIMITIVES),
    Pass("simplify",         simplify,         _OPTIONAL, _PRIMITIVES),
    Pass("layout",           choose_layouts,   _OPTIONAL, _PRIMITIVES),
    Pass("fold-weights",     fold_weights,     _OPTIONAL, _PRIMITIVES),
    Pass("split-reductions", split_reductions, _OPTIONAL, _PRIMITIVES),
    Pass("winograd",         use_winograd,     _OPTIONAL, _KERNELS),
    Pass("pack",             pack,             _REQUIRED, _KERNELS),
    Pass("fuse",             fuse,             _REQUIRED, _KERNELS),
    Pass("plan-memory",      plan_memory,      _REQUIRED, _KERNELS),
    Pass("schedule",         schedule,         _REQUIRED, _KERNELS),
    Pass("loops",            lower_to_loops,   _REQUIRED, ("flow", "arith", "loop")),
)
# fmt: on


class Pipeline(PassList):
    """An immutable sequence of passes. Iterating gives their names."""

    @classmethod
    def default(cls) -> Pipeline:
        """The standard passes, from an imported model down to loops."""
        return cls(PASSES)

    def run(self, module: Module, *, target: str | None = None) -> Module:
        """A copy of the module, taken through the passes that it has not had yet."""
        if not isinstance(module, Module):
            raise OptionError(f"a pipeline runs on a Module, not {type(module).__name__}")
        module = module.copy()
        lower(module, remaining_passes(self, module), target)
        return module


def remaining_passes(pipeline: Pipeline, module: Module) -> Sequence[Pass]:
    """The passes that a module still needs: those after the one that last ran on it."""
    names, standard = list(pipeline), [step.name for step in PASSES]
    if module.last_pass in names:
        return pipeline.passes[names.index(module.last_pass) + 1 :]
    done = standard[: standard.index(module.last_pass) + 1] if module.last_pass in standard else []
    return pipeline.passes[max((k + 1 for k, name in enumerate(names) if name in done), default=0) :]


def lower(
    module: Module, passes: Sequence[Pass], target: str | None, observers: Sequence[Observer] = ()
) -> None:
    """Run passes on a module in place, for a target."""
    if module.target is not None and has_kernels(module):
        if target not in (None, module.target):
            raise OptionError(f"the module has already been lowered for {quoted(module.target)}")
        target = module.target
    module.target = target_named(target).name
    run_passes(passes, module, observers)
