"""LLVM text to machine code. It imports nothing of stepwell, so it starts quickly as a helper process."""

from __future__ import annotations

import contextlib
import functools
import pickle
import sys
from collections.abc import Iterator

import llvmlite.binding as llvm

Machine = tuple[str, str, str]
"""A triple, a processor and its features, as LLVM spells them."""

# Each is the opposite of its default.
_OPTIONS = {
    "disable-lsr": True,  # the emitters' addresses are simple already, and it took half of LLVM's time
    "x86-machine-combiner": False,  # it regroups integer sums, which then no longer fit the registers
    "enable-misched": False,  # it spilled sums that fit in the emitters' order, and was slow
}


@functools.cache
def _generator(machine: Machine) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple, cpu, features = machine
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )


@contextlib.contextmanager
def _with_fewer_passes() -> Iterator[None]:
    """Options hold for the whole process, so llvmlite's lock keeps others out until they are set back."""
    with llvm.ffi.lib._lock:
        for name, value in _OPTIONS.items():
            llvm.set_option("stepwell", f"-{name}={value}")
        try:
            yield
        finally:
            for name, value in _OPTIONS.items():
                llvm.set_option("stepwell", f"-{name}={not value}")


def _parsed(text: str) -> llvm.ModuleRef:
    # No middle-end pass runs: the emitters have already vectorised, hoisted and shared what they wrote.
    module = llvm.parse_assembly(text, context=llvm.create_context())
    module.verify()
    return module


def object_file(text: str, machine: Machine) -> bytes:
    with _with_fewer_passes():
        code: bytes = _generator(machine).emit_object(_parsed(text))
    return code


def assembly(text: str, machine: Machine) -> str:
    with _with_fewer_passes():
        listing: str = _generator(machine).emit_assembly(_parsed(text))
    return listing


if __name__ == "__main__":
    while True:
        pickle.dump(object_file(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.buffer.flush()
