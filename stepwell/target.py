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

    byte_dot: str | None = "u8"
    """The dtype that a dot instruction multiplies with int8 weights, four at a time."""

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize

    @property
    def has_fma(self) -> bool:
        return self.architecture == "aarch64" or "fma" in self.features

    @property
    def has_exact_byte_dot(self) -> bool:
        """Without it, sums of two products saturate at 16 bits."""
        return not {"avxvnni", "avx512vnni", "dotprod"}.isdisjoint(self.features)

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
_NEON = Target("aarch64", "aarch64", "generic", (), 16, 32, 512 << 10, None)

# Each architecture's targets run from the plainest to the most capable.
TARGETS = {
    target.name: target
    for target in (
        Target("x86-64-v2", "x86_64", "x86-64-v2", _V2, 16, 16, 256 << 10),
        _AVX2,
        replace(_AVX2, name="x86-64-v3-vnni", features=(*_V3, "avxvnni")),
        _AVX512,
        replace(_AVX512, name="x86-64-v4-vnni", features=(*_V4, "avx512vnni")),
        _NEON,
        replace(_NEON, name="aarch64-dotprod", features=("dotprod",), byte_dot="i8"),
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
