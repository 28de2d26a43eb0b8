"""Faults that the fuzzers found, each in its smallest form."""

import numpy as np
import pytest

import stepwell
from stepwell.dialects import arith, nn, tensor
from stepwell.driver.job import Job
from stepwell.frontends.graph import Graph
from stepwell.ir.types import I32, I64
from tests.fuzz.guards import GuardedModel


def check(function, *arrays, sizes=None):
    """Compare fenced native code with the evaluator. `sizes` gives the inputs' shapes, with names."""
    inputs = {f"x{k}": array for k, array in enumerate(arrays)}
    shapes = sizes or [array.shape for array in arrays]
    with Graph() as graph:
        values = map(graph.input, inputs, [array.dtype for array in arrays], shapes)
        graph.output("y", function(*values))
    model, (expected,) = (
        GuardedModel(Job(graph.module), graph.module.copy()),
        stepwell.evaluate(graph.module, inputs),
    )
    for at_end in (True, False):
        np.testing.assert_array_equal(model.run(inputs, at_end=at_end)[0], expected, strict=True)


def numbers(*shape, dtype=np.float32):
    return (np.arange(np.prod(shape)).reshape(shape) % 11 - 5).astype(dtype)


@pytest.mark.parametrize("rows", [0, "n"])
def test_a_gather_from_an_empty_axis_gives_zeros(rows):
    def gather(x, indices):
        return tensor.gather(x, tensor.spread(indices, [3, 9], [0]), axes=[None, 1])

    check(gather, numbers(0, 9), numbers(3, dtype=np.int64), sizes=[[rows, 9], [3]])


def test_constants_can_scale_and_shift_an_empty_product():
    def layer(x, row):
        product = nn.matmul(x, tensor.constant(numbers(5, 4))) * tensor.constant(numbers(4))
        shifts = (tensor.broadcast_to(value, product.shape) for value in (tensor.constant(numbers(4)), row))
        return product + arith.mul(*shifts)

    check(layer, numbers(0, 5), numbers(4))


@pytest.mark.parametrize("shape", [[6, 35], ["rows", "columns"]], ids=str)
def test_a_long_chain_of_shuffles_neither_overflows_nor_takes_for_ever(shape):
    def shuffle(x):
        for _ in range(20):
            x = nn.reshape(nn.transpose(x, order=[1, 0]), shape=x.shape)
        return x

    check(shuffle, numbers(6, 35), sizes=[shape])


def test_a_long_chain_of_reflections_does_not_take_for_ever():
    def reflect(x):
        for _ in range(20):
            x = nn.pad(x, low=[1], high=[1], mode="reflect")
        return x

    check(reflect, numbers(6), sizes=[["n"]])


def test_a_hash_of_a_shape_wraps_around():
    def hashed(x):
        return arith.cast(arith.maximum(nn.shape_of(x, I32) * 1103515245 + 12345, 0), I64)

    check(hashed, numbers(3, 5), sizes=[["n", "m"]])


def test_long_arithmetic_on_a_shape_does_not_take_for_ever():
    def stirred(x):
        sizes = nn.shape_of(x)
        for k in range(30):
            sizes = arith.maximum(sizes - nn.flip(sizes, axes=[0]) + 3, arith.minimum(sizes, k))
        return sizes

    check(stirred, numbers(3, 5), sizes=[["n", "m"]])


def test_an_open_size_is_found_beside_a_size_of_zero():
    with Graph() as graph:
        graph.output("y", nn.reshape(graph.input("x", np.float32, ["n", 3]), shape=[0, -1]))
    assert stepwell.compile(graph.module)(numbers(0, 3)).shape == (0, 3)
