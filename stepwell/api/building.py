"""`stepwell.Graph`: a model written in Python."""

from __future__ import annotations

import inspect
import os
from collections.abc import Sequence
from types import TracebackType
from typing import Any, Self

import numpy as np

from stepwell.errors import OptionError
from stepwell.frontends import graph
from stepwell.frontends.sizes import check_sizes
from stepwell.ir import DType, Location, Module, Op, Value


class Graph:
    """Collects the `stepwell.nn` ops that are called inside `with Graph() as graph:`."""

    def __init__(self) -> None:
        self._builder = _LocatingBuilder()

    def __enter__(self) -> Self:
        self._builder.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._builder.__exit__(kind, error, traceback)

    def input(self, name: str, dtype: Any, shape: Sequence[int | str | None]) -> Value:
        """Add an input. A size is an int, a name that equal sizes share, or None for any."""
        check_sizes(name, shape, None, OptionError)
        return self._builder.input(name, _as_dtype(dtype), shape)

    def output(self, name: str, value: Value) -> None:
        """Add an output."""
        if not isinstance(value, Value):
            raise OptionError(f"an output must be an input or an op's result, not {type(value).__name__}")
        self._builder.output(name, value)

    @property
    def module(self) -> Module:
        """What was built, for `compile`, `evaluate` or a pipeline."""
        if not self._builder.module.body.ops:
            raise OptionError("a graph has no module until its `with` block has ended")
        return self._builder.module


def _as_dtype(given: Any) -> DType:
    try:
        dtype: DType = np.dtype(given)
    except TypeError as error:
        raise OptionError(str(error)) from None
    return dtype


class _LocatingBuilder(graph.Graph):
    """Each line of the user's code stands for one node of the model."""

    def insert(self, op: Op) -> Sequence[Value]:
        frame = inspect.currentframe()
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "stepwell":
            frame = frame.f_back
        if frame and op.dialect != "flow":
            place = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
            op.location = Location.of(place, f"python {op.name.partition('.')[2]}")
        return super().insert(op)
