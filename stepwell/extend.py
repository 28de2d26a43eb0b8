"""Adding ops, converters and passes from outside the package. `docs/extending.md` has examples."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stepwell.debug.check import check_model, describe
from stepwell.dialects import flow
from stepwell.dialects.define import composite
from stepwell.driver.job import Job
from stepwell.errors import CompilerError, OptionError, quoted
from stepwell.frontends import provenance
from stepwell.ir import Dim, Module, Op, Value, dims, rewriter
from stepwell.ir.dims.equality import truth_of
from stepwell.ir.rewriter import Rule, rule, use_count
from stepwell.lowering.pipeline import Pipeline
from stepwell.runtime.threads import thread_count

__all__ = ["Node", "Op", "Value", "check", "composite", "converts", "require", "rewrite", "rule", "use_count"]


@dataclass(frozen=True)
class Node:
    """One op of a model, in the same form for every format."""

    inputs: Sequence[Value | None]
    """In the file's order, with None for one that is left out."""
    attributes: Mapping[str, Any]


Converter = Callable[[Node], Value | Sequence[Value]]


def converts(format: str, *kinds: str) -> Callable[[Converter], Converter]:
    """Register a function that builds these ops of a format, such as "onnx" or "stablehlo".

    It returns the op's results in order. An ONNX op outside the standard domain is named "DOMAIN.OP", and a
    PyTorch op "NAMESPACE.OP".
    """
    if format not in _ADAPTERS:
        raise OptionError(f"there is no format {quoted(str(format))}; choose from {', '.join(_ADAPTERS)}")
    table, adapter = importlib.import_module(f"stepwell.frontends.{format}").CONVERTERS, _ADAPTERS[format]

    def add(converter: Converter) -> Converter:
        def convert(node: Any) -> Any:
            # The converter is handed the whole node, and answers for all that it states.
            for stated in node.stated:
                stated.waive(*stated)
            return adapter(node, converter)

        provenance.extenders.add(converter.__module__)
        table.converts(*kinds)(convert)
        return converter

    return add


def _convert_onnx(node: Any, converter: Converter) -> Value | Sequence[Value]:
    return converter(Node(list(node.inputs), {name: node[name] for name in node.attributes}))


def _convert_paddle(op: Any, converter: Converter) -> None:
    inputs = [value for slot in op.node.inputs for value in op.inputs(slot) or [None]]
    results = converter(Node(inputs, op.node.attributes))
    # A legacy op's results are known only by their slots, which differ from op to op.
    variables = [name for names in op.node.outputs.values() for name in names]
    op.scope.update(zip(variables, [results] if isinstance(results, Value) else results, strict=False))


def _convert_stablehlo(node: Any, converter: Converter) -> Value | Sequence[Value]:
    return converter(Node(node.operands, dict(node.attributes)))


def _convert_tensorflow(op: Any, converter: Converter) -> Value | Sequence[Value]:
    return converter(Node(op.inputs, {name: op.attr(name) for name in op.node.attributes}))


def _convert_tflite(node: Any, converter: Converter) -> Value | Sequence[Value]:
    from flatbuffers import flexbuffers

    custom = node.operator.custom_options.tobytes()
    return converter(
        Node(list(node.operands), flexbuffers.Loads(custom) if custom else node.operator.options)
    )


def _convert_torch(node: Any, converter: Converter) -> Value | Sequence[Value]:
    from stepwell.frontends.torch.program import leaves

    tensors = {name: [x for x in leaves(given) if isinstance(x, Value)] for name, given in node.named.items()}
    attributes = {name: given for name, given in node.named.items() if not tensors[name]}
    return converter(Node([x for found in tensors.values() for x in found], attributes))


_ADAPTERS: dict[str, Callable[[Any, Converter], object]] = {
    "onnx": _convert_onnx,
    "paddle": _convert_paddle,
    "stablehlo": _convert_stablehlo,
    "tensorflow": _convert_tensorflow,
    "tflite": _convert_tflite,
    "torch": _convert_torch,
}


def require(holds: dims.Truth, message: str, *values: Dim) -> None:
    """Stop with `message` unless a bool or a comparison of sizes holds. Each `{}` shows one of `values`."""
    flow.require(truth_of(holds, sys._getframe(1)), message, *values)


def rewrite(module: Module, rules: Iterable[Rule]) -> bool:
    """Apply rules to a module in one sweep, and drop the ops left unused. Says whether any applied."""
    sweep = rewriter.Rewriter(module, tuple(rules), merge=False, bindings={})
    sweep.checks_sizes = True
    return sweep.run()


def check(module: Module, inputs: Mapping[str, Any], *, pipeline: Pipeline | None = None) -> None:
    """Raise a `CompilerError` that names the first pass, rewrite or kernel to change a module's results."""
    job = Job(module, pipeline=Pipeline.default() if pipeline is None else pipeline)
    if fault := check_model(job, job.imported(), inputs, thread_count(None)).fault:
        raise CompilerError(describe(fault))
