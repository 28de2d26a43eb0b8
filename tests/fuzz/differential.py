"""Compares native code with the evaluator on a random module."""

import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import stepwell
from stepwell.dialects.evaluator import Evaluator
from stepwell.driver.job import Job
from stepwell.ir.types import F64, is_float, is_half
from stepwell.lowering.pipeline import with_meaning_settled
from stepwell.target import TARGETS
from tests.fuzz.guards import GuardedModel
from tests.fuzz.whims import whims

RUNNABLE = [name for name, target in TARGETS.items() if not target.missing_features]
OPTIONAL = [step.name for step in stepwell.Pipeline.default().passes if step.is_optional]
_SUMS = ("tensor.contract", "tensor.reduce", "tensor.scan", "tensor.scatter", "arith.add", "arith.sub")
_JITTERED_RUNS = 24


class Jittered(Evaluator):
    """Disturbs each float result by what rounding may cost it, to measure how far that moves the outputs.

    A sum may be taken in any order, so its error is relative to the sum of its own terms' magnitudes.
    """

    def __init__(self, seed):
        super().__init__()
        self.rng, self.has_infinity = np.random.default_rng(seed), False

    def run_op(self, op):
        results = super().run_op(op)
        if not (op.name in _SUMS or op.dialect == "arith") or not is_float(op.result.dtype):
            return results
        (result,), dtype = results, op.result.dtype
        scale = result
        if op.name in _SUMS and op.attributes.get("combine", "add") == "add":
            operands = [self.arrays[value] for value in op.operands]
            add = np.add if op.dialect == "arith" else op.definition.evaluate
            scale = add(*(abs(x) if x.dtype == dtype else x for x in operands), **op.attributes)
        self.has_infinity |= bool(np.isinf(scale).any())
        # A 16-bit float is rounded once. Others may pass through a polynomial.
        limits = ml_dtypes.finfo(dtype)
        error = float(limits.eps) * (1 if is_half(dtype) else 4)
        size = abs(np.asarray(scale).astype(F64)) + float(limits.smallest_normal) * (scale != 0)
        return [
            np.asarray(result.astype(F64) + self.rng.standard_normal(result.shape) * error * size).astype(
                dtype
            )
        ]


def distances(a, b):
    """For each element. NaN is infinitely far from all but NaN."""
    a, b = a.astype(F64), b.astype(F64)
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0, np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf))


def compare(sample, inputs, actual, expected):
    """Integers and moved floats are exact. Any other float may be four times as far off as jitter takes it.

    Each element is judged by its own jitter, so an outlier excuses only the results that it is a term of.
    """
    errors, allowed = {}, {}
    for k, (a, b) in enumerate(zip(actual, expected, strict=True)):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), f"y{k} has the shape {a.shape}, not {b.shape}"
        if not is_float(a.dtype):
            assert np.array_equal(a, b), f"y{k} differs at {np.argwhere(a != b)[:4].tolist()} of {a.shape}"
            continue
        errors[k] = distances(a, b)
        assert not (errors[k].any() and sample.is_exact[k]), (
            f"y{k} is off by {errors[k].max()}, and should be exact"
        )
        # Below the least normal number, the last place stops shrinking.
        limits = ml_dtypes.finfo(a.dtype)
        magnitude = np.maximum(np.nan_to_num(abs(b.astype(F64)), posinf=0), float(limits.smallest_normal))
        allowed[k] = 2 * float(limits.eps) * magnitude
    module = with_meaning_settled(sample.module)
    for seed in range(_JITTERED_RUNS):
        if all((errors[k] <= allowed[k]).all() for k in errors):
            return
        evaluator = Jittered(seed)
        outputs = evaluator.run_module(module, list(inputs.values()))
        # Jitter may move a size that comes from data, and then says nothing of that output.
        for k in [k for k in errors if outputs[k].shape == expected[k].shape]:
            # Whether an overflow strikes, and whether it ends as NaN, depends on the order of a sum.
            is_open = evaluator.has_infinity & ~np.isfinite(outputs[k])
            allowed[k] = np.where(
                is_open, np.inf, np.maximum(allowed[k], 4 * distances(outputs[k], expected[k]))
            )
    for k in errors:
        at = np.unravel_index(np.argmax(errors[k] > allowed[k]), errors[k].shape) if errors[k].size else ()
        assert (errors[k] <= allowed[k]).all(), (
            f"y{k}{list(map(int, at))} is off by {errors[k][at]}, over {allowed[k][at]}"
        )


def choose_options(random):
    """A target, the passes to leave out, perhaps one after which to go through text, and a seed for whims."""
    dropped = random.choice([[]] * 4 + [OPTIONAL, [name for name in OPTIONAL if random.random() < 0.4]])
    target = random.choice(list(TARGETS)) if random.random() < 0.65 else RUNNABLE[-1]
    passes = list(stepwell.Pipeline.default().without(*dropped))
    dumped_after = random.choice([None] * 3 * len(passes) + passes)
    return target, dropped, dumped_after, random.choice([None, random.getrandbits(32)])


def through_text(module):
    """The module as its text reads back, which must print as the same text."""
    with tempfile.TemporaryDirectory() as folder:
        module.save(path := Path(folder, "module.ir"))
        parsed = stepwell.import_model(path)
    assert str(parsed) == str(module), "the text does not read back as it was printed"
    return parsed


def check(sample, target, dropped, dumped_after, whim=None):
    pipeline, module = stepwell.Pipeline.default().without(*dropped), sample.module
    with whims(whim):
        if dumped_after:
            module = through_text(pipeline.until(dumped_after).run(module, target=target))
        model = GuardedModel(Job(module, target=target, pipeline=pipeline), module.copy())
    for run, inputs in enumerate(sample.inputs):
        with np.errstate(all="ignore"):
            try:
                expected = stepwell.evaluate(sample.module, inputs)
            except stepwell.InputError as error:
                raise AssertionError(f"the generator made inputs that do not fit: {error}") from error
            alone = model.run(inputs, threads=1, at_end=run == 0)
            compare(sample, inputs, alone, expected)
            if dumped_after in ("place", "tile", "schedule", "plan-memory"):
                compare(sample, inputs, stepwell.evaluate(module, inputs), expected)
        shared = model.run(inputs, threads=2 + run, at_end=run == 1)
        for k, (a, b) in enumerate(zip(alone, shared, strict=True)):
            assert a.tobytes() == b.tobytes(), f"y{k} changes with the number of threads or between calls"
