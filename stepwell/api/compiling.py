"""`compile` and `load`. Neither imports the compiler until there is something to compile."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stepwell.driver.deferred import compiled
from stepwell.driver.request import Request, Source
from stepwell.frontends.options import Size, checked_options
from stepwell.runtime.files import read_program
from stepwell.runtime.model import Model
from stepwell.runtime.threads import thread_count
from stepwell.target import target_named

if TYPE_CHECKING:
    from stepwell.lowering.pipeline import Pipeline


def compile(
    model: Source,
    *,
    shapes: Mapping[str, Sequence[Size]] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    example: tuple[Any, ...] | Mapping[str, Any] | None = None,
    state: Mapping[str, str] | None = None,
    weights: str | None = None,
    threads: int | None = None,
    target: str | None = None,
    pipeline: Pipeline | None = None,
    dump: str | os.PathLike[str] | None = None,
) -> Model:
    """Compile a model to native code: its file or folder, its bytes, its framework's object, or a `Module`.

    `shapes` fixes or names the dims of inputs, and `constants` fixes their values. `outputs` picks the
    tensors to return, and `signature` a SavedModel's or TFLite file's entry point. `example` has the
    arguments to trace a `torch.nn.Module` with. `state` names inputs, each with the output that feeds it
    at the next call. `weights` stores large float weights as "float16", "int8" or "int4", which changes the
    results. `dump` names a folder that gets the IR after every pass.
    """
    target_named(target)
    thread_count(threads)
    options = checked_options(shapes, constants, outputs, signature, example, state, weights)
    observers = []
    if dump is not None:
        from stepwell.debug.dumps import Dumper

        observers.append(Dumper(dump, Request(model).path))
    return compiled(Request(model, options, target, pipeline, observers), threads)


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Model:
    """Open a `.swell` file that `Model.save` wrote. It holds machine code, so load only what you trust."""
    model = Model(read_program(path), threads)
    model._loaded()
    return model
