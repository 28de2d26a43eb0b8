"""The functions that `stepwell` exports for working with IR."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from stepwell.dialects.evaluator import Evaluator
from stepwell.dialects.graph import signature
from stepwell.driver import Job
from stepwell.errors import OptionError
from stepwell.frontends.ir import apply_options
from stepwell.ir import Array, Module
from stepwell.ir.parser import parse_module
from stepwell.ir.verifier import verify
from stepwell.request import ImportOptions, Size, checked_options
from stepwell.runtime.arrays import ordered_inputs


def import_model(
    path: str | os.PathLike[str],
    *,
    shapes: Mapping[str, Sequence[Size]] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
) -> Module:
    """Read a model of any format as IR. The options are those of `compile`."""
    return Job(path, checked_options(shapes, constants, outputs, signature)).imported()


def parse(text: str) -> Module:
    """Read IR from text."""
    module = parse_module(text)
    verify(module)
    return module


def evaluate(module: Module, inputs: Mapping[str, Any]) -> list[Array]:
    """Run a module in NumPy."""
    if "input_types" in module.main.attributes:
        raise OptionError("a module of loops cannot be evaluated; compile it")
    module = apply_options(module.copy(), ImportOptions())
    specs, outputs = signature(module)
    main = module.main
    arrays = ordered_inputs(specs, inputs, dict(main.attributes.get("aliases", ())))
    state = [blob.array for blob in main.attributes.get("state", ())]
    return [array.copy() for array in Evaluator().run_region(main.regions[0], arrays + state)[: len(outputs)]]
