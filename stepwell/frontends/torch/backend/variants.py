"""A graph compiled for given weights, and again when they change.

Dynamo hands over a module's weights with every call, and uses one graph for all instances of a class.
"""

from __future__ import annotations

import dataclasses
import threading
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence, Set
from typing import Any

import numpy as np
import torch
from torch._inductor import config as inductor_config

from stepwell.api import compiling
from stepwell.errors import UnsupportedError
from stepwell.frontends.options import ImportOptions, NeedsInputs
from stepwell.frontends.torch.backend.capture import Capture
from stepwell.frontends.torch.backend.watching import FrozenChecksums, checksums
from stepwell.frontends.torch.complex_parts import with_real_parts
from stepwell.frontends.torch.importer import build
from stepwell.frontends.torch.program import Call, Declared, Program, Variable
from stepwell.frontends.torch.tracing.tensors import as_array, as_tensor, weight_array
from stepwell.ir import Array
from stepwell.runtime import garbage

MOST_PACKINGS = 4
"""After this many sets of weights, those that differ among them are inputs, so that compiling ends."""


class Variants:
    def __init__(self, capture: Capture, options: Mapping[str, Any]) -> None:
        self._capture = capture
        self._options = dict(options)
        is_frozen = self._options.pop("freezing", inductor_config.freezing)
        self._checksums = FrozenChecksums() if is_frozen else checksums
        self._compiled: dict[tuple[Hashable, ...], Variant] = {}
        self._packed: list[int] | None = None
        """The positions of the arguments that are compiled in as constants."""
        self._lock = threading.Lock()

    def find(self, arguments: Sequence[Any]) -> Variant:
        with self._lock:
            if self._packed is None:
                inputs = self._capture.graph.inputs
                self._packed = [k for k, x in enumerate(arguments) if _is_weight(x, inputs[k])]
            key = self._checksums([arguments[position] for position in self._packed])
            return self._compiled.get(key) or self._add(arguments, dict(zip(self._packed, key, strict=True)))

    def _add(self, arguments: Sequence[Any], prints: Mapping[int, Hashable]) -> Variant:
        weights = set(prints)
        if len(self._compiled) >= MOST_PACKINGS:
            weights -= {
                k for key in self._compiled for k, old in zip(prints, key, strict=True) if old != prints[k]
            }
        # Beside PyTorch's objects, each full collection takes a quarter of a second.
        with garbage.collected():
            variant = Variant(self._capture, arguments, weights, self._options)
        if variant.packed != list(prints):
            self._compiled.clear()
        self._packed = variant.packed
        self._compiled[tuple(prints[position] for position in variant.packed)] = variant
        return variant


def _is_weight(argument: Any, variable: Variable | None) -> bool:
    """Dynamo marks buffers as static."""
    if variable is None or variable.tensor is None or not all(type(n) is int for n in variable.tensor.shape):
        return False
    return isinstance(argument, torch.nn.Parameter) or hasattr(argument, "_dynamo_static_input_type")


class Variant:
    """Tensors pass in and out with their axes in the order of memory, so that none has to be copied."""

    def __init__(
        self, capture: Capture, arguments: Sequence[Any], weights: Set[int], options: Mapping[str, Any]
    ) -> None:
        self._capture = capture
        self._variables = capture.graph.inputs
        self._written: list[int] = []
        # Which arguments the graph writes shows once it is built. They are then both inputs and outputs.
        module, written = self._built(arguments, sorted(weights))
        if not written <= set(self._variables):
            raise UnsupportedError("it writes to a complex weight")
        if written:
            self._written = [k for k, variable in enumerate(self._variables) if variable in written]
            module, _ = self._built(arguments, sorted(weights - set(self._written)))
        self._model = compiling.compile(module, threads=torch.get_num_threads(), **options)

    def _built(self, arguments: Sequence[Any], packed: list[int]) -> tuple[Any, set[Variable]]:
        self.packed = packed
        self._feeds: list[tuple[str, int, list[int] | None]] = []
        inputs, weights, before = {}, {}, list[Call]()
        used = {variable for call in self._capture.graph.calls for variable in call.variables}
        for position, variable in enumerate(self._variables):
            if variable is None or (variable.tensor is None and variable not in used):
                continue
            if position in packed:
                weights[variable] = _borrowed(arguments[position])
            elif (size := _as_size_of_input(variable, self._variables)) is not None:
                before.append(size)
            else:
                order = _order(variable)
                inputs[variable.name] = given = _in_order(variable, order)
                self._feeds.append((variable.name, position, order))
                if order:
                    before.insert(0, _permutation(given, _inverse(order), variable))

        self._results = [*self._capture.results, *(self._variables[position] for position in self._written)]
        orders = [_order(result) for result in self._results]
        outputs = list(map(_in_order, self._results, orders))
        after = [_permutation(*step) for step in zip(self._results, orders, outputs, strict=True) if step[1]]
        self._restoring = [order and _inverse(order) for order in orders]

        graph = dataclasses.replace(self._capture.graph, calls=[*before, *self._capture.graph.calls, *after])
        named = [(f"output_{k}", output) for k, output in enumerate(outputs or [0])]
        program = with_real_parts(Program(graph, inputs, weights, dict(named)))
        try:
            return build(program, named, ImportOptions(), may_draw=False)
        except NeedsInputs as error:
            raise UnsupportedError(str(error.needs)) from None

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """The graph's results, after writing to its arguments what it would."""
        if self._written:
            _require_apart(arguments, self._written)
        feeds = {name: _fed(arguments[position], order) for name, position, order in self._feeds}
        results = list(map(_returned, self._results, self._model.run(feeds), self._restoring))
        count = len(results) - len(self._written)
        for position, result in zip(self._written, results[count:], strict=True):
            arguments[position].detach().copy_(result)
        return results[:count]


def _borrowed(weight: torch.Tensor) -> Array:
    """Nothing writes a weight while the graph is compiled, so the importer need not copy it."""
    array = weight_array(weight, "a weight")
    array.flags.writeable = False
    return array


def _as_size_of_input(number: Variable, inputs: Sequence[Variable | None]) -> Call | None:
    """Dynamo passes each dynamic size beside its tensor. As an input of its own, it would be another dim."""
    for variable in inputs:
        if variable is not None and variable.tensor is not None and number.size in variable.tensor.shape:
            axis = variable.tensor.shape.index(number.size)
            return Call(number.name, "aten.sym_size", "int", (), {"self": variable, "dim": axis}, (number,))
    return None


def _order(result: Any) -> list[int] | None:
    """The order of a tensor's axes in memory, if that is not their own."""
    traced = result.tensor if isinstance(result, Variable) else None
    if traced is None or traced.is_contiguous or not traced.is_dense(traced.memory_order):
        return None
    return traced.memory_order


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _in_order(variable: Any, order: Sequence[int] | None) -> Any:
    if order is None:
        return variable
    traced = variable.tensor
    shape, strides = (tuple(sizes[axis] for axis in order) for sizes in (traced.shape, traced.strides))
    return Variable(variable.name, Declared(traced.dtype, shape, strides, traced.offset))


def _permutation(source: Any, order: Any, result: Any) -> Call:
    return Call(result.name, "aten.permute", "default", (), {"self": source, "dims": tuple(order)}, (result,))


def _fed(argument: Any, order: Sequence[int] | None) -> Array:
    if not isinstance(argument, torch.Tensor):
        return np.asarray(argument)
    return as_array(argument) if order is None else as_array(argument).transpose(order)


def _returned(result: Any, array: Array, order: Sequence[int] | None) -> Any:
    if not isinstance(result, Variable) or result.tensor is None:
        return array.item()
    return as_tensor(array if order is None else array.transpose(order))


def _require_apart(arguments: Sequence[Any], written: Sequence[int]) -> None:
    def memory(tensor: torch.Tensor) -> int:
        return int(torch._C._data_address(tensor))

    users = Counter(memory(argument) for argument in arguments if isinstance(argument, torch.Tensor))
    if any(users[memory(arguments[k])] > 1 and arguments[k].numel() for k in written):
        raise UnsupportedError("it writes to an input that shares memory with another")
