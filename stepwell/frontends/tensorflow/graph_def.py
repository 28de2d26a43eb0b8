"""GraphDef files. They declare no inputs or outputs, so both are found from the graph."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from stepwell.dialects.define import check
from stepwell.errors import OptionError, StepwellError, quoted
from stepwell.frontends.graph import Input
from stepwell.frontends.options import ImportOptions
from stepwell.frontends.provenance import named
from stepwell.frontends.tensorflow import protos
from stepwell.frontends.tensorflow.nodes import Block, Node, Program, Scope, Tensor
from stepwell.frontends.tensorflow.protos import Proto
from stepwell.frontends.tensorflow.reader import Library, Reader, by_name, node_name
from stepwell.frontends.tensorflow.startup import Startup
from stepwell.ir import Location, builder

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
_NEVER_OUTPUTS = (*_PLACEHOLDERS, "Const", "NoOp", "Assert")

_LAST_VAGUE_VERSION = 21
"""Up to this version of the format, an empty shape stands for an unknown one as well as for a scalar."""


def read_graph_def(path: Path | bytes, options: ImportOptions) -> Program:
    if options.signature is not None:
        raise OptionError(f"{named(path)} is a GraphDef, which has no signatures to choose from")
    graph = protos.read_message(path, protos.schema("graph").GraphDef)
    check(graph.node, f"{named(path)} is not a TensorFlow GraphDef, or has no nodes")
    definitions = by_name(graph.node)
    names = _final_nodes(definitions) if options.outputs is None else list(options.outputs)
    for name in names:
        if name.startswith("^") or node_name(name) not in definitions:
            raise unknown_output(name, definitions)
    reader = Reader(Library(graph), definitions, {}, Scope())
    outputs = list(zip(names, reader.read(names).results, strict=True))
    if options.outputs is None:
        outputs = [(name, tensor) for name, tensor in outputs if tensor.node.scope is reader.scope]
    reached = [reader.nodes[name] for name in definitions if name in reader.nodes]
    inputs = {node: _input(node, graph.versions.producer) for node in reached if _is_input(node)}
    # A frozen graph keeps the ops that fill its tables, for whoever loads it to run.
    fillers = [
        name
        for name, node in definitions.items()
        if node.op.startswith(("InitializeTable", "LookupTableImport"))
    ]
    startup = Startup(reader.library, definitions, fillers, None, {})
    return Program(inputs, [name for name, _ in outputs], main_block(outputs, reader.scope), startup)


def unknown_output(name: str, known: Collection[str]) -> OptionError:
    nearest = ", ".join(map(quoted, difflib.get_close_matches(name, known)))
    return OptionError(f"the model has no tensor {quoted(name)}" + f"; it has {nearest}" * bool(nearest))


def main_block(outputs: Sequence[tuple[str, Tensor]], scope: Scope) -> Block:
    for name, tensor in outputs:
        if tensor.node.scope is not scope:
            raise OptionError(f"{quoted(name)} lies inside a branch or a loop, and cannot be an output")
    return Block(scope, [tensor for _, tensor in outputs])


def _final_nodes(definitions: Mapping[str, Proto]) -> list[str]:
    read = {node_name(reference) for definition in definitions.values() for reference in definition.input}
    return [name for name, node in definitions.items() if name not in read and node.op not in _NEVER_OUTPUTS]


def _is_input(node: Node) -> bool:
    if node.kind == "PlaceholderWithDefault":
        return len(node.inputs) == 1 and node.inputs[0].source().node.kind == "Const"
    return node.kind in _PLACEHOLDERS


def declared_shape(kind: str, attributes: Mapping[str, Proto], version: int) -> list[int] | None:
    """The shape of a placeholder."""
    if kind not in _PLACEHOLDERS or "shape" not in attributes:
        return None
    shape = protos.to_shape(attributes["shape"].shape)
    return None if not shape and version <= _LAST_VAGUE_VERSION and kind == "Placeholder" else shape


def _input(node: Node, version: int) -> Input:
    shape = declared_shape(node.kind, node.attributes, version)
    try:
        dtype, default = protos.to_dtype(node.attributes["dtype"].type), None
        if node.kind == "PlaceholderWithDefault":
            default = protos.to_array(node.inputs[0].source().node.attributes["value"].tensor)
    except StepwellError as error:
        builder.blame(error, Location.of(node.name, f"tensorflow {node.kind}"))
        raise
    return Input(node.name, dtype, shape, default=default, aliases=[f"{node.name}:0"])
