"""What the cases are made of: their register, seeded values, and options that recur."""

import zlib

import numpy as np

from tests.generators.tflite.builder import constant

EXACT, CLOSE, ONE_STEP = (0, 0), (1e-4, 1e-5), (0, 1)  # (rtol, atol)
SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
CASES = {}
rng = np.random.default_rng()


def seed(name):
    """Give a case numbers of its own, whichever others are written."""
    rng.bit_generator.state = np.random.PCG64(zlib.crc32(name.encode())).state


def case(tolerance, runs=1, kernels="reference"):
    """Register a function that fills a graph, and returns any subgraphs. Its docstring describes the case."""
    return lambda build: CASES.setdefault(build.__name__, (build, tolerance, runs, kernels))


def values(type, *shape):
    if type == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if type.startswith("float"):
        return np.asarray(rng.uniform(-2, 2, shape), type)
    limits = np.iinfo(type)
    low, high = (limits.min, limits.max) if limits.bits <= 16 else (max(limits.min, -9), 9)
    return np.asarray(rng.integers(low, high, shape, endpoint=True), type)


def floats(*shape):
    return values("float32", *shape)


def weights(*shape, scale=0.01, axis=None):
    """Symmetric int8 weights, with a scale for each position on `axis`."""
    data = np.maximum(values("int8", *shape), -127)
    return constant(data, (scale, 0) if axis is None else (scale * rng.uniform(0.5, 1, shape[axis]), 0, axis))


def bias_for(x, kernel, count, type="int32"):
    scales = x.grid[0] * np.float32(kernel.grid[0])
    return constant(rng.integers(-3000, 3000, count).astype(type), (scales, 0))


def window(padding, size, stride, **fields):
    strides = {"StrideH": stride[0], "StrideW": stride[1]}
    sizes = {"FilterHeight": size[0], "FilterWidth": size[1]} if size else {}
    return {"Padding": padding, **strides, **sizes, **fields}
