"""Which operators an import needs, worked out before any is converted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stepwell.dialects.define import check
from stepwell.frontends.converters import dependency_order
from stepwell.frontends.tflite import flex
from stepwell.frontends.tflite.model import Model, Operator, Subgraph, Tensor

MOST_OPERATORS = 1_000_000
"""The limit once each call has been replaced by its subgraph."""

MOST_NESTED_CALLS = 32


class Plan:
    """The operators that the wanted tensors depend on, and those that assign to variables."""

    def __init__(self, model: Model, main: Subgraph, wanted: Sequence[Tensor]) -> None:
        self.model = model
        self.operators: dict[Subgraph, list[Operator]] = {}
        self._assigning: set[Subgraph] = set()
        self._stateful: set[Subgraph] = set()
        calls = [(callee, g) for g in model.subgraphs for op in g.operators for callee in self.callees(op)]
        callees_first = dependency_order(model.subgraphs, calls, lambda graph: graph.name)
        sizes: dict[Subgraph, int] = {}
        depths: dict[Subgraph, int] = {}
        for graph in callees_first:
            results = wanted if graph is main else graph.outputs
            operators = self.operators[graph] = self._needed(graph, results)
            callees = [callee for operator in operators for callee in self.callees(operator)]
            sizes[graph] = min(len(operators) + sum(sizes[c] for c in callees), MOST_OPERATORS + 1)
            depths[graph] = max((depths[callee] + 1 for callee in callees), default=0)
            if any(map(self._assigns, operators)):
                self._assigning.add(graph)
            if any(map(self.changes_state, operators)):
                self._stateful.add(graph)
        check(sizes[main] <= MOST_OPERATORS, f"the model has over {MOST_OPERATORS} operators")
        check(depths[main] <= MOST_NESTED_CALLS, f"subgraphs nest more than {MOST_NESTED_CALLS} deep")
        self.assigns_variables = main in self._assigning
        reached = {main}
        for graph in reversed(callees_first):
            if graph in reached:
                reached.update(callee for op in self.operators[graph] for callee in self.callees(op))
        self.operators = {graph: self.operators[graph] for graph in model.subgraphs if graph in reached}

    def __iter__(self) -> Iterator[Operator]:
        return (operator for operators in self.operators.values() for operator in operators)

    def callees(self, operator: Operator) -> list[Subgraph]:
        return [self.model.subgraphs[number] for number in operator.callees]

    def _assigns(self, operator: Operator) -> bool:
        if operator.kind == "CALL_ONCE":
            return False
        return operator.kind == "ASSIGN_VARIABLE" or not self._assigning.isdisjoint(self.callees(operator))

    def changes_state(self, operator: Operator) -> bool:
        """Whether the operator, or one that it calls, may change a variable or a variable tensor."""
        does_itself = self._assigns(operator) or bool(_variables_of(operator)) or flex.draws(operator)
        return does_itself or not self._stateful.isdisjoint(self.callees(operator))

    def _needed(self, graph: Subgraph, wanted: Sequence[Tensor]) -> list[Operator]:
        needed: set[Tensor | None] = set(wanted)
        kept = []
        for operator in reversed(graph.operators):
            has_effect = operator.kind == "CALL_ONCE" or self._assigns(operator)
            has_effect = has_effect or any(tensor.is_variable for tensor in operator.outputs)
            # Several operators may step one variable tensor, and each sees what the others left.
            if has_effect or not needed.isdisjoint([*operator.outputs, *_variables_of(operator)]):
                needed.update(operator.inputs)
                kept.append(operator)
        return kept[::-1]

    def variable_tensors(self) -> list[Tensor]:
        """Those that carry values from call to call. One that is written before it is read does not."""
        written = {tensor for graph in self.operators for tensor in graph.inputs}
        carried: list[Tensor] = []
        for operator in self:
            carried += [tensor for tensor in _variables_of(operator) if tensor not in written]
            written.update(operator.outputs)
        return list(dict.fromkeys(carried))


def _variables_of(operator: Operator) -> list[Tensor]:
    return [tensor for tensor in operator.inputs if tensor is not None and tensor.is_variable]
