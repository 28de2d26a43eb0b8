"""Judges each change that a pass made where it happens.

By the outputs, a small error has drowned in the rounding of all the layers after it. So the module is run
before and after the pass, and each replacement is compared with the value that it replaced. It then goes on
with the old value, so that no error reaches the next comparison.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence

from stepwell.debug.cases import Case, Cutter
from stepwell.debug.faults import Fault, Trial, disagreement, first_bad_rewrite
from stepwell.debug.rounding import Difference, first_difference, is_negligible, largest_error
from stepwell.dialects.evaluator import Evaluator
from stepwell.errors import StepwellError
from stepwell.ir import Array, Module, Op, Region, TensorType, Value
from stepwell.ir.core import defined_values
from stepwell.ir.rewriter import Replaced, Rule

# A pass that edits ops in place may change a value on purpose, and make up for it further on. It is taken to
# have done so if the outputs move by no more than this share of their range. Sound passes give about 1e-7.
_MADE_UP_FOR = 1e-6


def _values_of(module: Module) -> list[Value]:
    """In an order that a module shares with its copies."""
    return [value for op in module.walk() for value in defined_values(op)]


class Changes:
    """What one pass does to a module. `before` holds a copy of the module as the pass finds it."""

    def __init__(self, before: Case, module: Module) -> None:
        self.before = before
        self.copies = dict(zip(_values_of(module), _values_of(before.module), strict=True))
        self.journal: dict[Value, Replaced] = {}

    def first_fault(self, name: str, module: Module, after: Case, trial: Trial) -> Fault | None:
        """`after` holds a copy of the module as the pass left it, and `trial` runs the pass again."""
        if self.before.settled is not self.before and after.settled is after:
            return None  # this is the pass that decides where 16-bit floats are rounded
        pairs = self.pairs(module, after)
        if largest_error(after.expected, self.before.expected) > _MADE_UP_FOR:
            judged = set(pairs.successors)
        else:
            judged = set(pairs.rules)
        if not judged:
            return None
        old_run = _Recording(pairs.successors)
        self.before.run(old_run)
        try:
            after.run(_Comparing(self.before, pairs, judged, old_run))
        except _Differs as found:
            return self.fault(name, found, pairs.rules.get(found.value), trial)
        except StepwellError:  # old values made one of the model's own checks fail
            return None
        return None

    def pairs(self, module: Module, after: Case) -> _Pairs:
        copies_after = dict(zip(_values_of(module), _values_of(after.module), strict=True))
        pairs = _Pairs()
        for value, old in self.copies.items():
            steps: list[Rule | None] = []
            while value in self.journal and len(steps) <= len(self.journal):
                value, rule = self.journal[value]
                steps.append(rule)
            new = copies_after.get(value)
            if new is None or not isinstance(old.type, TensorType) or old.dtype != new.dtype:
                continue
            pairs.successors[old] = new
            pairs.predecessors[new].append(old)
            if rule_applied := next(filter(None, steps), None):
                pairs.rules[old] = rule_applied
        return pairs

    def fault(self, name: str, found: _Differs, rule: Rule | None, trial: Trial) -> Fault:
        op = found.value.op
        assert op is not None
        reproducer = found.excerpt
        if not disagreement(reproducer, trial):  # the pass looked beyond the ops that it replaced
            reproducer = self.before
        elif culprit := first_bad_rewrite(reproducer, trial, found.difference):
            rule, op = culprit
        if rule is None:
            return Fault("pass", name, op.location, found.difference, reproducer)
        return Fault("pass", name, op.location, found.difference, reproducer, rule.name, op.name)


class _Pairs:
    """The values before a pass that have a counterpart after it."""

    def __init__(self) -> None:
        self.successors: dict[Value, Value] = {}
        self.predecessors: dict[Value, list[Value]] = defaultdict(list)
        self.rules: dict[Value, Rule] = {}
        """For each old value that a rule replaced."""

    def replaced_ops(self, old: Value, order: Callable[[Op], int]) -> list[Op]:
        """The old ops that did the work of those which now compute a value, from the same operands."""
        new = self.successors[old]
        if self.predecessors[new][0] is not old:  # it was replaced with an earlier value
            sources = {new}
        else:
            _, sources = _ancestry(new, self.predecessors)
        ops, operands = _ancestry(old, self.successors)
        # The new ops may reach past values that stay for the sake of other readers.
        unread = sources.difference(map(self.successors.get, operands))
        downstream = {value for source in unread for value in self.predecessors.get(source, ())}
        if downstream:
            for op in sorted(_ancestry(old, downstream)[0], key=order):
                if not downstream.isdisjoint(op.inputs()):
                    downstream.update(op.results)
                    ops.add(op)
        return list(ops)


def _ancestry(value: Value, stops: Container[Value]) -> tuple[set[Op], set[Value]]:
    """The ops that compute a value from any of `stops`, and those of `stops` that they read."""
    ops = {value.op} if value.op else set()
    reached = set()
    pending = list(ops)
    while pending:
        for operand in pending.pop().inputs():
            if operand in stops or operand.op is None:
                reached.add(operand)
            elif operand.op not in ops:
                ops.add(operand.op)
                pending.append(operand.op)
    return ops, reached


class _Differs(Exception):
    def __init__(self, value: Value, excerpt: Case, difference: Difference) -> None:
        self.value = value
        self.excerpt = excerpt
        self.difference = difference


class _FirstTurns(Evaluator):
    """Shows `see` each value as it is computed, but not in the later turns of a loop."""

    def __init__(self) -> None:
        super().__init__()
        self.entered: set[Region] = set()
        self.is_repeating = False

    def see(self, value: Value, array: Array) -> Array:
        raise NotImplementedError

    def run_region(self, region: Region, arguments: Sequence[Array] = ()) -> list[Array]:
        was_repeating = self.is_repeating
        self.is_repeating = was_repeating or region in self.entered
        self.entered.add(region)
        results = super().run_region(region, arguments)
        self.is_repeating = was_repeating
        return results

    def bind(self, values: Iterable[Value], arrays: Iterable[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            super().bind([value], [array])
            if not self.is_repeating:
                self.arrays[value] = self.see(value, array)


class _Recording(_FirstTurns):
    def __init__(self, wanted: Container[Value]) -> None:
        super().__init__()
        self.wanted = wanted
        self.kept = Evaluator()
        """As if it had forgotten nothing that is wanted."""

    def see(self, value: Value, array: Array) -> Array:
        if value in self.wanted or value.op is None:
            self.kept.arrays[value] = array
        self.kept.sizes = self.sizes | self.kept.sizes
        return array


class _Comparing(_FirstTurns):
    def __init__(self, before: Case, pairs: _Pairs, judged: Container[Value], old_run: _Recording) -> None:
        super().__init__()
        self.cutter = Cutter(before.module)
        self.pairs = pairs
        self.judged = judged
        self.kept = old_run.kept

    def see(self, value: Value, array: Array) -> Array:
        olds = [old for old in self.pairs.predecessors.get(value, ()) if old in self.kept.arrays]
        olds = [old for old in olds if self.kept.arrays[old].shape == array.shape]
        for old in olds:
            if old in self.judged and old.op is not None:
                self.judge(old, array)
                if old is olds[0]:
                    array = self.kept.arrays[old]
        return array

    def judge(self, old: Value, got: Array) -> None:
        expected = self.kept.arrays[old]
        if is_negligible(got, expected):
            return
        ops = self.pairs.replaced_ops(old, self.cutter.position.__getitem__)
        excerpt = dataclasses.replace(self.cutter.excerpt(ops, [old], self.kept), is_local=True)
        if difference := first_difference(excerpt, [got]):
            raise _Differs(old, excerpt, difference)
