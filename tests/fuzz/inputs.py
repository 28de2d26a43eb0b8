"""Gives sound models inputs that their authors never meant: empty axes, wild indices, NaN."""

import contextlib
import json
from random import Random

import numpy as np

import stepwell
from stepwell.dialects.signature import inputs_of
from stepwell.driver.job import Job
from stepwell.frontends.options import ImportOptions, NeedsInputs
from stepwell.ir.types import is_float, is_integer
from tests.fuzz import files
from tests.fuzz.guards import GuardedModel
from tests.test_cases import CASES, stored_runs

CALLS = 24


def disturbed(random, specs, inputs):
    """The inputs with some named sizes changed, and perhaps one odd element in each."""
    sizes, result = {}, {}
    for spec in specs:
        array = inputs[spec.name]
        shape = [
            sizes.setdefault(size, random.choice((0, 1, 2, old, old, old, old + 1)))
            if isinstance(size, str)
            else old
            for size, old in zip(spec.shape, array.shape, strict=True)
        ]
        array = np.resize(array, shape).astype(spec.dtype)
        if array.size and random.random() < 0.4 and (is_float(array.dtype) or is_integer(array.dtype)):
            odd = random.choice(files.FLOATS if is_float(array.dtype) else files.INTEGERS)
            array.flat[random.randrange(array.size)] = np.array(odd).astype(array.dtype)
        result[spec.name] = array
    return result


def try_inputs(seed, folder):
    """Says whether any call got through. Each must do that or raise an InputError, and touch no fence."""
    random, case = Random(seed), CASES[seed * 101 % len(CASES)]
    spec, runs = json.loads((case / "case.json").read_text()), [inputs for inputs, _ in stored_runs(case)]
    (folder / "case.txt").write_text(f"{case}\n")
    job = Job(case / spec["model"], ImportOptions(outputs=spec.get("outputs")))
    if "refuse" in spec and not spec.get("compiles"):
        return False
    try:
        module = job.imported()
    except NeedsInputs:
        return False
    specs, has_run = inputs_of(module), False
    runs = [files.fitting_inputs(specs, inputs) for inputs in runs]
    model = GuardedModel(job, module)
    for call in range(CALLS):
        with np.errstate(all="ignore"), contextlib.suppress(stepwell.InputError, TimeoutError):
            inputs = disturbed(random, specs, random.choice(runs))
            np.savez(folder / "inputs.npz", *inputs.values())
            model.run(inputs, at_end=call % 2 == 0, seconds=0.2)
            has_run = True
    return has_run
