"""From an ONNX file to a module."""

from __future__ import annotations

import contextlib
import difflib
from collections import ChainMap
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnx import GraphProto, ModelProto

from stepwell.dialects.define import check
from stepwell.errors import ModelError, OptionError, UnsupportedError, quoted
from stepwell.frontends.graph import Graph, Input
from stepwell.frontends.onnx.node import CONVERTERS
from stepwell.frontends.onnx.reader import (
    consult_external_files,
    declared_input,
    metadata_of,
    read_model,
    read_tensor,
    standard_opset,
)
from stepwell.frontends.onnx.scope import Model, Scope
from stepwell.frontends.onnx.structure import initializers, kind_of, output_names, reached_ops
from stepwell.frontends.options import ImportOptions
from stepwell.ir import Module, Value
from stepwell.runtime.spec import TensorSpec


def import_model(source: Path | bytes | ModelProto, options: ImportOptions) -> Module:
    proto = read_model(source)
    path = source if isinstance(source, Path) else None
    if path is not None:
        consult_external_files(proto, path)
    opset = standard_opset(proto.opset_import)
    outputs = _chosen_outputs(proto.graph, options.outputs)
    functions = {kind_of(function): function for function in proto.functions if function.name}
    CONVERTERS.require_support(reached_ops(proto.graph, outputs, functions))
    inputs = _inputs(proto, path)
    declared = _declared_outputs(proto.graph)
    with Graph(
        options, output_names=outputs, declared_outputs=declared, metadata=metadata_of(proto)
    ) as graph:
        model = Model(path, functions, graph, {e.domain: e.version for e in proto.opset_import})
        values = dict(zip((spec.name for spec in inputs), graph.inputs(inputs), strict=True))
        results = Scope(model, opset, ChainMap(values)).run(
            proto.graph.node, initializers(proto.graph), outputs
        )
        for name, value in zip(outputs, results, strict=True):
            if not isinstance(value, Value):
                raise UnsupportedError(f"{quoted(name)} is a sequence, and only a tensor can be an output")
            graph.output(name, value)
        if model.calls is not None:
            graph.update(model.calls, model.calls + 1)
    return graph.module


def _chosen_outputs(graph: GraphProto, chosen: Sequence[str] | None) -> list[str]:
    # Protobuf gives bytes for a name that is not UTF-8.
    names = [info.name for info in (*graph.input, *graph.output)]
    names += [dim.dim_param for info in graph.input for dim in info.type.tensor_type.shape.dim]
    check(all(isinstance(name, str) for name in names), "a name of an input or an output is not UTF-8 text")
    if chosen is None:
        return output_names(graph)
    known = {str(name) for node in graph.node for name in node.output if name}
    known.update(map(str, initializers(graph)), (info.name for info in graph.input))
    for name in chosen:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, 1)
            hint = f"; did you mean {quoted(nearest[0])}?" if nearest else ""
            raise OptionError(f"the model has no tensor {quoted(name)}{hint}")
    return list(chosen)


def _declared_outputs(graph: GraphProto) -> Iterator[TensorSpec]:
    for info in graph.output:
        with contextlib.suppress(ModelError):  # an output need not declare its type
            found = declared_input(info, None)
            shape = None if found.shape is None else tuple(size or "?" for size in found.shape)
            yield TensorSpec(info.name, found.dtype, shape)


def _inputs(model: ModelProto, path: Path | None) -> list[Input]:
    """An initializer that is also an input is its default. Before IR version 4, all had to be inputs."""
    constants = initializers(model.graph)
    return [
        declared_input(info, read_tensor(constants[info.name], path) if info.name in constants else None)
        for info in model.graph.input
        if info.name not in constants or model.ir_version >= 4
    ]
