"""Which resource variables a signature reads and writes."""

from __future__ import annotations

from stepwell.frontends.sharing import Uses, check_unshared
from stepwell.frontends.tflite.model import Model, Operator, Signature, Subgraph


def check_variables_unshared(model: Model, signature: Signature) -> None:
    for key in (key for key, found in model.signatures.items() if found is signature):
        check_unshared(key, model.signatures, lambda name: _uses(model, model.signatures[name].subgraph))


def _uses(model: Model, main: Subgraph) -> Uses:
    graphs = [main]
    for graph in graphs:
        calls = (operator for operator in graph.operators if operator.kind != "CALL_ONCE")
        callees = dict.fromkeys(model.subgraphs[k] for call in calls for k in call.callees)
        graphs += [callee for callee in callees if callee not in graphs]
    operators = [operator for graph in graphs for operator in graph.operators]
    names = {t: _name(op) for op in operators if op.kind == "VAR_HANDLE" for t in op.outputs}

    def used_by(kind: str) -> set[str]:
        """A handle that a subgraph is given may be any of them."""
        handles = [t for op in operators if op.kind == kind for t in op.inputs[:1] if t is not None]
        return {
            name for handle in handles for name in ([names[handle]] if handle in names else names.values())
        }

    writes = used_by("ASSIGN_VARIABLE")
    return Uses(used_by("READ_VARIABLE"), writes, [_step(op) for op in operators] if writes else [])


def _name(handle: Operator) -> str:
    parts = (handle.options.get(key) for key in ("Container", "SharedName"))
    return b"/".join(filter(None, parts)).decode(errors="replace")


def _step(operator: Operator) -> object:
    constants = [None if t is None or t.data is None else t.data.data for t in operator.inputs]
    return operator.kind, _name(operator), constants
