"""Applies import options to a module that was parsed or built, rather than read from a framework's file."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects.signature import aliases_of, inputs_of, outputs_of, state_of
from stepwell.errors import OptionError, quoted
from stepwell.frontends.graph import Graph, Input
from stepwell.frontends.options import ImportOptions
from stepwell.ir import Dim, Module, Op, attributes, dims
from stepwell.ir.core import clone_op, defined_values
from stepwell.ir.dims.polynomial import Symbol
from stepwell.ir.levels import has_kernels
from stepwell.ir.rewriter import rewrite
from stepwell.ir.types import UNTYPED
from stepwell.ir.verifier import verify
from stepwell.runtime.spec import TensorSpec


def apply_options(module: Module, options: ImportOptions) -> Module:
    if any(value.type is UNTYPED for op in module.body.walk() for value in op.results):
        rewrite(module, [])
        verify(module)
    if options.signature is not None:
        raise OptionError("a module has no signatures to choose from")
    if options.example is not None:
        raise OptionError("a module states its own inputs, so it takes no example")
    if not (options.shapes or options.constants or options.outputs is not None):
        return module
    if has_kernels(module):
        raise OptionError("shapes, constants and outputs cannot be changed once a module has kernels")
    return _rebuilt(module, options)


def _rebuilt(module: Module, options: ImportOptions) -> Module:
    body, outputs = module.main.regions[0], outputs_of(module)
    with Graph(options) as graph:
        graph.module.symbol_count, graph.module.last_pass = module.symbol_count, module.last_pass
        inputs = graph.inputs([_declared(spec, aliases_of(module)) for spec in inputs_of(module)])
        state = list(map(graph.state, state_of(module)))
        mapping = dict(zip(body.arguments, [*inputs, *state], strict=True))
        bindings: dict[Symbol, Dim] = {}
        for old, new in mapping.items():
            bindings |= dims.bind(old.shape, new.shape)
        for op in body.ops[:-1]:
            graph.insert(_specialized(clone_op(op, mapping), bindings))
        results = [mapping[value] for value in body.yielded]
        for k in _chosen([spec.name for spec in outputs], options.outputs):
            graph.output(outputs[k].name, results[k], _quantization(outputs[k]))
        for old, new in zip(state, results[len(outputs) :], strict=True):
            graph.update(old, new)
    rewrite(graph.module, [])
    return graph.module


def _chosen(names: list[str], wanted: Sequence[str] | None) -> Sequence[int]:
    for name in wanted or ():
        if name not in names:
            raise OptionError(f"the module has no output {quoted(name)}")
    return range(len(names)) if wanted is None else list(map(names.index, wanted))


def _declared(spec: TensorSpec, aliases: dict[str, str]) -> Input:
    own = [alias for alias, name in aliases.items() if name == spec.name]
    return Input(spec.name, spec.dtype, spec.shape, _quantization(spec), aliases=own)


def _quantization(spec: TensorSpec) -> tuple[float, int] | None:
    return None if spec.scale is None else (spec.scale, spec.zero_point or 0)


def _specialized(op: Op, bindings: dict[Symbol, Dim]) -> Op:
    for inner in op.walk():
        inner.attributes = attributes.substitute(inner.attributes, bindings)
        for value in defined_values(inner):
            value.type = type(value.type)(value.dtype, attributes.substitute(value.shape, bindings))
            value.known = None
    return op
