"""Keeps a model as it stands at each level of one compile."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from stepwell.codegen.translation import Translation
from stepwell.driver.job import CompileObserver
from stepwell.ir import Module, Op, Region
from stepwell.ir.levels import dialects_in, has_kernels, has_memory
from stepwell.ir.passes import Pass
from stepwell.lowering.kernels.groups import KERNELS, root_name
from stepwell.lowering.memory.borders import inherited_borders
from stepwell.lowering.pipeline import PASSES

_STANDARD = {step.name for step in PASSES}
_KERNEL_SYMBOL = re.compile(r"\bkernel\.(\w+?)(?:_tasks\d+)*\b")
_FUNCTION_START = re.compile(r"define |(?!\.L|L[A-Za-z_]+\d)[\w.]+:\s*([#/;].*)?$")


class Levels(CompileObserver):
    """A level is told by the dialects in it, so that passes can come and go. Its last form is kept."""

    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}
        self.after_users: dict[str, list[tuple[str, Module]]] = defaultdict(list)
        """For each level: the user's passes that ran on it, each with the module as it left it."""
        self.translation: Translation

    def begin(self, module: Module, passes: Sequence[Pass]) -> None:
        self.modules = {"imported": module.copy()}
        self.keep(module)

    def after(self, step: Pass, module: Module, seconds: float) -> None:
        self.keep(module)
        if step.name not in _STANDARD:
            fallback = "tiles" if has_memory(module) else "kernels"
            self.after_users[_level_of(module) or fallback].append((step.name, module.copy()))

    def keep(self, module: Module) -> None:
        if level := _level_of(module):
            self.modules[level] = module if level == "loops" else module.copy()

    def translated(self, module: Module, translation: Translation) -> None:
        self.translation = translation


def _level_of(module: Module) -> str | None:
    dialects = dialects_in(module)
    if "loop" in dialects:
        return "loops"
    if "tile" in dialects:
        return "tiles"
    if "memory" not in dialects and any(op.name in KERNELS for op in module.body.walk()):
        return "kernels"
    if has_kernels(module):
        return None
    return "decomposed" if "nn" in dialects else "primitives"


def kernel_calls(fused: Module, calls: Sequence[Op]) -> dict[Op, Op]:
    """The call that each kernel of a module became, once it has its copies."""
    return dict(zip(_launched(fused.main.regions[0]), calls, strict=True))


def _launched(region: Region) -> Iterator[Op]:
    """An empty kernel has nothing to do, nor has a concat, nor a pad whose border is filled already."""
    inherited = inherited_borders(region)
    for op in region.ops:
        if op.name not in KERNELS:
            for inner in op.regions:
                yield from _launched(inner)
        elif 0 not in op.result.shape and root_name(op) != "tensor.concat" and op.result not in inherited:
            yield op


def native_lines(text: str) -> Iterator[tuple[str, str | None]]:
    """Each line of LLVM IR or assembly, less directives, with the kernel that it is part of or calls."""
    is_assembly, inside = "\ndefine " not in text, None
    for line in text.splitlines():
        if line.lstrip().startswith((".cfi", ".p2align", ".type", ".size", ".Lfunc_", ".file")):
            continue
        named = match[1] if (match := _KERNEL_SYMBOL.search(line)) else None
        if _FUNCTION_START.match(line) and (is_assembly or line.startswith("define ")):
            inside = named
        elif not line or line.startswith(("\t.section", "\t.globl", ".LCPI")):
            inside = None
        yield line.expandtabs(8), inside or named
