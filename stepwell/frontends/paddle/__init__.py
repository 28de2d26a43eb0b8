"""Paddle inference models. Two readers, `legacy` and `pir`, feed one set of converters in `ops`."""

from __future__ import annotations

import difflib
from pathlib import Path

from stepwell.dialects import nn, tensor
from stepwell.dialects.define import check
from stepwell.errors import ModelError, OptionError, quoted
from stepwell.frontends.graph import Graph
from stepwell.frontends.options import ImportOptions
from stepwell.frontends.paddle import legacy, ops, pir, waivers  # noqa: F401
from stepwell.frontends.paddle.files import find_program
from stepwell.frontends.paddle.op import CONVERTERS, Scope, convert_block, results_of
from stepwell.frontends.paddle.ops.random import counting_draws
from stepwell.frontends.paddle.parameters import read_parameters
from stepwell.frontends.paddle.program import Block, Program
from stepwell.frontends.provenance import consulted
from stepwell.ir import Location, Module, Value, located

__all__ = ["CONVERTERS", "import_model"]


def import_model(path: Path, options: ImportOptions) -> Module:
    """Read a program file, the prefix that it shares with its parameters, or its folder."""
    path = find_program(path)
    program = _read(path)
    outputs = program.outputs if options.outputs is None else _named_outputs(program, options)
    body, buffers = _needed(program, {variable for _, variable in outputs}, options.outputs is None)
    CONVERTERS.require_support((node.name, node.kind) for node in body.walk())
    arrays = read_parameters(path, program.parameters)
    used = body.reads | {variable for _, variable in outputs}

    with Graph(options, output_names=[name for name, _ in outputs]) as graph:
        values = graph.inputs(program.inputs)
        scope = Scope({spec.name: value for spec, value in zip(program.inputs, values, strict=True)})
        state = {name: graph.state(arrays[name], name) for name in sorted(buffers)}
        for name in sorted(used & arrays.keys()):
            with located(Location.of(name, "paddle parameter")):
                scope[name] = state[name] if name in state else tensor.constant(arrays[name])
        with counting_draws(body, scope, graph):
            convert_block(body, scope, program)
        for name, start in state.items():
            with located(Location.of(name, "paddle parameter")):
                end = scope[name]
                if not isinstance(end, Value) or end.dtype != start.dtype:
                    raise ModelError(f"it holds {start.type}, but is given something else")
                graph.update(start, nn.reshape(end, shape=start.shape))
        for name, variable in outputs:
            value = scope.get(variable)
            if not isinstance(value, Value):
                raise ModelError(f"the output {quoted(name)} is not given a tensor")
            graph.output(name, value)
    return graph.module


def _needed(program: Program, wanted: set[str], keep_checks: bool) -> tuple[Block, set[str]]:
    """The ops behind the wanted variables in this call or a later one, and the parameters that they write."""
    plain = (node for node in program.body.walk() if not node.blocks)
    written = program.parameters.keys() & {name for node in plain for name in results_of(node, program)}
    buffers: set[str] = set()
    while True:
        body = program.body.pruned(wanted | buffers, keep_checks=keep_checks)
        if (found := written & (body.reads | wanted)) == buffers:
            return body, buffers
        buffers = found


def _read(path: Path) -> Program:
    data = consulted(path).read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise ModelError(f"{quoted(str(path))} is a Git LFS pointer; fetch the model with `git lfs pull`")
    try:
        program = pir.read(data) if path.suffix.lower() == ".json" else legacy.read(data)
        check(program.outputs, "it has no outputs, so it was not saved for inference")
    except ModelError as error:
        raise type(error)(f"cannot read {quoted(str(path))} as a Paddle model: {error}") from None
    return program


def _named_outputs(program: Program, options: ImportOptions) -> list[tuple[str, str]]:
    written = [name for node in program.body.nodes for names in node.outputs.values() for name in names]
    given = [*(spec.name for spec in program.inputs), *program.parameters]
    variables = {name: name for name in (*given, *written)} | program.aliases | dict(program.outputs)
    for name in options.outputs or ():
        if name not in variables:
            near = difflib.get_close_matches(name, variables) or [name for name, _ in program.outputs]
            raise OptionError(f"the model has no tensor {quoted(name)}; try {', '.join(map(quoted, near))}")
    return [(name, variables[name]) for name in options.outputs or ()]
