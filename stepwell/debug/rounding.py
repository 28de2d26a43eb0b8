"""Tells a wrong result from one that is only rounded differently.

No fixed tolerance can: a long sum that cancels is inexact by nature, and one last bit can tip a quantised
value to the next step or swap two ranks of a sort. So the room for rounding is measured on the case itself.
It is evaluated in float64, and then with a little noise on every result that rounds. A result is wrong if it
lies much further from the float64 one than any of those runs do.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwell.debug.cases import Case, fixed_values
from stepwell.dialects.evaluator import Evaluator
from stepwell.errors import StepwellError
from stepwell.ir import Array, DType, Op, Trait, Value, attributes
from stepwell.ir.types import F32, F64, is_float, is_half, is_integer, value_range

# Noise in units of the last place. An element op's is relative to each element. A sum's is relative to the
# tensor's range, and comes to 1e-5 in float32, which is what Winograd's transforms lose.
_ELEMENT_NOISE, _SUM_NOISE = 4, 80
_SUMS = ("tensor.contract", "tensor.reduce", "tensor.scan", "tensor.scatter", "kernel.matmul")
# A framework that requantises in fixed point rounds twice, so some of its values are a step up or down.
_QUANTIZING, _TIPPED = ("nn.quantize", "nn.requantize"), 0.02
NOISY_RUNS = 8
_MARGIN = 4
"""How many times the measured scatter an error must be, to count as a fault."""
_HUGE = 1e30
"""Masks use larger numbers in place of infinity. They do not count towards a tensor's range."""


@dataclass(frozen=True)
class Difference:
    """How an output is wrong. Without a position, running failed, and the text says why."""

    text: str
    position: int | None = None
    error: float | None = None
    """The largest error: a share of the range for floats, and in steps for integers."""
    allowed: float | None = None


def largest_error(got: Sequence[Array], expected: Sequence[Array]) -> float:
    pairs = [(a, b) for a, b in zip(got, expected, strict=False) if a.shape == b.shape]
    return max((float(_distance(a, b, _range(b)).max(initial=0)) for a, b in pairs), default=0)


def is_negligible(got: Array, expected: Array) -> bool:
    """Whether the result of one rewrite is so close that nothing needs explaining."""
    if got is expected or np.array_equal(got, expected):
        return True
    return _Output(0, got, expected, is_foreign=False, is_local=True).difference() is None


def first_difference(
    case: Case, got: Sequence[Array], *, noisy_runs: int = NOISY_RUNS, is_foreign: bool = False
) -> Difference | None:
    """The first output whose error rounding does not explain. Foreign results come from a framework."""
    if len(got) != len(case.expected):
        return Difference(f"it has {len(got)} outputs, not {len(case.expected)}", 0)
    pairs = enumerate(zip(got, case.expected, strict=True))
    outputs = [_Output(k, a, b, is_foreign=is_foreign, is_local=case.is_local) for k, (a, b) in pairs]
    suspects = [output for output in outputs if output.difference()]
    runs = itertools.islice(_other_roundings(case.settled, is_foreign), 1 + noisy_runs)
    while suspects and (arrays := next(runs, None)):
        for output in suspects:
            output.admit(arrays[output.position])
        suspects = [output for output in suspects if output.difference()]
    return suspects[0].difference() if suspects else None


def _other_roundings(case: Case, is_foreign: bool) -> Iterator[list[Array]]:
    """The float64 result, then noisy ones in opposite pairs, so that a near tie falls both ways."""
    fixed = fixed_values(case.module)
    noisy = (_Noisy(fixed, seed, sign, is_foreign) for seed in itertools.count() for sign in (1, -1))
    for evaluator in itertools.chain([_Float64()], noisy):
        try:
            yield case.run(evaluator)
        except StepwellError:  # other rounding made one of the model's own checks fail
            yield case.expected


class _Output:
    """One output, and how far rounding has been seen to move each of its elements."""

    def __init__(
        self, position: int, got: Array, expected: Array, *, is_foreign: bool, is_local: bool
    ) -> None:
        self.position = position
        self.got = got
        self.expected = expected
        self.is_foreign = is_foreign
        self.exact: Array | None = None
        # A few outliers set the range of a hidden tensor, and would hide an error in all the rest.
        self.range = _range(expected, np.mean if is_local else np.max)
        self.unit = " of their size" if is_local else " of the range"
        self.scatter = np.zeros((), F64)
        self.least = _negligible(expected.dtype, is_foreign)
        self.has_firm_shape = True

    def admit(self, other: Array) -> None:
        if other.shape != self.expected.shape:
            self.has_firm_shape = False
            return
        if self.exact is None:
            self.exact, other = other, self.expected
        self.scatter = np.maximum(self.scatter, _distance(other, self.exact, self.range))

    def difference(self) -> Difference | None:
        got, expected = self.got, self.expected
        if not self.has_firm_shape:
            return None
        wrong, right = (expected, got) if self.is_foreign else (got, expected)
        if got.shape != expected.shape:
            return Difference(f"its shape is {list(wrong.shape)}, not {list(right.shape)}", self.position)
        errors = _distance(got, expected, self.range)
        if self.exact is not None:
            errors = np.minimum(errors, _distance(got, self.exact, self.range))
        # An element that rounding alone can make infinite says nothing.
        is_firm = np.isfinite(self.scatter)
        errors, scatter = np.where(is_firm, errors, 0), np.where(is_firm, self.scatter, 0)
        if not errors.any():
            return None
        # The mean catches a fault as small as a tipped tie, if it is far more common.
        most, usual = (self.least + _MARGIN * float(figure) for figure in (scatter.max(), scatter.mean()))
        error, mean = float(errors.max()), float(errors.mean())
        if error <= most and mean <= usual:
            return None
        at = np.unravel_index(errors.argmax(), errors.shape)
        allowed = most if error > most else usual
        unit = self.unit if is_float(expected.dtype) else ""
        size = f"by up to {error:.3g}" if error > most else f"on average by {mean:.3g}"
        text = (
            f"{np.count_nonzero(errors > allowed)} of {errors.size} elements differ, {size}{unit}, where "
            f"rounding explains {allowed:.3g}\n"
            f"at {list(map(int, at))}: {wrong[at]!s} in place of {right[at]!s}"
        )
        return Difference(text, self.position, error, allowed)


def _negligible(dtype: DType, is_foreign: bool) -> float:
    """An error that needs no explaining. Frameworks approximate functions, and requantise in fixed point."""
    if not is_float(dtype):
        return float(is_foreign and is_integer(dtype) and dtype.itemsize == 1)
    least = 2 * float(np.spacing(np.ones((), dtype))) if is_half(dtype) else _SUM_NOISE * _epsilon(dtype)
    return max(least, 1e-4 * is_foreign)


def _epsilon(dtype: DType) -> float:
    """Halves are computed in float32."""
    return float(np.finfo(F64 if dtype == F64 else F32).eps)


def _range(array: Array, summary: Callable[[Array], Any] = np.max) -> float | None:
    """The largest or mean ordinary magnitude of floats. Below 1 / _HUGE, results underflow in many ways."""
    if not is_float(array.dtype):
        return None
    magnitudes = np.abs(array.astype(F32) if is_half(array.dtype) else array)
    ordinary = magnitudes[magnitudes < _HUGE]
    return max(float(summary(ordinary)) if ordinary.size else 0, 1 / _HUGE)


def _distance(a: Array, b: Array, range: float | None) -> Array:
    """For each element: as a share of the range, or in steps. NaN is infinitely far from all but NaN."""
    with np.errstate(all="ignore"):
        x, y = a.astype(F64), b.astype(F64)
        if range is None:
            return np.where(a == b, 0, np.fmax(np.abs(x - y), 1))
        apart = np.abs(x - y) / np.maximum(np.abs(y), range)
        return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.where(np.isnan(apart), np.inf, apart))


class _Float64(Evaluator):
    def run_op(self, op: Op) -> Sequence[Array]:
        evaluate = op.definition.evaluate
        if evaluate is None or op.dialect == "memory" or op.name == "kernel.unpack":
            return super().run_op(op)
        operands = [self.arrays[value] for value in op.operands]
        found: dict[str, Any] = attributes.substitute(op.attributes, self.sizes)
        with np.errstate(all="ignore"):
            if op.name == "arith.bitcast":
                return [evaluate(operands[0].astype(op.operands[0].dtype), **found)]
            dtype = F64 if is_float(op.result.dtype) else op.result.dtype
            operands = [x.astype(F64, copy=False) if is_float(x.dtype) else x for x in operands]
            if "dtype" in found:
                found["dtype"] = dtype
            return [np.asarray(evaluate(*operands, **found), dtype)]


class _Noisy(Evaluator):
    """Leaves alone what is exact as a rule: whole numbers, and whatever follows from constants and sizes."""

    def __init__(self, fixed: set[Value], seed: int, sign: int, is_foreign: bool) -> None:
        super().__init__()
        self.tips_steps = is_foreign
        self.fixed, self.random, self.sign = set(fixed), np.random.default_rng(seed), sign

    def run_op(self, op: Op) -> Sequence[Array]:
        if not op.regions and self.fixed.issuperset(op.operands):  # the bodies of composites are new
            self.fixed.update(op.results)
        results = super().run_op(op)
        if self.tips_steps and op.name in _QUANTIZING and op.result not in self.fixed:
            steps = self.random.choice([-1, 0, 1], results[0].shape, p=[_TIPPED, 1 - 2 * _TIPPED, _TIPPED])
            tipped = np.clip(results[0] + self.sign * steps, *value_range(op.result.dtype))
            return [tipped.astype(op.result.dtype)]
        if op.definition.evaluate is None or op.dialect == "memory":
            return results
        if op.result in self.fixed or not is_float(op.result.dtype):
            return results
        (result,), unit = results, self.sign * _epsilon(op.result.dtype)
        if op.name in _SUMS and op.attributes.get("combine", "add") == "add":
            terms = [] if op.name in ("tensor.contract", "kernel.matmul") else op.operands[:1]
            ranges = [_range(array) or 0 for array in (result, *(self.arrays[value] for value in terms))]
            size: Any = _SUM_NOISE * unit * max(ranges)
        elif (
            op.dialect == "arith" and not op.has(Trait.EXACT) and op.name != "arith.cast"
        ) or op.attributes.get("combine") == "mul":
            size = _ELEMENT_NOISE * unit * result.astype(F64)
        else:
            return results
        with np.errstate(all="ignore"):
            noise = size * (2 * self.random.integers(0, 2, result.shape, np.int8) - 1)
            return [np.where(result == np.rint(result), result, result + noise).astype(result.dtype)]
