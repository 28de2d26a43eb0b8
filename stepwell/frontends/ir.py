"""Applies import options to a module that was parsed or built, rather than read from a framework's file."""

from __future__ import annotations

from stepwell.dialects.graph import Graph, ImportOptions, Input, signature
from stepwell.errors import OptionError, quoted
from stepwell.ir import Dim, Module, Op, Value, attributes, dims
from stepwell.ir.core import clone_op
from stepwell.ir.polynomial import Symbol
from stepwell.ir.rewriter import rewrite
from stepwell.ir.types import UNTYPED
from stepwell.ir.verifier import verify


def apply_options(module: Module, options: ImportOptions) -> Module:
    if any(value.type is UNTYPED for op in module.body.walk() for value in op.results):
        rewrite(module, [])
        verify(module)
    if options.signature is not None:
        raise OptionError("a module has no signatures to choose from")
    if not (options.shapes or options.constants or options.outputs is not None):
        return module
    if any(op.dialect in ("kernel", "loop") for op in module.body.walk()):
        raise OptionError("shapes, constants and outputs cannot be changed once a module has kernels")
    main, (inputs, outputs) = module.main, signature(module)
    body, aliases = main.regions[0], main.attributes.get("aliases", ())
    with Graph(options) as graph:
        graph.module.symbol_count, graph.module.last_pass = module.symbol_count, module.last_pass
        declared = [
            Input(
                spec.name,
                spec.dtype,
                spec.shape,
                spec.quantization,
                None,
                [a for a, name in aliases if name == spec.name],
            )
            for spec in inputs
        ]
        state = [graph.state(blob.array) for blob in main.attributes.get("state", ())]
        mapping = dict(zip(body.arguments, [*graph.inputs(declared), *state], strict=True))
        bindings = {
            s: size for old, new in mapping.items() for s, size in dims.bind(old.shape, new.shape).items()
        }
        for op in body.ops[:-1]:
            graph.insert(_specialized(clone_op(op, mapping), bindings))
        results = [mapping[value] for value in body.yielded]
        by_name = {
            spec.name: (value, spec.quantization) for spec, value in zip(outputs, results, strict=False)
        }
        for name in [spec.name for spec in outputs] if options.outputs is None else options.outputs:
            if name not in by_name:
                raise OptionError(f"the module has no output {quoted(name)}")
            graph.output(name, *by_name[name])
        for old, new in zip(state, results[len(outputs) :], strict=True):
            graph.update(old, new)
    rewrite(graph.module, [])
    return graph.module


def _specialized(op: Op, bindings: dict[Symbol, Dim]) -> Op:
    for inner in op.walk():
        inner.attributes = attributes.substitute(inner.attributes, bindings)
        values: list[Value] = [
            *inner.results,
            *(value for region in inner.regions for value in region.arguments),
        ]
        for value in values:
            value.type = type(value.type)(value.dtype, attributes.substitute(value.shape, bindings))
            value.known = None
    return op
