"""The functions that `stepwell` exports."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stepwell.dialects.evaluator import Evaluator
from stepwell.dialects.graph import ImportOptions, Size, signature
from stepwell.frontends import import_file
from stepwell.ir import Array, Module
from stepwell.ir.files import load_module
from stepwell.ir.parser import parse_module
from stepwell.ir.verifier import verify
from stepwell.runtime.arrays import ordered_inputs


def import_model(
    path: str | os.PathLike[str],
    *,
    shapes: Mapping[str, Sequence[Size]] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
) -> Module:
    """Read a model of any format as IR."""
    if Path(path).suffix.lower() == ".ir":
        return load_module(Path(path))
    return import_file(Path(path), ImportOptions(shapes or {}, constants or {}, outputs, signature))


def parse(text: str) -> Module:
    """Read IR from text."""
    module = parse_module(text)
    verify(module)
    return module


def evaluate(module: Module, inputs: Mapping[str, Any]) -> list[Array]:
    """Run a module in NumPy."""
    specs, outputs = signature(module)
    main = module.main
    arrays = ordered_inputs(specs, inputs, dict(main.attributes.get("aliases", ())))
    state = [blob.array for blob in main.attributes.get("state", ())]
    return [array.copy() for array in Evaluator().run_region(main.regions[0], arrays + state)[: len(outputs)]]
