"""Which variables a signature of a SavedModel reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from stepwell.errors import ModelError
from stepwell.frontends.sharing import Uses, check_unshared
from stepwell.frontends.tensorflow.protos import Proto
from stepwell.frontends.tensorflow.reader import Reader
from stepwell.frontends.tensorflow.schedule import ancestors, writes_variable

_VARIABLES = ("VarHandleOp", "Variable", "VariableV2")
_REPLACING = ("Assign", "AssignVariableOp")


def check_variables_unshared(
    signatures: Mapping[str, Proto], chosen: Proto, new_reader: Callable[[], Reader]
) -> None:
    # The names that start with two underscores are TensorFlow's own.
    names = [name for name in sorted(signatures) if not name.startswith("__")]
    name = next(name for name in names if signatures[name] == chosen)
    check_unshared(name, names, lambda name: _uses(signatures[name], new_reader()))


def _uses(signature: Proto, reader: Reader) -> Uses:
    uses = Uses(set(), set(), [])
    try:
        nodes = ancestors(reader.read([signature.outputs[key].name for key in sorted(signature.outputs)]))
    except ModelError:  # no model can be made of it
        return uses
    for node in (node for node in nodes if node.kind not in ("Identity", "IdentityN", "NoOp")):
        uses.steps.append((node.kind, node.name if node.kind in _VARIABLES else node.attributes.get("value")))
        for position, tensor in enumerate(node.inputs):
            if (source := tensor.source().node).kind in _VARIABLES:
                is_written = position == 0 and writes_variable(node)
                if is_written:
                    uses.writes.add(source.name)
                if not (is_written and node.kind in _REPLACING):
                    uses.reads.add(source.name)
    return uses
