"""The instructions that LLVM does not find by itself. With the target record, all that names an ISA."""

from __future__ import annotations

from dataclasses import dataclass

from stepwell.target import Target


@dataclass(frozen=True)
class Instructions:
    pause: str
    """A hint that the thread is spinning."""
    pair_products: dict[int, str]
    """By int32 lanes: the intrinsic that multiplies int16 lanes and adds neighbouring products."""
    has_nan_min_max: bool
    """Whether one instruction gives a float minimum or maximum that passes NaN on."""


_X86_PAIRS = {4: "llvm.x86.sse2.pmadd.wd", 8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}
_BY_ARCHITECTURE = {
    "x86_64": Instructions("call void @llvm.x86.sse2.pause()", _X86_PAIRS, has_nan_min_max=False),
    "aarch64": Instructions("call void @llvm.aarch64.hint(i32 1)", {}, has_nan_min_max=True),
}


def instructions_for(target: Target) -> Instructions:
    return _BY_ARCHITECTURE[target.architecture]
