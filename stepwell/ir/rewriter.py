"""Rewriting, as one forward sweep.

The sweep re-inserts each op after pointing it at the replacements of its operands. A rule therefore
sees producers that are already rewritten, and the ops that it emits meet the rules in their turn. That
takes time linear in the program and needs no use lists.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from stepwell.errors import CompilerError, ModelError, StepwellError
from stepwell.ir import attributes, builder, dims
from stepwell.ir.builder import Builder
from stepwell.ir.core import DEFINITIONS, Module, Op, Region, Value, clone_op, defined_values
from stepwell.ir.dims.polynomial import Dim, Symbol, symbols_of
from stepwell.ir.types import UNTYPED, TensorType, may_be_same
from stepwell.ir.verifier import misfit

Replacement = Value | Sequence[Value] | None

_RESIZED = "a rewrite gave a size of {} in place of {}"

observer: ContextVar[Callable[[Rule, Op], bool] | None] = ContextVar("observer", default=None)
"""Asked before each try of a rule, which is skipped if it says False. For tracing and bisection."""

journal: ContextVar[dict[Value, Replaced] | None] = ContextVar("journal", default=None)
"""Gets what became of each value that a sweep replaces, so that a checker can compare the two."""


class Replaced(NamedTuple):
    new: Value
    rule: Rule | None
    """None where two equal ops became one."""


@dataclass(frozen=True)
class Rule:
    name: str
    patterns: tuple[str, ...]
    apply: Callable[[Op], Replacement]


def rule(*patterns: str) -> Callable[[Callable[[Op], Replacement]], Rule]:
    """Make a rewrite of the ops with these names; "arith." matches a dialect, and "" every op.

    The function emits and returns the values that replace the op's results, or returns None.
    """
    return lambda apply: Rule(apply.__name__, patterns, apply)


def rewrite(
    module: Module, rules: Iterable[Rule], *, merge: bool = False, bindings: dict[Symbol, Dim] | None = None
) -> bool:
    """Sweep the module once and drop dead ops. Says whether a rule applied.

    `merge` makes equal pure ops one, and `bindings` replaces symbols throughout.
    """
    return Rewriter(module, tuple(rules), merge, dict(bindings or {})).run()


def expand_composites(module: Module, names: Container[str]) -> None:
    """Replace these composites with their bodies, and likewise any that those bodies use."""

    @rule("nn.")
    def decompose(op: Op) -> Replacement:
        return op.definition.expand(op) if op.definition.expand and op.name in names else None

    rewriter = Rewriter(module, (decompose,), False, {})
    rewriter.expands = names
    rewriter.run()


def use_count(value: Value) -> int:
    """Inside a rule: how many operands read the value. It may count ops that have since died."""
    rewriter = builder.current()
    assert isinstance(rewriter, Rewriter)
    return rewriter.uses[value]


def inline(region: Region, arguments: Sequence[Value] = ()) -> Sequence[Value]:
    """Inside a rule: emit a copy of a region's ops here, and give the values that it yields."""
    rewriter = builder.current()
    assert isinstance(rewriter, Rewriter)
    mapping = dict(zip(region.arguments, arguments, strict=True))
    for op in region.ops[:-1]:
        copy = clone_op(op, mapping)
        copies = dict(zip(op.walk(), copy.walk(), strict=True))
        for symbol in {symbol for original in copies for symbol in original.symbols()}:
            if (definer := rewriter.definers.get(symbol)) in copies:
                rewriter.definers[symbol] = copies[definer]
        rewriter.visit(copy)
    return [rewriter.replacements.get(v, v) for v in (mapping.get(v, v) for v in region.yielded)]


class Rewriter(Builder):
    checks_sizes = False
    """Whether a replacement is checked to have the sizes of what it replaces."""

    def __init__(
        self, module: Module, rules: tuple[Rule, ...], merge: bool, bindings: dict[Symbol, Dim]
    ) -> None:
        super().__init__(module, module.body, module.main.location)
        self.rules, self.merge, self.bindings = rules, merge, bindings
        self.rules_by_op: dict[str, list[Rule]] = {}
        self.replacements: dict[Value, Value] = {}
        self.uses = Counter(value for op in module.body.walk() for value in op.operands)
        self.definers = symbol_definers(module)
        self.observer = observer.get()
        self.journal = journal.get()
        self.last_rule: Rule | None = None
        self.has_changed = False

    def run(self) -> bool:
        assert self.module is not None
        with self.active():
            for function in self.module.body.ops:
                self.sweep(function.regions[0])
        remove_dead_ops(self.module)
        return self.has_changed

    def sweep(self, region: Region) -> None:
        self.specialize(region.arguments)
        ops, region.ops = region.ops[::-1], []
        with self.inside(region):
            while ops:  # popped, so that replaced weights are freed as the sweep goes
                self.visit(ops.pop())

    def specialize(self, values: Iterable[Value]) -> None:
        for value in values if self.bindings else ():
            if not symbols_of(*value.shape).isdisjoint(self.bindings):
                value.type = type(value.type)(value.dtype, attributes.substitute(value.shape, self.bindings))

    def visit(self, op: Op) -> None:
        replacements = self.replacements
        op.operands = tuple([replacements.get(value, value) for value in op.operands])
        outer, self.location = self.location, op.location
        try:
            if self.bindings:
                op.attributes = attributes.substitute(op.attributes, self.bindings)
                self.specialize(op.results)
            for region in op.regions:
                self.sweep(region)
            self.refresh(op)
            results = self.place(op)
            if results is not op.results:
                applied = self.last_rule
                for old, new in zip(op.results, results, strict=True):
                    replacements[old] = new = self.conform(new, old)
                    self.uses[new] += self.uses[old]
                    if self.journal is not None:
                        self.journal[old] = Replaced(new, applied)
                self.uses.subtract(op.operands)
        except StepwellError as error:
            builder.blame(error, op.location)
            raise
        except Exception as error:
            if not self.rules:  # only type rules have run, on text that the verifier could not yet judge
                raise ModelError(f"{op.location}: {misfit(op)}") from error
            raise CompilerError(f"{error!r} at {op.name} from {op.location}") from error
        self.location = outer

    def refresh(self, op: Op) -> None:
        """Give an op the types that it lacks, and the contents that its new operands imply."""
        definition = op.definition
        if op.results and op.results[0].type is UNTYPED:
            if definition.infer is None:
                raise ModelError(f"{op.name} needs its result types written out")
            types = definition.infer(op)
            if len(types) != len(op.results):
                raise ModelError(f"{op.name} has {len(types)} results, not {len(op.results)}")
            for result, type in zip(op.results, types, strict=True):
                result.type = type
        if definition.propagate is not None and any(result.constant is None for result in op.results):
            definition.propagate(op)

    def conform(self, new: Value, old: Value) -> Value:
        """Make a replacement have the type of the value that it replaces."""
        if new.type == old.type:
            return new
        if not may_be_same(new.type, old.type):
            raise CompilerError(f"a rewrite replaced {old.type} with {new.type}")
        for old_size, new_size in zip(old.shape, new.shape, strict=True):
            symbol = dims.as_symbol(old_size)
            if symbol and old_size != new_size and self.definers.get(symbol) is old.op:
                self.bindings.setdefault(symbol, new_size)
        shape = attributes.substitute(old.shape, self.bindings)
        if shape != new.shape and isinstance(new.type, TensorType):
            # The sizes are spelled another way. Where a user's rule did that, they may really differ.
            for size, wanted in zip(new.shape, shape, strict=True) if self.checks_sizes else ():
                DEFINITIONS["flow.require"].build(dims.equal(size, wanted), _RESIZED, size, wanted)
            (new,) = builder.emit("tensor.reshape", [new], {"shape": shape}, [TensorType(new.dtype, shape)])
        return new

    def insert(self, op: Op) -> Sequence[Value]:
        self.uses.update(op.operands)
        results = self.place(op)
        if results is not op.results:
            self.uses.subtract(op.operands)
        return results

    def place(self, op: Op) -> Sequence[Value]:
        key: Hashable = None
        if self.merge and op.definition.is_pure and not op.regions:
            key = (op.name, op.operands, attributes.fingerprint(op.attributes))
            if (twin := self.recall(key)) is not None:
                if op.operands:
                    twin.location = twin.location.merge(op.location)
                self.last_rule = None
                results: Sequence[Value] = twin.results
                return results
        for candidate in self.rules_for(op.name):
            if self.observer is not None and not self.observer(candidate, op):
                continue
            if (replacement := candidate.apply(op)) is not None:
                self.has_changed = True
                self.last_rule = candidate
                return [replacement] if isinstance(replacement, Value) else replacement
        if key is not None:
            self.memo[key] = op
        return super().insert(op)

    def recall(self, key: Hashable) -> Op | None:
        """`memo.get`, without hashing a long key twice for each region."""
        return next((op for facts in self.memo.maps if facts and (op := facts.get(key))), None)

    def rules_for(self, name: str) -> list[Rule]:
        if name not in self.rules_by_op:
            spellings = {name, name.partition(".")[0] + ".", ""}
            self.rules_by_op[name] = [rule for rule in self.rules if not spellings.isdisjoint(rule.patterns)]
        return self.rules_by_op[name]


def symbol_definers(module: Module) -> dict[Symbol, Op]:
    """The op that binds each symbol: the first whose arguments or results have it as a size."""
    definers: dict[Symbol, Op] = {}
    for op in module.body.walk():
        for value in defined_values(op) if op.regions else op.results:
            for symbol in dims.bound_symbols(value.shape):
                definers.setdefault(symbol, op)
    return definers


def remove_dead_ops(module: Module) -> None:
    """Drop the pure ops that nothing reads and that bind no symbol in use."""
    bound_by: dict[Op, set[Symbol]] = {}
    for symbol, op in symbol_definers(module).items():
        if op.results:
            bound_by.setdefault(op, set()).add(symbol)
    live_values: set[Value] = set()
    live_symbols: set[Symbol] = set()
    unsearched: list[Op] = []

    def binds_live_symbol(op: Op) -> bool:
        """Few ops ask, and the ops just after one mostly answer."""
        while op in bound_by and unsearched and live_symbols.isdisjoint(bound_by[op]):
            live_symbols.update(unsearched.pop().symbols())
        return not live_symbols.isdisjoint(bound_by.get(op, ()))

    def prune(region: Region) -> None:
        kept = []
        for op in reversed(region.ops):
            is_needed = not (op.results and op.definition.is_pure and live_values.isdisjoint(op.results))
            if is_needed or binds_live_symbol(op):
                kept.append(op)
                live_values.update(op.operands)
                unsearched.append(op)
                for inner in op.regions:
                    prune(inner)
            elif op.name == "tensor.constant":
                # An op and its result refer to each other, so its weights would wait for the collector.
                op.attributes, op.result.known = {}, None
        region.ops = kept[::-1]

    prune(module.body)
