"""Graphs that tempt an optimiser into a wrong rewrite, or into too much work."""

import numpy as np
from onnx import TensorProto as T

from tests.generators.onnx.builder import MAX64, MIN64, f32, i64, scalar
from tests.generators.onnx.table import EXACT, SUMS, case


@case()
def identity_transpose_before_matmul(g):
    """A Transpose whose permutation changes nothing must not flip a square matrix product."""
    a, b, bias = g.given("a", g.rand(5, 5)), g.given("b", g.rand(5, 5)), g.const(g.rand(5))
    g.output(
        g.Add(g.MatMul(g.Transpose(a, perm=[0, 1]), b), bias),
        g.Gemm(a, g.Transpose(b, perm=[0, 1]), bias, transB=1),
        g.Gemm(g.Transpose(a, perm=[1, 0]), b, g.Transpose(b), transA=1, alpha=0.5, beta=2.0),
    )


@case()
def grouped_conv_plus_spatial_constant(g):
    """A constant added after a grouped convolution counts in full, also when it varies over space."""
    x = g.given("x", g.rand(1, 6, 6, 6))
    g.output(
        g.Add(g.Conv(x, g.rand(6, 2, 1, 1), g.rand(6), group=3), g.rand(1, 6, 6, 6)),
        g.Add(g.Conv(x, g.rand(6, 3, 3, 3), group=2, pads=[1] * 4), g.rand(6)),
    )


@case()
def fused_intermediates_are_outputs(g):
    """Values in the middle of fusable chains are also outputs and must hold their own, unfused numbers."""
    conv = g.Conv(g.given("x", g.rand(1, 2, 4, 4)), g.rand(3, 2, 3, 3), pads=[1] * 4)
    norm = g.BatchNormalization(conv, g.rand(3), g.rand(3), g.rand(3), f32(0.5, 1.5, 2))
    product = g.MatMul(g.Flatten(g.Relu(norm)), g.rand(48, 2) / 8)
    g.output(g.Add(product, g.rand(2)), conv, norm, product)


@case()
def cumsum_scaled_by_own_last_element(g):
    """A running total, scaled by its own last element and compared, gives the right bucket when all steps
    are fused.
    """
    weights = g.given("weights", f32([1, 4, 2, 1, 8], [6, 1, 1, 5, 3]))
    total = g.CumSum(g.Div(weights, g.ReduceSum(weights, i64(1))), scalar(1, np.int64))
    share = g.Div(total, g.Slice(total, i64(-1), i64(MAX64), i64(1)))
    below = g.Cast(g.Less(share, g.given("draw", f32([0.4], [0.6]))), to=T.INT64)
    g.output(share, g.ReduceSum(below, i64(1), keepdims=0))


@case()
def zero_pad_before_pool(g):
    """Explicit zero padding wins a MaxPool over negative data and counts in an average, unlike the pool's
    own padding.
    """
    x = g.given("x", -np.abs(g.rand(1, 2, 4, 4)) - 1)
    pads = i64(0, 0, 1, 1, 0, 0, 1, 1)
    g.output(
        g.MaxPool(g.Pad(x, pads), kernel_shape=[3, 3]),
        g.AveragePool(g.Pad(x, pads), kernel_shape=[3, 3], pads=[1] * 4),
    )


@case(tolerance=SUMS)
def shared_weight_two_batch_norms(g):
    """Folding one BatchNormalization into a weight must not alter another convolution that shares the
    weight.
    """
    x, w = g.given("x", g.rand(1, 2, 4, 4)), g.const(g.rand(3, 2, 2, 2))
    for epsilon in (1e-5, 0.1):
        g.output(
            g.BatchNormalization(
                g.Conv(x, w), g.rand(3), g.rand(3), g.rand(3), f32(0.25, 1, 2), epsilon=epsilon
            )
        )
    g.output(g.Conv(x, w))


@case(tolerance=EXACT)
def near_twins_are_not_merged(g):
    """Nodes and constants that look alike but differ in an attribute, operand order, shape or sign of
    zero are not merged.
    """
    x, y = g.given("x", f32([1, -2], [4, 8])), g.given("y", f32([2, 2], [-1, 0.5]))
    g.output(
        g.LeakyRelu(x, alpha=-1.0),
        g.LeakyRelu(x, alpha=-2.0),
        g.Concat(x, y, axis=-1),
        g.Concat(x, y, axis=-2),
        g.Sub(x, y),
        g.Sub(y, x),
        g.Add(x, f32([1, 2])),
        g.Add(x, f32([1], [2])),
        g.Div(x, scalar(0.0)),
        g.Div(x, scalar(-0.0)),
    )


@case()
def value_reread_in_another_order(g):
    """A value read again transposed, reversed or after its own reduction cannot be overwritten in place."""
    y = g.Tanh(g.given("x", g.rand(5, 5)))
    z = g.Sub(y, g.Transpose(y))
    z = g.Add(z, g.Slice(z, i64(-1), i64(MIN64), i64(1), i64(-1)))
    g.output(g.Sub(z, g.ReduceMax(z, axes=[0])), g.ScatterND(y, i64([1, 1]), f32(9)), g.Neg(y))


@case(tolerance=EXACT)
def long_chain(g):
    """A chain of 1200 steps compiles without running out of stack."""
    x, one = g.given("x", f32(1, 2, 3)), g.const(scalar(1))
    for i in range(1200):
        x = g.Neg(x) if i % 7 == 0 else g.Add(x, one)
    g.output(x)


@case(tolerance=SUMS)
def repeated_reuse_does_not_blow_up(g):
    """Forty steps that each use the previous value three times compile without the expression tripling at
    each step.
    """
    x, half = g.given("x", g.rand(2, 4)), g.const(scalar(0.5))
    for _ in range(40):
        x = g.Mul(g.Add(g.Max(x, g.Neg(x)), g.Cos(x)), half)
    g.output(x)
