"""Adding ops, converters and passes from outside the package. `docs/extending.md` has examples."""

from __future__ import annotations

import dataclasses
import importlib
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from stepwell.debug.check import check_model, describe
from stepwell.dialects import flow, tile
from stepwell.dialects.define import composite
from stepwell.driver.job import Job
from stepwell.errors import CompilerError, ModelError, OptionError, did_you_mean, quoted
from stepwell.frontends import provenance
from stepwell.ir import Dim, Module, Op, Value, attributes, dims, rewriter
from stepwell.ir.core import DEFINITIONS, users_name
from stepwell.ir.dims.equality import truth_of
from stepwell.ir.dims.polynomial import Kind, Symbol, symbols_of
from stepwell.ir.passes import Pass
from stepwell.ir.patterns import Patterns, in_every_order
from stepwell.ir.records import Record
from stepwell.ir.rewriter import Replacement, Rule, use_count
from stepwell.ir.text.parser import parse_attribute
from stepwell.lowering.pipeline import ADDITIONS, Pipeline
from stepwell.runtime.threads import thread_count

__all__ = [
    "Node",
    "Op",
    "Value",
    "adds_pass",
    "check",
    "composite",
    "converts",
    "evaluate_size",
    "ops",
    "require",
    "rewrite",
    "rule",
    "set_schedule",
    "size_names",
    "use_count",
]

ops = Patterns()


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


def rule(*patterns: str) -> Callable[[Callable[[Op], Replacement]], Rule]:
    """Make a rewrite of the ops with these names; "arith." matches a dialect.

    The function emits and returns the values that replace the op's results, or returns None.
    """
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise OptionError('a rule needs the names of its ops, as in @rule("nn.relu")')
    # A user's own op may be defined further on, so the names of composites wait until the rule is used.
    _check_op_names(pattern for pattern in patterns if not pattern.startswith("nn."))
    return lambda apply: Rule(apply.__name__, patterns, in_every_order(apply))


def _check_op_names(names: Iterable[str]) -> None:
    known = {"", *DEFINITIONS, *(name.partition(".")[0] + "." for name in DEFINITIONS)}
    for name in names:
        if name not in known:
            raise OptionError(
                f"a rule names {quoted(name)}, which is no op{did_you_mean(name, sorted(known))}"
            )


def rewrite(module: Module, rules: Iterable[Rule]) -> bool:
    """Apply rules to a module in one sweep, and drop the ops left unused. Says whether any applied."""
    sweep = rewriter.Rewriter(module, tuple(map(_resolved, rules)), merge=False, bindings={})
    sweep.checks_sizes = True
    return sweep.run()


def _resolved(given: Rule) -> Rule:
    if not isinstance(given, Rule):
        raise OptionError(f"rewrite takes what @rule makes, not {type(given).__name__}")
    _check_op_names(given.patterns)
    return dataclasses.replace(given, patterns=tuple(map(users_name, given.patterns)))


Step = TypeVar("Step", bound=Pass | Rule | Callable[[Module], object])


def adds_pass(
    *, after: str | None = None, before: str | None = None, replacing: str | None = None
) -> Callable[[Step], Step]:
    """Put a rule, a function of a module or a `Pass` into the default pipeline, for every later compile."""

    def add(given: Step) -> Step:
        step = _as_pass(given)
        earlier = dict(ADDITIONS)
        ADDITIONS[step.name] = lambda pipeline: pipeline.with_pass(
            step, after=after, before=before, replacing=replacing
        )
        try:
            Pipeline.default()
        except OptionError:
            ADDITIONS.clear()
            ADDITIONS.update(earlier)
            raise
        provenance.extenders.add(f"pass {step.name}")
        return given

    return add


def _as_pass(given: Pass | Rule | Callable[[Module], object]) -> Pass:
    if isinstance(given, Pass):
        return given
    if not isinstance(given, Rule):
        return Pass(given.__name__.replace("_", "-"), given)

    def sweep(module: Module) -> None:
        rewrite(module, [given])

    sweep.__doc__ = given.apply.__doc__
    return Pass(given.name.replace("_", "-"), sweep)


def size_names(size: Dim) -> set[str]:
    """The names that a size depends on: those of inputs' dims, and such as "?0" if only run time finds it."""
    return set(map(_name_of, symbols_of(size)))


def evaluate_size(size: Dim, values: Mapping[str, int]) -> int:
    """What a size comes to, given a value for each of its `size_names`."""
    if missing := size_names(size) - values.keys():
        raise OptionError(f"the size {size} needs a value for {quoted(min(missing))}")
    return dims.evaluate(size, lambda symbol: operator.index(values[_name_of(symbol)]))


def _name_of(symbol: Symbol) -> str:
    return symbol.name if symbol.kind is Kind.NAMED else str(symbol)


def set_schedule(stage: Op, text: str | None = None, **fields: Any) -> None:
    """Give a stage the schedule that this text spells, or change these fields of the one that it has."""
    if stage.name not in tile.STAGES:
        raise OptionError(f"{stage.name} has no schedule; {', '.join(sorted(tile.STAGES))} do")
    earlier = stage.attributes.get("schedule")
    if text is None and earlier is None:
        raise OptionError('the stage has no schedule to change until the pass "schedule" has run')
    try:
        given = earlier if text is None else parse_attribute(text, source="<schedule>")
        variants = given if isinstance(given, tuple) else (given,)
        changes = attributes.normalize(fields)
        stage.attributes["schedule"] = tuple(
            each.of(vars(each) | changes) if isinstance(each, Record) else each for each in variants
        )
        tile.check_schedule(stage)
    except ModelError as error:
        stage.attributes["schedule"] = earlier
        raise OptionError(f"{stage.location}: {error}") from None


def check(module: Module, inputs: Mapping[str, Any], *, pipeline: Pipeline | None = None) -> None:
    """Raise a `CompilerError` that names the first pass, rewrite or kernel to change a module's results."""
    job = Job(module, pipeline=Pipeline.default() if pipeline is None else pipeline)
    if fault := check_model(job, job.imported(), inputs, thread_count(None)).fault:
        raise CompilerError(describe(fault))
