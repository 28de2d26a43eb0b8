"""Large weights stay as narrow as the model stores them, as far as the registers."""

import numpy as np
import pytest

import stepwell
from stepwell.dialects import arith, nn, tensor
from stepwell.ir.types import F16, F32, I8, I64, U8, dtype_named
from stepwell.lowering.products import packing

COLUMNS, BLOCKS, BLOCK = 300, 12, 32
DEPTH = BLOCKS * BLOCK
KINDS = {
    "uint2": (2, U8, 0, 4),
    "uint4": (4, U8, 0, 16),
    "int4": (4, I8, -8, 8),
    "int8": (8, I8, -128, 128),
    "float16": (16, F16, -1000, 1000),
    "bfloat16": (16, dtype_named("bf16"), -100, 100),
}


def weights_of(dtype, least, stop):
    """[columns, depth], as ops on stored numbers and scales, and as float64."""
    rng = np.random.default_rng(0)
    stored = rng.integers(least, stop, (COLUMNS, BLOCKS, BLOCK)).astype(dtype)
    scales = (rng.random((COLUMNS, BLOCKS, 1)) / stop).astype(F32)
    real = (arith.cast(tensor.constant(stored), F32) - 1) * tensor.constant(scales)
    exact = (stored.astype(float) - 1) * scales
    return nn.reshape(real, shape=[COLUMNS, DEPTH]), exact.reshape(COLUMNS, DEPTH)


def stored_bytes(module):
    ops = stepwell.Pipeline.default().until("place").run(module).body.walk()
    return sum(op.result.constant.nbytes for op in ops if op.name == "tensor.constant")


@pytest.mark.parametrize(("bits", "dtype", "least", "stop"), KINDS.values(), ids=KINDS)
def test_a_product_keeps_its_weights_narrow_for_one_row_and_for_many(bits, dtype, least, stop):
    with stepwell.Graph() as graph:
        weights, exact = weights_of(dtype, least, stop)
        x = graph.input("x", F32, ["rows", DEPTH])
        graph.output("y", nn.matmul(x, nn.transpose(weights, order=[1, 0])))
    assert stored_bytes(graph.module) < 1.1 * exact.size * (bits + 32 / BLOCK) / 8
    model = stepwell.compile(graph.module)
    for rows in 0, 1, 3, 4, 50, 200:
        x = np.random.default_rng(rows).standard_normal((rows, DEPTH), np.float32)
        np.testing.assert_allclose(model(x), x @ exact.T, atol=1e-4)


def test_one_row_scales_its_sums_and_needs_no_zero_point_for_the_middle_one():
    stored = np.random.default_rng(0).integers(0, 16, (DEPTH, COLUMNS), U8)
    scales = np.linspace(1, 2, COLUMNS, dtype=F32)
    with stepwell.Graph() as graph:
        weights = (arith.cast(tensor.constant(stored), F32) - 8) * tensor.constant(scales)
        graph.output("y", nn.matmul(graph.input("x", F32, [1, DEPTH]), weights))
    text = str(stepwell.Pipeline.default().until("schedule").run(graph.module))
    assert "scales_sums = true" in text
    assert "arith.sub" not in text and "arith.add" not in text
    x = np.random.default_rng(1).integers(-3, 4, (1, DEPTH)).astype(F32)
    np.testing.assert_allclose(stepwell.compile(graph.module)(x), x @ (stored - 8.0) * scales, atol=1e-3)


@pytest.mark.parametrize("dtype", [F32, F16])
def test_layers_that_share_their_weights_share_the_packed_ones(dtype):
    stored = (np.random.default_rng(0).standard_normal((288, 288)) / 17).astype(dtype)
    with stepwell.Graph() as graph:
        x, weights = graph.input("x", F32, ["rows", 288]), arith.cast(tensor.constant(stored), F32)
        graph.output("y", nn.matmul(nn.matmul(nn.matmul(x, weights), weights), weights))
    assert stored_bytes(graph.module) == stored.nbytes
    x = np.eye(5, 288, dtype=F32)
    expected = x @ np.linalg.matrix_power(stored.astype(float), 3)
    np.testing.assert_allclose(stepwell.compile(graph.module)(x), expected, atol=1e-5)


def test_a_table_is_widened_only_where_it_is_looked_up():
    with stepwell.Graph() as graph:
        table, exact = weights_of(I8, -128, 128)
        graph.output("y", nn.take(table, graph.input("ids", I64, ["n"]), axis=0))
    assert stored_bytes(graph.module) < 1.2 * exact.size
    blocks = stepwell.Pipeline.default().until("place").run(graph.module).body.walk()
    assert not any(op.name == "memory.allocate" and op.result.size == exact.size for op in blocks)
    ids = np.array([299, 0, 7, 7])
    np.testing.assert_allclose(stepwell.compile(graph.module)(ids), exact[ids], rtol=1e-6)


def rounded_by_block(x):
    blocks = x.reshape(len(x), BLOCKS, BLOCK)
    steps = np.abs(blocks).max(axis=2, keepdims=True, initial=1e-30) / np.float32(32767)
    return (np.rint(blocks / steps) * steps.astype(float)).reshape(x.shape)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_rows_in_blocks_meet_the_weights_in_dot_instructions(bits, has_zero_points):
    rng = np.random.default_rng(0)
    stored = rng.integers(0, 2**bits, (COLUMNS, BLOCKS, BLOCK), U8)
    zeros = rng.integers(0, 2**bits, (COLUMNS, BLOCKS, 1), U8) if has_zero_points else np.uint8(2**bits // 2)
    scales = rng.random((COLUMNS, BLOCKS, 1), F32) / 2**bits
    with stepwell.Graph() as graph:
        centred = arith.cast(tensor.constant(stored), F32) - arith.cast(tensor.constant(zeros), F32)
        weights = nn.reshape(centred * tensor.constant(scales), shape=[COLUMNS, DEPTH])
        x = nn.round_blocks(graph.input("x", F32, ["rows", DEPTH]), block=BLOCK)
        graph.output("y", nn.matmul(x, nn.transpose(weights, order=[1, 0])))
    assert any(op.name == "loop.dot" for op in stepwell.Pipeline.default().run(graph.module).body.walk())
    assert stored_bytes(graph.module) < 1.1 * stored.size * (bits + (32 + 32 * has_zero_points) / BLOCK) / 8
    model, exact = (
        stepwell.compile(graph.module),
        ((stored - zeros.astype(float)) * scales).reshape(COLUMNS, -1),
    )
    for rows in 0, 1, 3, 4, 200:
        x = rng.standard_normal((rows, DEPTH), F32)
        x[:, :BLOCK] = 0
        np.testing.assert_allclose(model(x), rounded_by_block(x) @ exact.T, atol=2e-5)
    x[5, 70], x[6, 70] = np.nan, np.inf
    assert (~np.isfinite(model(x))).sum(axis=1).tolist() == [COLUMNS * (k in (5, 6)) for k in range(200)]


def test_a_block_whose_sum_would_overflow_is_not_summed_at_once():
    with stepwell.Graph() as graph:
        weights = arith.cast(tensor.constant(np.full((1024, 80), 255, U8)), F32) * 0.5
        graph.output("y", nn.matmul(nn.round_blocks(graph.input("x", F32, [1, 1024]), block=1024), weights))
    np.testing.assert_allclose(
        stepwell.compile(graph.module)(np.ones((1, 1024), F32)), 1024 * 127.5, rtol=1e-6
    )


@pytest.mark.parametrize("kind", ["float32", "int4", "int4 with rounded rows"])
def test_a_table_that_is_tied_to_an_output_layer_is_stored_once(kind):
    rng, words = np.random.default_rng(0), 1500
    packed = rng.integers(0, 256, (words, DEPTH // 2), U8)
    scales = rng.random((words, BLOCKS), F32) / 8
    fields = np.stack([packed & 15, packed >> 4], axis=-1).reshape(words, BLOCKS, BLOCK)
    exact = ((fields - np.float32(8)) * scales[..., None]).reshape(words, DEPTH)
    stored = [exact] if kind == "float32" else [packed, scales]

    def widened(rows, scales=None):
        if scales is None:
            return rows
        fields = (nn.unsqueeze(rows, axes=[2]) >> tensor.constant([0, 4], U8)) & 15
        blocks = arith.cast(nn.reshape(fields, shape=[rows.shape[0], BLOCKS, BLOCK]), F32) - 8
        return nn.reshape(blocks * nn.unsqueeze(scales, axes=[2]), shape=[rows.shape[0], DEPTH])

    with stepwell.Graph() as graph:
        ids = graph.input("ids", I64, ["n"])
        x = widened(*(nn.take(tensor.constant(array.copy()), ids, axis=0) for array in stored))
        graph.output("x", x)
        x = nn.round_blocks(x, block=BLOCK) if "rounded" in kind else x
        graph.output("y", nn.matmul(x, nn.transpose(widened(*map(tensor.constant, stored)), order=[1, 0])))
    model, ids = stepwell.compile(graph.module), np.array([1499, 0, 7, 7, 800])
    assert model._program.weights.nbytes < 1.05 * sum(array.nbytes for array in stored)
    x, y = model(ids)
    np.testing.assert_array_equal(x, exact[ids])
    np.testing.assert_allclose(y, exact[ids] @ exact.T.astype(float), atol=1e-3)


def test_a_table_that_differs_from_the_weights_in_one_number_keeps_it():
    weights = np.random.default_rng(0).standard_normal((2000, 32), F32)
    table = weights.copy()
    table[-1, -1] = 7
    with stepwell.Graph() as graph:
        x = nn.take(tensor.constant(table), graph.input("ids", I64, ["n"]), axis=0)
        graph.output("x", x)
        graph.output("y", nn.matmul(x, tensor.constant(weights.T)))
    np.testing.assert_array_equal(stepwell.compile(graph.module)([1999])[0], table[-1:])


def test_weights_that_take_several_sweeps_to_pack_are_still_shared(monkeypatch):
    monkeypatch.setattr(packing, "_LEAST_SWEPT_BYTES", 1)
    first, second = np.random.default_rng(0).standard_normal((2, 48, 48), F32) / 7
    with stepwell.Graph() as graph:
        x, a, b = graph.input("x", F32, ["rows", 48]), tensor.constant(first), tensor.constant(second)
        graph.output("y", x @ a @ b @ a)
    assert stored_bytes(graph.module) == first.nbytes + second.nbytes
    np.testing.assert_allclose(
        stepwell.compile(graph.module)(np.eye(48, dtype=F32)), first @ second @ first, atol=1e-5
    )


@pytest.mark.parametrize(("zero_points", "subtractions"), [(np.zeros(512), 0), (np.arange(512) % 2, 1)])
def test_zero_points_that_are_all_zero_cost_nothing(zero_points, subtractions):
    stored = np.random.default_rng(0).integers(-100, 100, (256, 512), np.int8)
    grid = np.full(512, 0.5, np.float32), zero_points.astype(np.int8)
    with stepwell.Graph() as graph:
        weights = nn.dequantize(*map(tensor.constant, (stored, *grid)))
        graph.output("y", nn.matmul(graph.input("x", np.float32, [1, 256]), weights))
    packed = stepwell.Pipeline.default().until("pack").run(graph.module)
    assert sum(op.name == "arith.sub" for op in packed.walk()) == subtractions
    x = np.ones((1, 256), np.float32)
    np.testing.assert_array_equal(stepwell.compile(graph.module)(x), x @ (stored - zero_points) / 2)
