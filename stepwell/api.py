"""The functions that `stepwell` exports."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from stepwell.deferred import compiled
from stepwell.dialects.evaluator import Evaluator
from stepwell.dialects.graph import ImportOptions, Size, signature
from stepwell.driver import Job, Source
from stepwell.dumps import Dumper
from stepwell.errors import OptionError
from stepwell.frontends.ir import apply_options
from stepwell.ir import Array, Module
from stepwell.ir.parser import parse_module
from stepwell.ir.verifier import verify
from stepwell.lowering.pipeline import Pipeline
from stepwell.runtime.arrays import ordered_inputs
from stepwell.runtime.model import Model
from stepwell.runtime.threads import thread_count
from stepwell.target import target_named


def compile(
    model: Source,
    *,
    shapes: Mapping[str, Sequence[Size]] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    threads: int | None = None,
    target: str | None = None,
    pipeline: Pipeline | None = None,
    dump: str | os.PathLike[str] | None = None,
) -> Model:
    """Compile a model file, a model folder, an `.ir` file or a `Module` to native code.

    `shapes` fixes or names the dims of inputs, and `constants` fixes their values. `outputs` picks the
    tensors to return, and `signature` a SavedModel's or TFLite file's entry point. `dump` names a folder
    that gets the IR after every pass.
    """
    target_named(target)
    options = _import_options(shapes, constants, outputs, signature)
    observers = [] if dump is None else [Dumper(dump)]
    job = Job(model, options, target, Pipeline.default() if pipeline is None else pipeline, observers)
    return compiled(job, thread_count(threads))


def import_model(
    path: str | os.PathLike[str],
    *,
    shapes: Mapping[str, Sequence[Size]] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
) -> Module:
    """Read a model of any format as IR. The options are those of `compile`."""
    return Job(path, _import_options(shapes, constants, outputs, signature)).imported()


def _import_options(shapes: Any, constants: Any, outputs: Any, signature: Any) -> ImportOptions:
    for name, option in (("shapes", shapes), ("constants", constants)):
        if option is not None and not (
            isinstance(option, Mapping) and all(isinstance(k, str) for k in option)
        ):
            raise OptionError(f"{name} must be a dict with the names of inputs as its keys")
    if outputs is not None and not (
        isinstance(outputs, list | tuple) and outputs and all(isinstance(n, str) for n in outputs)
    ):
        raise OptionError("outputs must be a list of one or more names")
    return ImportOptions(dict(shapes or {}), dict(constants or {}), outputs and list(outputs), signature)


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
