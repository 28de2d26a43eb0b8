"""LLVM text to machine code, and a module of loops to a `Program`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np

from stepwell.codegen.translation import Translation
from stepwell.dialects.signature import aliases_of, inputs_of, metadata_of, outputs_of, state_specs_of
from stepwell.errors import CompilerError
from stepwell.ir import Array, Module
from stepwell.runtime.program import Program, aligned_bytes
from stepwell.target import Target

# Each is the opposite of its default.
_OPTIONS = {
    "disable-lsr": True,  # the emitters' addresses are simple already, and it took half of LLVM's time
    "x86-machine-combiner": False,  # it regroups integer sums, which then no longer fit the registers
}


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join("+" + feature for feature in target.features)
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=features, opt=2, reloc="pic", codemodel="small"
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


def _parsed(translation: Translation) -> llvm.ModuleRef:
    # No middle-end pass runs: the emitters have already vectorised, hoisted and shared what they wrote.
    try:
        module = llvm.parse_assembly(translation.text, context=llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise CompilerError(f"LLVM refused the generated code: {error}") from error
    return module


def object_code(translation: Translation) -> bytes:
    with _with_fewer_passes():
        code: bytes = _machine(translation.target).emit_object(_parsed(translation))
    return code


def assembly(translation: Translation) -> str:
    with _with_fewer_passes():
        text: str = _machine(translation.target).emit_assembly(_parsed(translation))
    return text


def packed_weights(translation: Translation) -> Array:
    block = aligned_bytes(translation.weight_bytes)
    for blob, offset in translation.weights.items():
        array = blob.array
        np.copyto(block[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape), array)
    return block


def build_program(module: Module, translation: Translation) -> Program:
    with ThreadPoolExecutor(1) as pool:  # both LLVM and NumPy's copies release the GIL
        weights = pool.submit(packed_weights, translation)
        code = object_code(translation)
    return Program(
        code=code,
        weights=weights.result(),
        target=translation.target.name,
        prefix=translation.prefix,
        inputs=tuple(inputs_of(module)),
        outputs=tuple(outputs_of(module)),
        aliases=aliases_of(module),
        defaults=tuple(module.main.attributes.get("defaults", ())),
        state=tuple(state_specs_of(module)),
        metadata=metadata_of(module),
        failures=tuple(translation.failures),
    )
