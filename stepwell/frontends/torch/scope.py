"""Converting a graph's calls in turn, and following what they write."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stepwell.dialects import arith, tensor
from stepwell.dialects.define import check
from stepwell.errors import UnsupportedError, quoted
from stepwell.frontends.torch import scalars
from stepwell.frontends.torch.aliasing import Tensor, View
from stepwell.frontends.torch.node import CONVERTERS, VIEWS, Node, Viewing, without_out
from stepwell.frontends.torch.program import Call, Subgraph, Variable, leaves, mapped
from stepwell.frontends.torch.sizes import Sizes
from stepwell.ir import Array, Value

WRAPPERS = ("higher_order.wrap_with_set_grad_enabled", "higher_order.wrap_with_autocast")
"""These just call their graph on the arguments after it. What autocast does shows in the declared dtypes."""


def constant(array: Array) -> Value:
    """An array that its owner may still write is copied."""
    return tensor.constant(array.copy() if array.flags.writeable else array)


def _no_key() -> Value:
    raise UnsupportedError("it draws random numbers, which a branch, a loop or torch.compile cannot do here")


class Scope:
    """One run of a graph. A variable stands for a `Tensor` or for a number."""

    def __init__(
        self, graph: Subgraph, random_key: Callable[[], Value] = _no_key, is_decomposition: bool = False
    ) -> None:
        self.graph = graph
        self.random_key = random_key
        self.is_decomposition = is_decomposition
        self.sizes = Sizes()
        self.held: dict[Variable, Any] = {v: Tensor(constant(array)) for v, array in graph.constants.items()}

    def bind(self, variable: Variable, given: Any) -> None:
        """Give a variable its value, as tracing declared it."""
        if isinstance(given, Tensor):
            if variable.tensor is not None:
                self.sizes.conform(given.read(), variable.tensor)
        elif variable.tensor is not None:
            given = Tensor(self.sizes.conform(arith.cast(given, variable.tensor.dtype), variable.tensor))
        else:
            given = scalars.from_tensor(given) if isinstance(given, Value) else given
            if variable.size is not None:
                self.sizes.dim(variable.size, scalars.as_int(given))
        self.held[variable] = given

    def find(self, argument: Any) -> Any:
        if not isinstance(argument, Variable):
            return argument
        if argument not in self.held:
            raise UnsupportedError(f"{quoted(argument.name)} is used, but no op here gives it a value")
        return self.held[argument]

    def read(self, argument: Any) -> Any:
        """What a converter is given for an argument: a tensor's present value, and a function for a graph."""
        if isinstance(argument, Subgraph):
            return lambda *values: _run_apart(argument, values)
        found = self.find(argument)
        return found.read() if isinstance(found, Tensor) else found

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        count = len(self.graph.inputs)
        check(len(arguments) == count, f"a graph with {count} inputs is given {len(arguments)}")
        for variable, argument in zip(self.graph.inputs, arguments, strict=True):
            if variable is not None:
                self.bind(variable, argument)
        self.sizes.require(self.graph.guards, {})
        self.run_calls()
        return [self.find(output) for output in self.graph.outputs]

    def run_calls(self) -> None:
        for call in self.graph.calls:
            if self.is_decomposition:  # its faults are those of the op that the model has
                self._run_call(call)
            else:
                with CONVERTERS.at_node(call.name, call.kind):
                    self._run_call(call)

    def _run_call(self, call: Call) -> None:
        results = self._results(call)
        check(len(results) >= len(call.results), f"it has {len(results)} results, not {len(call.results)}")
        # An op such as `unsqueeze_` changes how a tensor is seen, and not what it holds.
        if "out" in call.named or (call.is_in_place and call.functional_kind not in VIEWS):
            targets = [self.find(target) for target in leaves(call.named.get("out", call.arguments[0]))]
            for target, result in zip(targets, results, strict=False):
                _write(target, result.read() if isinstance(result, Tensor) else result, "out" in call.named)
            results = targets
        for variable, result in zip(call.results, results, strict=False):
            if variable is not None and result is not None:
                self.bind(variable, result)

    def _results(self, call: Call) -> Sequence[Any]:
        if call.body is not None:
            return Scope(call.body, self.random_key, True).run([self.find(v) for v in call.variables])
        if call.kind in WRAPPERS:
            start = next(k for k, argument in enumerate(call.positional) if isinstance(argument, Subgraph))
            graph, *arguments = call.positional[start:]
            return Scope(graph, self.random_key, self.is_decomposition).run(list(map(self.find, arguments)))
        named = {name: mapped(self.read, argument) for name, argument in without_out(call.named).items()}
        node = Node(call, mapped(self.read, call.positional), named, self.random_key)
        results = _converted(node)
        for name, value in node.writes.items():
            _write(self.find(call.named[name]), value)
        if node.copies_a_view:
            results = [Tensor(value) for value in results]
            for held in (*results, *map(self.find, call.variables)):
                held.base.sealed_by = call.kind
        viewing = VIEWS.get(call.functional_kind)
        if viewing is None or (viewing.when is not None and not viewing.when(call)):
            return results
        return [self._view(node, viewing, position, value) for position, value in enumerate(results)]

    def _view(self, node: Node, viewing: Viewing, position: int, value: Value) -> View:
        variable = node.call.results[position]
        if variable is not None and variable.tensor is not None:
            value = self.sizes.conform(value, variable.tensor)

        def again(parent: Value) -> Value:
            result = _converted(dataclasses.replace(node, named=_with_first(node.named, parent)))[position]
            return tensor.conform(result, value.shape)

        return View(value, self.find(node.call.variables[0]), again, viewing.is_reshape)


def _with_first(named: Mapping[str, Any], value: Value) -> dict[str, Any]:
    """The arguments with another value for their first tensor."""
    pending = [value]

    def replace(leaf: Any) -> Any:
        return pending.pop() if pending and isinstance(leaf, Value) else leaf

    return {name: mapped(replace, argument) for name, argument in named.items()}


def _converted(node: Node) -> Sequence[Any]:
    results = CONVERTERS.converters[node.call.functional_kind](node)
    return results if isinstance(results, list | tuple) else [] if results is None else [results]


def _write(target: Tensor, value: Value, may_resize: bool = False) -> None:
    old = target.read()
    value = arith.cast(value, old.dtype)
    target.write(value if may_resize and target.base is target else tensor.broadcast_to(value, old.shape))


def _run_apart(graph: Subgraph, arguments: Sequence[Any]) -> list[Any]:
    """Run a branch or a loop's body, from values to values."""
    scope = Scope(graph)
    outputs = scope.run(arguments)
    inputs = [scope.held[variable] for variable in graph.inputs if variable is not None]
    if any(isinstance(held, Tensor) and held.is_written for held in inputs):
        raise UnsupportedError("a branch or a loop may not write to the tensors that it is given")
    return [output.read() if isinstance(output, Tensor) else output for output in outputs]
