"""The functions that `stepwell` exports for working with IR."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from stepwell.dialects.evaluator import Evaluator
from stepwell.dialects.signature import first_arguments, weight_type_of
from stepwell.driver.job import Job
from stepwell.driver.request import Source
from stepwell.errors import OptionError
from stepwell.frontends.ir import apply_options
from stepwell.frontends.options import ImportOptions, Size, checked_options
from stepwell.ir import Array, Module
from stepwell.ir.text.parser import parse_module
from stepwell.ir.verifier import verify
from stepwell.lowering.pipeline import Pipeline, with_meaning_settled


def import_model(
    path: Source,
    *,
    shapes: Mapping[str, Sequence[Size]] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    example: tuple[Any, ...] | Mapping[str, Any] | None = None,
    state: Mapping[str, str] | None = None,
    weights: str | None = None,
) -> Module:
    """Read a model of any format as IR. The options are those of `compile`."""
    options = checked_options(shapes, constants, outputs, signature, example, state, weights)
    return Job(path, options).imported()


def parse(text: str) -> Module:
    """Read IR from text."""
    if not isinstance(text, str):
        raise OptionError(f"parse takes text, not {type(text).__name__}; import_model takes a path")
    module = parse_module(text)
    verify(module)
    return module


def evaluate(module: Module, inputs: Mapping[str, Any]) -> list[Array]:
    """Run a module in NumPy."""
    if not isinstance(module, Module):
        raise OptionError(f"evaluate takes a Module, as import_model gives, not {type(module).__name__}")
    module = apply_options(module.copy(), ImportOptions())
    if weight_type_of(module):
        module = Pipeline.default().until("narrow-weights").run(module)
    results = Evaluator().run_module(with_meaning_settled(module), first_arguments(module, inputs))
    return [array.copy() for array in results[: len(module.main["outputs"])]]
