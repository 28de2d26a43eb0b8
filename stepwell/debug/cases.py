"""A module with inputs to run it on, and the cutting of smaller ones out of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from stepwell.dialects.evaluator import Evaluator
from stepwell.dialects.signature import first_arguments, state_of, weight_type_of
from stepwell.ir import Array, Module, Op, Region, TensorType, Value, dims
from stepwell.ir.core import clone_op
from stepwell.ir.dims.polynomial import Kind, symbols_of
from stepwell.ir.levels import has_memory
from stepwell.ir.rewriter import remove_dead_ops, rewrite
from stepwell.ir.types import BOOL, F64, is_bfloat
from stepwell.lowering.kernels.groups import KERNELS
from stepwell.lowering.pipeline import with_meaning_settled
from stepwell.runtime.saving import make_folder, replacing


@dataclass(frozen=True)
class Case:
    """A module that has no state, and an array for each of its inputs."""

    module: Module
    arrays: Sequence[Array]
    is_local: bool = False
    """Whether it is just the ops that one rewrite replaced, which are taken as written and judged closely."""

    @staticmethod
    def of(module: Module, inputs: Mapping[str, Any]) -> Case:
        """A model's first call. Its state becomes ordinary inputs and outputs, so that it is compared too."""
        arrays = first_arguments(module, inputs)
        outputs = [*module.main["outputs"], *(f"state{k}" for k in range(len(state_of(module))))]
        return Case(with_body(module, module.copy().main.regions[0], outputs), arrays)

    @property
    def body(self) -> Region:
        return self.module.main.regions[0]

    @property
    def inputs(self) -> dict[str, Array]:
        return dict(zip(self.module.main["inputs"], self.arrays, strict=True))

    @functools.cached_property
    def settled(self) -> Case:
        """The case with its 16-bit floats rounded only where a compiled model rounds them."""
        module = self.module if self.is_local else with_meaning_settled(self.module)
        return self if module is self.module else Case(module, self.arrays)

    @functools.cached_property
    def expected(self) -> list[Array]:
        return self.settled.run(Evaluator())

    def run(self, evaluator: Evaluator) -> list[Array]:
        return evaluator.run_module(self.module, self.arrays)

    def save(self, folder: Path) -> list[str]:
        """Write the module and its inputs, and give the arguments that hand them to a command."""
        arguments = [str(folder / "fault.ir")]
        make_folder(folder)
        for name, array in self.inputs.items():
            with replacing(folder / f"{name}.npy") as file:
                np.save(file, array.astype(F64) if is_bfloat(array.dtype) else array)
            arguments += ["-i", f"{name}={folder / name}.npy"]
        self.module.save(arguments[0])
        return arguments


def with_body(module: Module, body: Region, outputs: Sequence[str] | None = None) -> Module:
    """A module at the same level as this one. Its inputs get names that can also name files."""
    names = {
        "inputs": tuple(f"x{k}" for k in range(len(body.arguments))),
        "outputs": tuple(outputs or (f"y{k}" for k in range(len(body.yielded)))),
    }
    narrowing = {"weights": kind} if (kind := weight_type_of(module)) else {}
    main = Op("flow.func", (), {"name": "main", **names, **narrowing}, module.main.location, (), [body])
    kernels = [function for function in module.body.ops if function is not module.main]
    return replace(module, body=Region([], [*kernels, main]))


def fixed_values(module: Module) -> set[Value]:
    """The values that are computed from constants and sizes alone."""
    fixed: set[Value] = set()
    for op in module.body.walk():
        if op.definition.is_pure and fixed.issuperset(op.inputs()):
            fixed.update(op.results)
        if op.name in KERNELS:
            pairs = zip(op.regions[0].arguments, op.operands, strict=True)
            fixed.update(argument for argument, operand in pairs if operand in fixed)
    return fixed


class Cutter:
    """Makes cases out of runs of one module's ops.

    An excerpt keeps its constants constant and its dynamic sizes dynamic, so that passes treat it as they
    treated the whole.
    """

    def __init__(self, module: Module) -> None:
        self.module, self.fixed = module, fixed_values(module)
        self.position = {op: k for k, op in enumerate(module.body.walk())}

    def excerpt(self, ops: Sequence[Op], outputs: Sequence[Value], paused: Evaluator) -> Case:
        """These ops alone, on what they read in an evaluator that is about to run the first."""
        ops = self.with_fixed_producers(ops)
        own = {result for op in ops for result in op.results}
        read = list(dict.fromkeys(value for op in ops for value in op.inputs() if value not in own))
        sizes = [size for value in read for size in value.shape]
        used = {symbol for op in ops for inner in op.walk() for symbol in inner.symbols()}
        used -= set(map(dims.as_symbol, sizes))
        used |= symbols_of(*(size for size in sizes if not dims.as_symbol(size)))
        # An empty input carries each size that no other input has as a size of its own.
        carried = sorted((s for s in used if s in paused.sizes and s.kind is not Kind.SIGNED), key=str)
        mapping = {value: Value(value.type) for value in read}
        body = Region([*(Value(TensorType(BOOL, (s.dim, 0))) for s in carried), *mapping.values()])
        body.ops = [clone_op(op, mapping) for op in ops]
        body.ops.append(Op("flow.yield", [mapping[value] for value in outputs], {}, ops[-1].location))
        module = with_body(self.module, body)
        if "add-copies" in (module.last_pass, module.reached):  # it needs other copies than the whole
            module.last_pass = "chain"
            module.reached = None
        if signed := {s: size for s, size in paused.sizes.items() if s.kind is Kind.SIGNED}:
            rewrite(module, [], bindings=signed)
        remove_dead_ops(module)
        empties = [np.empty((dims.estimate(paused.sizes[s]), 0), BOOL) for s in carried]
        return Case(module, [*empties, *(paused.arrays[value] for value in read)])

    def with_fixed_producers(self, ops: Iterable[Op]) -> list[Op]:
        found = set(ops)
        pending = list(found)
        while pending:
            for value in pending.pop().inputs():
                if value in self.fixed and value.op is not None and value.op not in found:
                    found.add(value.op)
                    pending.append(value.op)
        return sorted(found, key=self.position.__getitem__)


class _Reached(Exception):
    pass


class _Pausing(Evaluator):
    def __init__(self, at: Op) -> None:
        super().__init__()
        self.at = at

    def run_op(self, op: Op) -> Sequence[Array]:
        if op is self.at:
            raise _Reached
        return super().run_op(op)


def window(case: Case, first: Op, last: Op) -> Case | None:
    """The ops of main from `first` to `last`. It gives what the later ops read of them, if anything."""
    ops = case.body.ops
    start, stop = ops.index(first), ops.index(last) + 1
    read_later = {value for op in ops[stop:] for value in op.inputs()}
    outputs = [value for op in ops[start:stop] for value in op.results if value in read_later]
    if not outputs:
        return None
    paused = _Pausing(first)
    try:
        case.run(paused)
    except _Reached:
        return Cutter(case.module).excerpt(ops[start:stop], outputs, paused)
    raise AssertionError("every op of main runs")


def working_ops(case: Case) -> list[Op]:
    """The ops of main that depend on its inputs."""
    fixed = fixed_values(case.module)
    return [op for op in case.body.ops if not fixed.issuperset(op.results)]


def shrunk(case: Case, fails: Callable[[Case], bool]) -> Case:
    """The earliest and shortest run of a failing case's ops that still fails."""
    cut = 0 if has_memory(case.module) else len(working_ops(case))  # ops that write cannot be cut apart
    while cut := min(cut, len(ops := working_ops(case)) // 2):
        parts = (window(case, first, last) for first, last in ((ops[0], ops[-cut - 1]), (ops[cut], ops[-1])))
        if smaller := next((part for part in parts if part and fails(part)), None):
            case = smaller
        else:
            cut //= 2
    return case
