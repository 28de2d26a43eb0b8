"""Tells which frontend reads a model, and calls it."""

from __future__ import annotations

import importlib
import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from stepwell.errors import ModelError, OptionError, quoted
from stepwell.frontends.options import ImportOptions
from stepwell.frontends.provenance import consulted, named

if TYPE_CHECKING:
    from stepwell.ir import Module


@dataclass(frozen=True)
class Format:
    """The sources that one frontend's `import_model(source, options)` is given."""

    frontend: str
    suffixes: tuple[str, ...]
    """Those of its files, which it gets as a `Path`."""
    start: bytes | None = None
    """A pattern for how its files begin, if it takes their contents as `bytes` too."""
    classes: tuple[str, ...] = ()
    """The full names of the classes whose objects it takes."""
    options: tuple[str, ...] = ()
    """Which it takes of the options that only some formats have."""
    declares_loosely: bool = False
    """Whether its ops hold for any sizes that fit them, whatever its inputs declare. A trace's do not."""


FORMATS = (
    Format("tflite", (".tflite",), start=rb"....TFL3", options=("signature",), declares_loosely=True),
    Format(
        "stablehlo",
        (".mlir", ".mlirbc"),
        start=rb'ML\xefR|\s*(// |#\w+ = |module |func\.func |"builtin\.module")',
        classes=("jax.export.Exported",),
    ),
    # Field 1 of a GraphDef is a message, and field 1 of an ONNX model a number.
    Format("tensorflow", (".pb", ".pbtxt"), start=rb"\x0a", options=("signature",), declares_loosely=True),
    Format("paddle", (".pdmodel", ".json"), declares_loosely=True),
    Format(
        "torch",
        (".pt2",),
        start=rb"PK\x03\x04",
        classes=("torch.export.ExportedProgram", "torch.nn.Module"),
        options=("example",),
    ),
    # It has no mark of its own, so it comes last.
    Format("onnx", (".onnx",), start=rb"", classes=("onnx.ModelProto",), declares_loosely=True),
)
_BY_NAME = {format.frontend: format for format in FORMATS}
_BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes}


def import_source(source: object, options: ImportOptions) -> Module:
    """Read a model from a path, from the contents of its file, or from its framework's own object."""
    source = _plain(source)
    try:
        format = _format_of(consulted(source) if isinstance(source, Path) else source)
        if options.signature is not None and "signature" not in format.options:
            raise OptionError(f"{named(source)} has no signatures to choose from")
        if options.example is not None and "example" not in format.options:
            raise OptionError(f"{named(source)} states its own inputs, so it takes no example")
        # A frontend is imported on demand, because the format libraries are slow to load.
        frontend = importlib.import_module(f"{__package__}.{format.frontend}")
        options = replace(options, is_resizable=format.declares_loosely)
        module: Module = frontend.import_model(source, options)
    except OSError as error:
        raise ModelError(f"cannot read {named(error.filename or source)}: {error.strerror}") from None
    return module


def declares_loosely(source: object) -> bool:
    return _format_of(_plain(source)).declares_loosely


def _plain(source: object) -> object:
    if isinstance(source, str | os.PathLike):
        return Path(source)
    return bytes(source) if isinstance(source, bytearray | memoryview) else source


def _format_of(source: object) -> Format:
    if isinstance(source, Path):
        return _format_at(source)
    if isinstance(source, bytes):
        return next(f for f in FORMATS if f.start is not None and re.match(f.start, source, re.DOTALL))
    for format in FORMATS:
        if any(_is_instance(source, name) for name in format.classes):
            return format
    classes = ", ".join(name for format in FORMATS for name in format.classes)
    raise OptionError(f"a model is a path, bytes, {classes} or a Module, not {type(source).__name__}")


def _is_instance(source: object, class_name: str) -> bool:
    """It imports nothing, since whoever holds such an object has imported its library."""
    library, _, name = class_name.rpartition(".")
    return isinstance(source, getattr(sys.modules.get(library), name, ()))


def _format_at(path: Path) -> Format:
    """That of a model file, a model folder, or the common prefix of a Paddle model's files."""
    if path.is_dir():
        names = {entry.name.lower() for entry in path.iterdir()}
        if names & {"saved_model.pb", "saved_model.pbtxt"}:
            return _BY_NAME["tensorflow"]
        if any(name == "__model__" or name.endswith((".pdmodel", ".json")) for name in names):
            return _BY_NAME["paddle"]
        raise ModelError(f"the folder {quoted(str(path))} holds neither a SavedModel nor a Paddle model")
    if not path.exists():
        programs = {path.name.lower() + suffix for suffix in (".pdmodel", ".json")}
        if path.parent.is_dir() and any(entry.name.lower() in programs for entry in path.parent.iterdir()):
            return _BY_NAME["paddle"]
        raise ModelError(f"there is no file or folder {quoted(str(path))}")
    if path.name == "__model__":
        return _BY_NAME["paddle"]
    if path.suffix.lower() not in _BY_SUFFIX:
        suffixes = ", ".join(sorted(_BY_SUFFIX))
        raise ModelError(f"{quoted(str(path))} is not a model file: those end in {suffixes} or .ir")
    return _BY_SUFFIX[path.suffix.lower()]
