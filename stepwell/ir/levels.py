"""How far a module has been lowered, as told by what it holds."""

from __future__ import annotations

from stepwell.ir.core import Module

DEBUG_DIALECTS = frozenset(["kernel", "memory", "tile", "loop"])
"""Text that holds these is marked as for debugging: later releases need not read it."""


def dialects_in(module: Module) -> set[str]:
    return {op.dialect for op in module.body.walk()}


def has_kernels(module: Module) -> bool:
    """Whether it has been made for one target, as kernels or as loops."""
    return not DEBUG_DIALECTS.isdisjoint(dialects_in(module))


def has_memory(module: Module) -> bool:
    """Whether its kernels write into memory, rather than give results."""
    return "memory" in dialects_in(module)


def is_loops(module: Module) -> bool:
    """Whether its tensors have become addresses, so that only attributes remember their types."""
    return "input_types" in module.main.attributes
