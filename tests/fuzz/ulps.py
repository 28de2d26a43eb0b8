"""The error of the float32 element functions: `python -m tests.fuzz.ulps` tries every float32 there is."""

import argparse
import functools

import numpy as np

import stepwell
from stepwell.dialects import arith
from stepwell.frontends.graph import Graph
from tests.fuzz.differential import RUNNABLE

MOST_ULPS = {
    "exp": 1.5,
    "expm1": 2,
    "log": 1.5,
    "log1p": 2,
    "sin": 0.6,
    "cos": 0.6,
    "asin": 2.5,
    "acos": 1.5,
    "atan": 2,
    "tanh": 7,
    "erf": 7,
    "erfc": 8,
}
"""The figures of docs/numerics.md, rounded up."""

SPECIAL = np.array(
    [0, 1e-45, 1e-40, 2**-126, 1, 88.72283, 88.72284, 103.97, 3.4028235e38, np.inf, np.nan], "f4"
)
TARGETS = sorted({RUNNABLE[0], RUNNABLE[-1]})
"""The plainest, which on x86 has no fused multiply-add, and the best."""

_CHUNK = 1 << 13


@functools.cache
def compiled(name, dtype, target=None):
    with Graph() as graph:
        graph.output("y", getattr(arith, name)(graph.input("x", dtype, ["n"])))
    return stepwell.compile(graph.module, target=target, threads=1)


def reference(name, x):
    """In float64. NumPy has no erf or erfc, so those are the C library's, which float64 models call."""
    return (getattr(np, name, None) or compiled(name, "float64"))(x.astype(np.float64))


def last_place(exact):
    """The distance between the float32 values around each exact result."""
    power_of_two = (exact.view(np.int64) & 0x7FF << 52).view(np.float64)
    return np.maximum(power_of_two * 2.0**-23, 2.0**-149)


def ulps(actual, exact, unit):
    """Errors in units of the exact result's last place. Infinite where a special value is wrong."""
    errors = abs(actual - exact) / unit
    if not (np.isfinite(errors).all() and exact.all()):
        rounded = exact.astype(np.float32)
        is_right = (actual.view(np.int32) == rounded.view(np.int32)) | (np.isnan(actual) & np.isnan(rounded))
        is_special = ~np.isfinite(errors) | (exact == 0)
        errors[is_special] = np.where(is_right, 0, np.inf)[is_special]
    return errors


def floats(stride):
    """The special values, and then every `stride`th float32, in chunks that fit the cache."""
    yield from (SPECIAL, -SPECIAL)
    for start in range(0, 1 << 32, stride * _CHUNK):
        stop = min(start + stride * _CHUNK, 1 << 32)
        yield np.arange(start, stop, stride, np.uint32).view(np.float32)


@np.errstate(all="ignore")
def worst(name, stride, targets):
    """By target, the largest error and its argument."""
    found = dict.fromkeys(targets, (0.0, 0.0))
    for x in floats(stride):
        exact = reference(name, x)
        unit = last_place(exact)
        for target in targets:
            errors = ulps(compiled(name, "float32", target)(x), exact, unit)
            at = errors.argmax()
            found[target] = max(found[target], (float(errors[at]), float(x[at])))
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
