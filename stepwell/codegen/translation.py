"""An LLVM module, and the tables that its code refers to."""

from __future__ import annotations

from dataclasses import dataclass, field

from stepwell.codegen import support
from stepwell.ir import Op
from stepwell.ir.attributes import Blob
from stepwell.runtime.program import Failure
from stepwell.target import Target


@dataclass
class Translation:
    target: Target
    prefix: str
    """The exported functions are PREFIX_create, PREFIX_run and PREFIX_destroy."""
    is_profiled: bool
    linkage: str = "internal"
    """That of the kernels and the thread pool. It must be "hidden" if pieces are to be split off."""
    signatures: dict[str, str] = field(default_factory=dict)
    """Those of the kernels, by their symbols."""
    functions: dict[str, str] = field(default_factory=dict)
    """The text of each, by its symbol."""
    declarations: dict[str, str] = field(default_factory=dict)
    weights: dict[Blob, int] = field(default_factory=dict)
    """The offset of each in the block of weights."""
    weight_bytes: int = 0
    failures: dict[Failure, int] = field(default_factory=dict)
    calls: list[Op] = field(default_factory=list)
    slots: int = 0
    has_support: bool = True
    """Whether the arena and the thread pool are still part of it."""

    @property
    def text(self) -> str:
        slot_count = f"@slot_count = {self.linkage} constant i64 {max(self.slots, 1)}"
        runtime = self._support_code() if self.has_support else support.declarations()
        elsewhere = [
            f"declare {text}" for symbol, text in self.signatures.items() if symbol not in self.functions
        ]
        return self._module(slot_count, runtime, *elsewhere)

    def split_off_support(self) -> str:
        """Take the arena and the thread pool out, before there are kernels, as a module of their own."""
        self.has_support = False
        return self._module("@slot_count = external hidden constant i64", self._support_code())

    def split_off(self) -> str:
        """Take the kernels so far out, as a module of their own."""
        text = self._module(support.declarations())
        self.functions.clear()
        return text

    def _support_code(self) -> str:
        return support.support_code(self.target, self.prefix, self.linkage)

    def _module(self, *opening: str) -> str:
        features = ",".join("+" + feature for feature in self.target.features)
        width = 8 * self.target.vector_bytes
        attributes = (
            f'attributes #0 = {{ nounwind "target-cpu"="{self.target.cpu}" "target-features"="{features}" '
            f'"prefer-vector-width"="{width}" "min-legal-vector-width"="{width}" }}'
        )
        parts = [
            f'target triple = "{self.target.triple}"',
            support.TYPES,
            *opening,
            *self.declarations.values(),
        ]
        return "\n\n".join([*parts, *self.functions.values(), attributes]) + "\n"
