"""A translation to machine code, and with its module to a `Program`."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from stepwell.codegen import llvm
from stepwell.codegen.translation import Translation
from stepwell.dialects.signature import aliases_of, inputs_of, metadata_of, outputs_of, state_specs_of
from stepwell.errors import CompilerError
from stepwell.ir import Array, Module
from stepwell.runtime.program import Program, aligned_bytes
from stepwell.target import Target


def machine_of(target: Target) -> llvm.Machine:
    return target.triple, target.cpu, ",".join("+" + feature for feature in target.features)


def object_code(text: str, target: Target) -> bytes:
    try:
        return llvm.object_file(text, machine_of(target))
    except RuntimeError as error:
        raise CompilerError(f"LLVM refused the generated code: {error}") from error


def assembly(translation: Translation) -> str:
    return llvm.assembly(translation.text, machine_of(translation.target))


def _take_weights(translation: Translation) -> Array:
    """Each is let go of once it is in the block, so that a model's weights are never all there twice."""
    block, end = aligned_bytes(translation.weight_bytes), translation.weight_bytes
    while translation.weights:
        blob, offset = translation.weights.popitem()
        array = blob.array
        np.copyto(block[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape), array)
        block[offset + array.nbytes : end] = 0
        end = offset
    return block


def build_program(
    module: Module, translation: Translation, object_files: Callable[[], tuple[bytes, ...]] | None = None
) -> Program:
    """`object_files` gives the code, if pieces have been split off the translation."""
    with ThreadPoolExecutor(1) as pool:  # both LLVM and NumPy's copies release the GIL
        weights = pool.submit(_take_weights, translation)
        objects = object_files() if object_files else (object_code(translation.text, translation.target),)
    return Program(
        objects=objects,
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
