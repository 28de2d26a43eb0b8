"""Compares native code with the evaluator on a random module."""

import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import stepwell
from stepwell.dialects.evaluator import Evaluator
from stepwell.driver.job import Job
from stepwell.ir.types import F64, is_float, is_half
from stepwell.target import TARGETS
from tests.fuzz.guards import GuardedModel

RUNNABLE = [name for name, target in TARGETS.items() if not target.missing_features]
OPTIONAL = [step.name for step in stepwell.Pipeline.default().passes if step.is_optional]
_SUMS = ("tensor.contract", "tensor.reduce", "tensor.scan", "tensor.scatter", "arith.add")


class Jittered(Evaluator):
    """Disturbs each float result by what rounding may cost it, to measure how far that moves the outputs.

    A sum may be taken in any order, so its error is relative to the sum of its terms' magnitudes.
    """

    def __init__(self, seed):
        super().__init__()
        self.rng, self.is_finite = np.random.default_rng(seed), True

    def run_op(self, op):
        results = super().run_op(op)
        if not (op.name in _SUMS or op.dialect == "arith") or not is_float(op.result.dtype):
            return results
        (result,), dtype = results, op.result.dtype
        self.is_finite &= bool(np.isfinite(result).all())
        scale = result
        if op.name in _SUMS:
            operands = [self.arrays[value] for value in op.operands]
            scale = op.definition.evaluate(
                *(abs(x) if x.dtype == dtype else x for x in operands), **op.attributes
            )
        # 16-bit floats are computed in float32 and rounded once. Others may pass through a polynomial.
        error = float(ml_dtypes.finfo(dtype).eps) * (1 if is_half(dtype) else 4)
        noise = self.rng.standard_normal(result.shape) * error * np.asarray(scale).astype(F64)
        return [np.asarray(result.astype(F64) + noise).astype(dtype)]


def distance(a, b):
    if a.shape != b.shape:
        return np.inf
    a, b = a.astype(F64), b.astype(F64)
    differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
    return np.nan_to_num(abs(a[differs] - b[differs]), nan=np.inf, posinf=np.inf).max(initial=0)


def compare(sample, inputs, actual, expected):
    """Integers and moved floats are exact. Other floats may be four times as far off as jitter takes them."""
    errors, allowed = np.zeros(len(expected)), np.zeros(len(expected))
    for k, (a, b) in enumerate(zip(actual, expected, strict=True)):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), f"y{k} has the shape {a.shape}, not {b.shape}"
        if not is_float(a.dtype):
            assert np.array_equal(a, b), f"y{k} differs at {np.argwhere(a != b)[:4].tolist()} of {a.shape}"
            continue
        errors[k] = distance(a, b)
        assert errors[k] == 0 or not sample.is_exact[k], f"y{k} is off by {errors[k]}, and should be exact"
        # Most results are within two roundings of the largest element, and need no measuring.
        allowed[k] = (
            2 * float(ml_dtypes.finfo(a.dtype).eps) * abs(b[np.isfinite(b)].astype(F64)).max(initial=0)
        )
    for seed in range(8):
        if (errors <= allowed).all():
            return
        evaluator = Jittered(seed)
        outputs = evaluator.run_region(sample.module.main.regions[0], list(inputs.values()))
        if not evaluator.is_finite:  # where an overflow strikes depends on the order of a sum
            return
        allowed = np.maximum(allowed, 4 * np.array(list(map(distance, outputs, expected))))
    k = np.argmax(errors > allowed)
    assert errors[k] <= allowed[k], f"y{k} is off by {errors[k]}, over {allowed[k]}"


def choose_options(random):
    """A target, the optional passes to leave out, and perhaps a pass after which to go through text."""
    dropped = random.choice([[], [], [], OPTIONAL, [name for name in OPTIONAL if random.random() < 0.4]])
    target = random.choice(list(TARGETS)) if random.random() < 0.65 else RUNNABLE[-1]
    passes = list(stepwell.Pipeline.default().without(*dropped))
    return target, dropped, random.choice([None] * 4 * len(passes) + passes)


def through_text(module):
    """The module as its text reads back, which must print as the same text."""
    with tempfile.TemporaryDirectory() as folder:
        module.save(path := Path(folder, "module.ir"))
        parsed = stepwell.import_model(path)
    assert str(parsed) == str(module), "the text does not read back as it was printed"
    return parsed


def check(sample, target, dropped, dumped_after):
    pipeline, module = stepwell.Pipeline.default().without(*dropped), sample.module
    if dumped_after:
        module = through_text(pipeline.until(dumped_after).run(module, target=target))
    job = Job(module, target=target, pipeline=pipeline)
    model = GuardedModel(job, module.copy())
    for run, inputs in enumerate(sample.inputs):
        with np.errstate(all="ignore"):
            try:
                expected = stepwell.evaluate(sample.module, inputs)
            except stepwell.InputError as error:
                raise AssertionError(f"the generator made inputs that do not fit: {error}") from error
            alone = model.run(inputs, threads=1, at_end=run == 0)
            compare(sample, inputs, alone, expected)
        shared = model.run(inputs, threads=2 + run, at_end=run == 1)
        for k, (a, b) in enumerate(zip(alone, shared, strict=True)):
            assert a.tobytes() == b.tobytes(), f"y{k} changes with the number of threads or between calls"
