"""The compile cache. A hit imports none of the compiler.

Only a frontend knows which other files a model draws on, so a lookup takes two steps. The request and the
model's own file name a list of the files that compiling it consulted. That list and those files' contents
name the entry, which is a `.swell` file. Both are written atomically, so processes need no locks.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from stepwell.driver.request import Request
from stepwell.errors import StepwellError
from stepwell.frontends import provenance
from stepwell.runtime import garbage
from stepwell.runtime.files import digest_of_rest, read_program, write_program
from stepwell.runtime.program import Program
from stepwell.runtime.saving import replacing
from stepwell.target import target_named

MOST_BYTES = 4 << 30

# The folder may hold other things, which are never removed. A name goes on while its file is being written.
_OUR_NAMES = re.compile(r"[0-9a-f]{32}\.(swell|files)(\.[0-9a-f]+\.part)?")
_LEAST_FILE_BYTES = 4096
_LIBRARY_RECORD = re.compile(
    r"(flatbuffers|llvmlite|ml_dtypes|networkx|numpy|onnx|onnx_weekly|protobuf|tensorboard|tflite|torch|jaxlib)"
    r"-.+\.(dist|egg)-info"
)
# A fault in the cache only costs a compile, and one in the request is for the compiler to report.
_CACHE_FAULTS = (OSError, ValueError, TypeError, AttributeError, RuntimeError, StepwellError)


@garbage.paused()
def program_for(request: Request) -> Program:
    """A request's program, compiled only if need be. Raises `NeedsInputs` if the options say too little."""
    program = lookup = None
    with provenance.recording() as record:
        with contextlib.suppress(*_CACHE_FAULTS):
            if (folder := _folder()) and (path := request.framework_path) and _is_repeatable(request):
                lookup = _Lookup(folder, provenance.consulted(path), request)
                program = lookup.find()
        if program is not None:
            for message in program.warnings:
                provenance.warn(message)
            return program

        from stepwell.driver.job import Job

        job = Job.of(request)
        program = dataclasses.replace(job.program(job.imported()), warnings=tuple(record.warnings))
    garbage.collect(max(record.size, program.weights.nbytes))
    if lookup is not None:
        with contextlib.suppress(*_CACHE_FAULTS):
            lookup.store(program, record)
    return program


def _folder() -> Path | None:
    if setting := os.environ.get("STEPWELL_CACHE"):
        return None if setting.lower() == "off" else Path(os.path.expanduser(setting))
    import platformdirs

    return platformdirs.user_cache_path("stepwell")


def _is_repeatable(request: Request) -> bool:
    """Whether only stepwell's own code takes part, and nobody needs to watch it."""
    return (
        not provenance.extenders
        and all(observer.is_dispensable for observer in request.observers)
        and (request.pipeline is None or all(step in _standard_passes() for step in request.pipeline.passes))
    )


def _standard_passes() -> Sequence[object]:
    from stepwell.lowering.pipeline import PASSES  # whoever holds a pipeline has imported it already

    return PASSES


class _Lookup:
    def __init__(self, folder: Path, model: Path, request: Request) -> None:
        self.folder, self.base = folder, model if model.is_dir() else model.parent
        self.contents = functools.cache(_contents)
        options, pipeline = request.options, request.pipeline
        self.key = _digest(
            _compiler_at_start(),
            os.path.relpath(model, self.base),
            self.contents(model),
            sorted(options.shapes.items()),
            sorted((name, _constant(value)) for name, value in options.constants.items()),
            (options.outputs, options.signature, sorted(options.overridden), sorted(options.unshared)),
            (sorted(options.state.items()), sorted(options.outcomes.items()), options.weights),
            target_named(request.target),
            None if pipeline is None or pipeline.passes == _standard_passes() else list(pipeline),
        )
        self.listing = folder / f"{self.key}.files"

    def entry(self, names: Sequence[str]) -> Path:
        key = _digest(self.key, [(name, self.contents(self.base / name)) for name in names])
        return self.folder / f"{key}.swell"

    def find(self) -> Program:
        names = json.loads(self.listing.read_bytes())
        for name in names:
            provenance.consulted(self.base / name)
        entry = self.entry(names)
        # An entry is only ever renamed into place, so calls need not ask whether it has been written over.
        program = dataclasses.replace(read_program(entry), check_weights=None)
        with contextlib.suppress(OSError):  # a folder that is read-only still serves
            os.utime(self.listing)
            os.utime(entry)
        return program

    def store(self, program: Program, record: provenance.Provenance) -> None:
        names = sorted(str(path.relative_to(self.base)) for path in record.files)
        entry, size = self.entry(names), program.weights.nbytes + program.code_bytes
        # What changed while it was being compiled may have been read in either form.
        if size < MOST_BYTES and record.is_current() and _compiler() == _compiler_at_start():
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            # An entry that a crash leaves damaged fails its checksum, so none waits for the disk.
            with replacing(entry, is_durable=False) as file:
                write_program(program, file)
            with replacing(self.listing, is_durable=False) as file:
                file.write(json.dumps(names).encode())
            _trim(self.folder)


def _trim(folder: Path) -> None:
    """Remove the files used longest ago, until the rest fit."""
    found = []
    for file in os.scandir(folder):
        if _OUR_NAMES.fullmatch(file.name):
            with contextlib.suppress(FileNotFoundError):
                found.append((file.stat().st_mtime_ns, file.stat().st_size, file.path))
    total = 0
    for _, size, path in sorted(found, reverse=True):
        total += max(size, _LEAST_FILE_BYTES)
        if total > MOST_BYTES:
            Path(path).unlink(missing_ok=True)


def _digest(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def _contents(path: Path) -> object:
    if path.is_dir():
        return sorted((file.name, file.is_file() and file.stat().st_size) for file in path.iterdir())
    if not path.exists():
        return None
    if not path.is_file():
        raise ValueError("a pipe can be read only once")
    with path.open("rb") as file:
        return digest_of_rest(file)


def _constant(value: Any) -> object:
    array = np.asarray(value)
    return type(value).__name__, str(array.dtype), array.shape, xxhash.xxh3_128_digest(array.tobytes())


def _compiler() -> str:
    """A digest of stepwell's code, and of the libraries that have a say in what it generates."""
    digest = xxhash.xxh3_128()
    for folder, folders, names in os.walk(Path(__file__).parents[1]):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(os.fsencode(name) + file.read())
    return _digest(digest.digest(), _installed_versions(), sys.platform)


def _installed_versions() -> list[str]:
    """As the names of the installer's records state them. `importlib.metadata` would add 50 ms to a hit."""
    found = []
    for folder in sys.path:
        with contextlib.suppress(OSError):
            found += sorted(filter(_LIBRARY_RECORD.fullmatch, os.listdir(folder or ".")))
    return found


_compiler_at_start = functools.cache(_compiler)
