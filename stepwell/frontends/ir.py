"""Applies import options to a module that was parsed or built, rather than read from a framework's file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stepwell.dialects.signature import (
    aliases_of,
    inputs_of,
    metadata_of,
    outputs_of,
    spelled,
    state_specs_of,
    weight_type_of,
)
from stepwell.errors import OptionError, quoted
from stepwell.frontends.graph import Graph, Input
from stepwell.frontends.options import ImportOptions
from stepwell.ir import Dim, Location, Module, Op, Value, attributes, dims, located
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
    return rebuilt(module, options, {})


class Feedback(NamedTuple):
    """How an input becomes state."""

    output: str
    shape: tuple[int | str, ...]


def rebuilt(module: Module, options: ImportOptions, feedback: Mapping[str, Feedback]) -> Module:
    """The module with the options applied, and with the inputs that have feedback as state."""
    body, outputs = module.main.regions[0], outputs_of(module)
    arguments = dict(zip(module.main["inputs"], body.arguments, strict=False))
    inputs = [spec for spec in inputs_of(module) if spec.name not in feedback]
    with Graph(options, metadata=metadata_of(module)) as graph:
        graph.module.symbol_count, graph.module.last_pass = module.symbol_count, module.last_pass
        graph.module.reached = module.reached
        graph.defaults += module.main.attributes.get("defaults", ())
        values = graph.inputs([_declared(spec, aliases_of(module)) for spec in inputs])
        mapping = {arguments[spec.name]: value for spec, value in zip(inputs, values, strict=True)}
        kept = body.arguments[len(arguments) :]
        for old, spec in zip(kept, state_specs_of(module), strict=True):
            if spec.shape == spec.initial.shape:
                mapping[old] = graph.state(spec.initial, spec.name)
            else:
                shape = spelled(attributes.substitute(old.shape, _bindings(mapping)))
                mapping[old] = graph.zero_state(old.dtype, shape, spec.name)
        for name, (_, shape) in feedback.items():
            mapping[arguments[name]] = graph.zero_state(arguments[name].dtype, shape, name)
        bindings = _bindings(mapping)
        for op in body.ops[:-1]:
            graph.insert(_specialized(clone_op(op, mapping), bindings))

        results, names = [mapping[value] for value in body.yielded], [spec.name for spec in outputs]
        hidden = {output for output, _ in feedback.values()}
        for k in _chosen(names, options.outputs):
            if names[k] not in hidden:
                graph.output(names[k], results[k], _quantization(outputs[k]))
        for old, new in zip(kept, results[len(outputs) :], strict=True):
            graph.update(mapping[old], new)
        for name, (output, _) in feedback.items():
            with located(Location.of(name, "input")):
                graph.update(mapping[arguments[name]], results[names.index(output)])
    if kind := weight_type_of(module):
        graph.module.main.attributes["weights"] = kind
    rewrite(graph.module, [])
    return graph.module


def _bindings(mapping: Mapping[Value, Value]) -> dict[Symbol, Dim]:
    return {s: size for old, new in mapping.items() for s, size in dims.bind(old.shape, new.shape).items()}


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
