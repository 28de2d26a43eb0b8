"""The error of the float32 element functions: `python -m tests.fuzz.ulps` tries every float32 there is."""

import argparse
import functools
import itertools

import numpy as np

import stepwell
from stepwell.dialects import arith
from stepwell.dialects.graph import Graph
from tests.fuzz.differential import RUNNABLE

MOST_ULPS = {"exp": 1.5, "expm1": 2, "log": 1.5, "log1p": 2, "tanh": 7, "erf": 7}
"""The figures of docs/numerics.md, rounded up."""

SPECIAL = np.array(
    [0, 1e-45, 1e-40, 2**-126, 1, 88.72283, 88.72284, 103.97, 3.4028235e38, np.inf, np.nan], "f4"
)
TARGETS = sorted({RUNNABLE[0], RUNNABLE[-1]})
"""The plainest, which on x86 has no fused multiply-add, and the best."""

_CHUNK = 1 << 15


@functools.cache
def compiled(name, dtype, target=None):
    with Graph() as graph:
        graph.output("y", getattr(arith, name)(graph.input("x", dtype, ["n"])))
    return stepwell.compile(graph.module, target=target, threads=1)


def reference(name, x):
    """In float64. NumPy has no erf, so that one is the C library's, which float64 models call."""
    with np.errstate(all="ignore"):
        return (compiled(name, "float64") if name == "erf" else getattr(np, name))(x.astype(np.float64))


def ulps(actual, exact):
    """Errors in units of the last place of the exact result. Infinite where a special value is wrong."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        is_right = (actual == rounded) & (np.signbit(actual) == np.signbit(rounded))
        is_right |= np.isnan(actual) & np.isnan(rounded)
        unit = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 24, -149))
        is_special = ~np.isfinite(rounded) | ~np.isfinite(actual) | (exact == 0)
        return np.where(is_special, np.where(is_right, 0, np.inf), abs(actual - exact) / unit)


def worst(name, stride, targets):
    """By target, the largest error and its argument, over special values and every `stride`th float."""
    found = dict.fromkeys(targets, (0.0, 0.0))
    starts = range(0, 1 << 32, stride * _CHUNK)
    bits = (np.arange(start, min(start + starts.step, 1 << 32), stride).astype(np.uint32) for start in starts)
    for x in itertools.chain([SPECIAL, -SPECIAL], (chunk.view(np.float32) for chunk in bits)):
        exact = reference(name, x)
        for target in targets:
            errors = ulps(compiled(name, "float32", target)(x), exact)
            found[target] = max(found[target], (float(errors.max()), float(x[errors.argmax()])))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MOST_ULPS))
    parser.add_argument("--stride", type=int, default=1)
    options, is_within = parser.parse_args(), True
    for name in options.names:
        for target, (error, x) in worst(name, options.stride, TARGETS).items():
            print(f"{name} on {target}: {error:.2f} ULP at {x!r}", flush=True)
            is_within &= error <= MOST_ULPS[name]
    raise SystemExit(not is_within)


if __name__ == "__main__":
    main()
