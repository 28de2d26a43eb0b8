"""The list of cases. Each is a function, whose defaults say what its inputs are."""

import inspect
from dataclasses import dataclass

import numpy as np

CASES = []


@dataclass(frozen=True)
class Given:
    """Random numbers in a shape as JAX spells it. Integers lie in `range(low, high)`."""

    shape: str
    dtype: str = "float32"
    low: int = 0
    high: int = 10

    def draw(self, rng, sizes):
        shape = eval(f"[{self.shape}]", dict(sizes))
        if np.dtype(self.dtype).kind == "f":
            return np.asarray(rng.standard_normal(shape).round(2), self.dtype)
        return np.asarray(rng.integers(self.low, self.high, shape), self.dtype)


def case(*runs, form="model.mlirbc", rtol=1e-4, atol=1e-5):
    """Each run gives the symbolic sizes of one call. `form` is the file: portable bytecode, or text."""

    def add(function):
        inputs = {
            name: parameter.default for name, parameter in inspect.signature(function).parameters.items()
        }
        CASES.append((function, inputs, runs or [{}], {"model": form, "rtol": rtol, "atol": atol}))

    return add
