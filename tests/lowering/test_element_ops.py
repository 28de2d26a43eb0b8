"""Element ops in native code, at the values where they go wrong."""

import ml_dtypes
import numpy as np
import pytest

import stepwell
from stepwell.dialects import arith
from stepwell.frontends.graph import Graph
from stepwell.ir.core import DEFINITIONS
from stepwell.ir.types import BOOL, DTYPE_NAMES, F16, F32, F64, U16, dtype_named, is_float, is_integer
from tests.fuzz import ulps

DTYPES = {name: dtype_named(name) for name in sorted(DTYPE_NAMES)}
EXACT_UNARY = ["neg", "abs", "not", "round", "floor", "ceil", "trunc", "sqrt"]
EXACT_BINARY = [
    "add",
    "sub",
    "mul",
    "div",
    "rem",
    "max",
    "min",
    "equal",
    "less",
    "less_equal",
    "and",
    "or",
    "xor",
    "shift_left",
    "shift_right",
]


def edge_values(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if is_integer(dtype):
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        numbers = {
            low,
            low + 1,
            -2,
            -1,
            0,
            1,
            2,
            3,
            7,
            bits - 1,
            bits,
            bits + 1,
            high // 2 + 1,
            high - 1,
            high,
        }
        return np.array(sorted(n for n in numbers if n >= low), dtype)
    limits = ml_dtypes.finfo(dtype)
    numbers = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 1.5, 2.5, 7, 100.25, limits.max, np.inf]
    return np.array([sign * float(n) for n in numbers for sign in (1, -1)] + [np.nan]).astype(dtype)


def assert_native_is_evaluated(module, inputs):
    native, evaluated = stepwell.compile(module), stepwell.evaluate(module, inputs)
    for spec, actual, expected in zip(native.outputs, native.run(inputs), evaluated, strict=True):
        wide = F64 if is_float(actual.dtype) else actual.dtype
        np.testing.assert_array_equal(actual.astype(wide), expected.astype(wide), spec.name)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_exact_ops_agree_with_numpy_at_the_edges(dtype):
    a, b = (grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype)))
    with Graph() as graph:
        operands = [graph.input(name, dtype, a.shape) for name in "ab"]
        for name in EXACT_UNARY + EXACT_BINARY + ["pow"] * is_integer(dtype):
            try:
                graph.output(name, DEFINITIONS[f"arith.{name}"].build(*operands[: 2 - (name in EXACT_UNARY)]))
            except stepwell.ModelError as error:
                assert "is not defined for" in str(error)
        for name, other in DTYPES.items():
            if not (is_float(dtype) and is_integer(other)):
                graph.output(f"as {name}", arith.cast(operands[0], other))
    assert_native_is_evaluated(graph.module, {"a": a, "b": b})


@pytest.mark.parametrize("name", ulps.MOST_ULPS)
def test_a_float32_function_is_as_accurate_as_the_docs_say(name):
    for target, (error, x) in ulps.worst(name, 16411, ulps.TARGETS).items():
        assert error <= ulps.MOST_ULPS[name], (target, x)


@pytest.mark.parametrize("dtype", [F16, DTYPES["bf16"]], ids=str)
def test_every_16_bit_float_widens_exactly_and_its_neighbours_round_to_even(dtype):
    with Graph() as graph:
        graph.output("wide", arith.cast(graph.input("half", dtype, ["n"]), F32))
        graph.output("narrow", arith.cast(graph.input("single", F32, ["m"]), dtype))
    halves = np.arange(1 << 16).astype(U16).view(dtype)
    with np.errstate(all="ignore"):
        values = halves.astype(F32)
        ties = values[:-1] + (values[1:] - values[:-1]) / 2
        singles = np.concatenate([values, ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
        singles = np.append(singles, np.array([65519.996, 65520, 3.4e38], F32))
        wide, narrow = stepwell.compile(graph.module)(halves, singles)
        np.testing.assert_array_equal(wide, values)
        np.testing.assert_array_equal(narrow.astype(F32), singles.astype(dtype).astype(F32))


def test_a_logistic_has_a_shorter_exp_with_the_same_bits():
    def module_of(function):
        with stepwell.Graph() as graph:
            graph.output("y", function(graph.input("x", np.float32, [4096])))
        return graph.module

    power, logistic = module_of(arith.exp), module_of(lambda x: arith.exp(x) + 1)
    x = np.float32([np.nan, np.inf, -np.inf, 88.72, 88.73, *np.linspace(-120, 120, 4091)])
    np.testing.assert_array_equal(stepwell.compile(logistic)(x), stepwell.compile(power)(x) + 1)
    short, long = (len(list(stepwell.Pipeline.default().run(module).walk())) for module in (logistic, power))
    assert short < long
