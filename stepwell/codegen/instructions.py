"""The instructions that LLVM does not find by itself. With the target record, all that names an ISA."""

from __future__ import annotations

from dataclasses import dataclass

from stepwell.target import Target


@dataclass(frozen=True)
class Instructions:
    pause: str
    """A hint that the thread is spinning."""
    has_nan_min_max: bool
    """Whether one instruction gives a float minimum or maximum that passes NaN on."""
    pair_products: str | None = None
    """Multiplies int16 lanes, and adds neighbouring products in int32."""
    byte_pair_products: str | None = None
    """Multiplies uint8 with int8 lanes, and adds neighbouring products in int16, saturating."""
    byte_dot: str | None = None
    """Adds four products of bytes to each int32 lane."""


_X86 = {
    16: ("sse2.pmadd.wd", "ssse3.pmadd.ub.sw.128"),
    32: ("avx2.pmadd.wd", "avx2.pmadd.ub.sw"),
    64: ("avx512.pmaddw.d.512", "avx512.pmaddubs.w.512"),
}


def instructions_for(target: Target) -> Instructions:
    is_exact = any(dot.group == 4 and dot.pair_limit is None for dot in target.dots)
    if target.architecture == "aarch64":
        dot = "llvm.aarch64.neon.sdot" if is_exact else None
        return Instructions("call void @llvm.aarch64.hint(i32 1)", has_nan_min_max=True, byte_dot=dot)
    pairs, byte_pairs = (f"llvm.x86.{name}" for name in _X86[target.vector_bytes])
    dot = f"llvm.x86.avx512.vpdpbusd.{8 * target.vector_bytes}" if is_exact else None
    return Instructions("call void @llvm.x86.sse2.pause()", False, pairs, byte_pairs, dot)
