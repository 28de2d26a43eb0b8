"""The facts about a CPU that schedules and code generation depend on."""

from __future__ import annotations

import ctypes
import functools
import platform
import sys
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from stepwell.errors import OptionError, quoted

CACHE_LINE = 64


@dataclass(frozen=True)
class Dot:
    """An instruction that adds neighbouring products to each sum of a vector. Dtypes have their IR names."""

    rows: str
    weights: str
    sums: str
    group: int
    """How many products go into one sum."""
    spare_registers: int = 0
    """Those that it needs for what it holds in between, if it is really several instructions."""
    pair_limit: int | None = None
    """Two neighbouring products must add up to less than this, or they saturate."""


_PAIRS = Dot("i16", "i16", "i32", 2, spare_registers=1)
_SATURATING_BYTES = Dot("u8", "i8", "i32", 4, spare_registers=2, pair_limit=2**15)
_EXACT_BYTES = Dot("u8", "i8", "i32", 4)
_SIGNED_BYTES = Dot("i8", "i8", "i32", 4)


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str
    cpu: str
    """LLVM's name for the processor."""
    features: tuple[str, ...]
    """What the code may use, by LLVM's names. A CPU needs all of them to run it."""
    vector_bytes: int
    registers: int
    """How many vector registers there are."""
    level2_bytes: int
    """The private cache that every core of this kind has at least."""
    dots: tuple[Dot, ...] = (_SATURATING_BYTES, _PAIRS)
    """Its dot instructions, the fastest first. The last takes any integers of up to 16 bits."""
    level1_bytes: int = 32 << 10

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize

    @property
    def has_fma(self) -> bool:
        return self.architecture == "aarch64" or "fma" in self.features

    @property
    def converts_halves(self) -> bool:
        return self.architecture == "aarch64" or "f16c" in self.features

    def dot_for(self, rows: str) -> Dot | None:
        """The dot instruction that takes rows of this dtype."""
        return next((dot for dot in self.dots if dot.rows == rows), None)

    @property
    def triple(self) -> str:
        """This architecture with the operating system that the compiler runs on."""
        _, _, system = llvm.get_process_triple().partition("-")
        return f"{self.architecture}-{system}"

    @property
    def missing_features(self) -> list[str]:
        """What this machine lacks to run code for the target."""
        if self.architecture != host_architecture():
            return [self.architecture]
        return [feature for feature in self.features if not _host_features().get(feature)]


_V2 = ("cx16", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_AVX2 = Target("x86-64-v3", "x86_64", "x86-64-v3", _V3, 32, 16, 512 << 10)
_AVX512 = Target("x86-64-v4", "x86_64", "x86-64-v4", _V4, 64, 32, 1 << 20)
_NEON = Target("aarch64", "aarch64", "generic", (), 16, 32, 512 << 10, (_PAIRS,))

# Each architecture's targets run from the plainest to the most capable.
TARGETS = {
    target.name: target
    for target in (
        Target("x86-64-v2", "x86_64", "x86-64-v2", _V2, 16, 16, 256 << 10),
        _AVX2,
        replace(_AVX2, name="x86-64-v3-vnni", features=(*_V3, "avxvnni"), dots=(_EXACT_BYTES, _PAIRS)),
        _AVX512,
        replace(_AVX512, name="x86-64-v4-vnni", features=(*_V4, "avx512vnni"), dots=(_EXACT_BYTES, _PAIRS)),
        _NEON,
        replace(_NEON, name="aarch64-dotprod", features=("dotprod",), dots=(_SIGNED_BYTES, _PAIRS)),
    )
}


def host_architecture() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


@functools.cache
def _host_features() -> dict[str, bool]:
    features = dict(llvm.get_host_cpu_features())
    if host_architecture() == "aarch64" and sys.platform == "linux":
        # LLVM does not look for it there. It is HWCAP_ASIMDDP in AT_HWCAP.
        features["dotprod"] = bool(ctypes.CDLL(None).getauxval(16) & 1 << 20)
    return features


def target_named(name: str | None) -> Target:
    """The target with this name; for None, the most capable one that this machine runs."""
    if name is None:
        runnable = [target for target in TARGETS.values() if not target.missing_features]
        if not runnable:
            raise OptionError(f"this CPU runs none of the targets: {', '.join(TARGETS)}")
        return runnable[-1]
    if not isinstance(name, str) or name not in TARGETS:
        raise OptionError(f"there is no target {quoted(str(name))}; choose from {', '.join(TARGETS)}")
    return TARGETS[name]
