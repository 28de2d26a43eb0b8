"""`weights=` stores a float model's large weights narrow, and leaves alone those that it would harm."""

import json

import numpy as np
import pytest

import stepwell
from stepwell.dialects import arith, nn, tensor
from stepwell.ir.types import F16, F32, I64
from tests.lowering.test_narrow_weights import stored_bytes

BITS = {"float16": 16, "int8": 8 + 1, "int4": 4 + 1}
"""For each weight, with its share of a scale."""


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def rounded(rows, kind):
    """The formula in docs/numerics.md, along the last axis."""
    if kind == "float16":
        return rows.astype(np.float16).astype(float)
    limit = {"int8": 128, "int4": 8}[kind]
    parts = []
    for start in range(0, rows.shape[-1], 32):
        block = rows[..., start : start + 32]
        scale = np.take_along_axis(block, np.abs(block).argmax(-1, keepdims=True), -1) / -limit
        parts.append(np.minimum(np.round(block / scale), limit - 1) * scale.astype(float))
    return np.concatenate(parts, -1)


def layer(weights, repeats=1):
    with stepwell.Graph() as graph:
        x, stored = graph.input("x", F32, ["rows", len(weights)]), tensor.constant(weights)
        for _ in range(repeats):
            x = nn.matmul(x, arith.cast(stored, F32))
        graph.output("y", x)
    return graph.module


def lookup(table):
    with stepwell.Graph() as graph:
        graph.output("y", nn.take(tensor.constant(table), graph.input("ids", I64, ["batch", "n"]), axis=0))
    return graph.module


def bits_each(module, kind, weights):
    return 8 * stored_bytes(stepwell.import_model(module, weights=kind)) / weights.size


@pytest.mark.parametrize(
    ("kind", "depth", "stored_as"),
    [*((kind, 256, kind) for kind in BITS), ("int4", 264, "int4"), ("int4", 259, "int8")],
)
def test_a_product_has_the_rounded_weights(kind, depth, stored_as):
    weights = normal(depth, 384) * np.exp(normal(depth, 1, seed=1))
    assert bits_each(layer(weights), kind, weights) == pytest.approx(BITS[stored_as], rel=0.04)
    model = stepwell.compile(layer(weights), weights=kind)
    for rows in 1, 50:
        x = normal(rows, depth, seed=rows)
        np.testing.assert_allclose(model(x), x @ rounded(weights.T, stored_as).T, atol=2e-4)


@pytest.mark.parametrize("kind", BITS)
def test_a_table_has_the_rounded_rows_and_is_never_widened_whole(kind):
    table, ids = normal(1400, 120), np.array([[1399, 0, 7], [7, -1, 33]])
    assert bits_each(lookup(table), kind, table) == pytest.approx(BITS[kind], rel=0.04)
    module = stepwell.import_model(lookup(table), weights=kind)
    ops = stepwell.Pipeline.default().until("place").run(module).body.walk()
    assert not any(op.name == "memory.allocate" and 1400 in op.result.shape for op in ops)
    np.testing.assert_allclose(stepwell.compile(module)(ids), rounded(table, kind)[ids], rtol=1e-6)
    np.testing.assert_allclose(stepwell.evaluate(module, {"ids": ids})[0], rounded(table, kind)[ids], 1e-6)


@pytest.mark.parametrize(("channels", "size", "bits"), [(96, 3, 5), (3, 16, 8)])
def test_a_convolution_stays_narrow(channels, size, bits):
    weights, x = normal(96, channels, size, size), normal(1, channels, 24, 24, seed=1)
    with stepwell.Graph() as graph:
        graph.output("y", nn.conv(graph.input("x", F32, x.shape), tensor.constant(weights)))
    assert bits_each(graph.module, "int4", weights) == pytest.approx(bits, rel=0.04)
    if channels == 3:  # one scale serves the whole filter
        rows = weights.reshape(96, -1)
        scales = rows[range(96), np.abs(rows).argmax(1)].reshape(96, 1, 1, 1) / -128
        expected = np.minimum(np.round(weights / scales), 127) * scales.astype(float)
    else:
        expected = np.moveaxis(rounded(np.moveaxis(weights, 1, -1), "int4"), -1, 1)
    windows = np.lib.stride_tricks.sliding_window_view(x, (size, size), (2, 3))
    y = stepwell.compile(graph.module, weights="int4")(x)
    np.testing.assert_allclose(y, np.einsum("nchwij,ocij->nohw", windows, expected, optimize=True), atol=3e-4)


def test_layers_that_share_weights_have_them_rounded_once():
    weights = normal(288, 288)
    module = stepwell.import_model(layer(weights, repeats=3), weights="int4")
    ops = stepwell.Pipeline.default().until("narrow-weights").run(module).body.walk()
    assert [op.result.shape for op in ops if op.name == "tensor.constant"] == [(288, 288), (9, 288)]


def test_float16_weights_are_narrowed_further():
    weights = normal(256, 384).astype(F16)
    assert bits_each(layer(weights), "int4", weights) < 5.3


def test_blocks_of_zeros_stay_zeros():
    weights = normal(256, 384)
    weights[:32] = 0
    x = np.eye(32, 256, dtype=np.float32)
    assert not stepwell.evaluate(stepwell.import_model(layer(weights), weights="int4"), {"x": x})[0].any()


@pytest.mark.parametrize(
    ("kind", "column"),
    [("float16", 7e4), ("float16", 1e-6), ("float16", np.inf), ("int8", np.nan), ("int4", -np.inf)],
)
def test_weights_that_the_type_cannot_hold_stay(kind, column):
    weights = normal(256, 384)
    weights[:, 5] = column
    assert bits_each(layer(weights), kind, weights) >= 32


def test_small_weights_and_tables_of_positions_stay():
    small = normal(256, 256)
    assert bits_each(layer(small), "int4", small) >= 32
    cosines = np.cos(np.arange(4096)[:, None] * 1e4 ** -(np.arange(32) / 32)).astype(F32)
    assert bits_each(lookup(cosines), "int4", cosines) >= 32


def test_the_option_lasts_through_text_and_other_options(tmp_path):
    weights = normal(256, 384)
    stepwell.import_model(layer(weights), weights="int4").save(tmp_path / "m.ir")
    module = stepwell.import_model(tmp_path / "m.ir", shapes={"x": (2, 256)})
    assert 8 * stored_bytes(module) < 6 * weights.size


def test_wrong_or_late_options_are_refused(cli):
    module = layer(normal(4, 4))
    with pytest.raises(stepwell.OptionError, match='"float16", "int8", "int4"'):
        stepwell.compile(module, weights="int3")
    with pytest.raises(stepwell.OptionError, match="cannot be changed"):
        stepwell.compile(stepwell.Pipeline.default().until("narrow-weights").run(module), weights="int8")
    module.save("m.ir")
    assert cli("run", "m.ir", "--weights", "int3").status == 2


def test_check_reports_the_change(cli):
    weights, x = normal(256, 384), normal(2, 256, seed=1)
    layer(weights).save("m.ir")
    np.save("x.npy", x)
    result = cli("check", "m.ir", "-i", "x=x.npy", "--weights", "int4", "--json")
    assert result.status == 0
    report = json.loads(result.out)["weights"]
    assert (report["bytes_before"], report["bytes_after"]) == (weights.nbytes, weights.size * 5 // 8)
    y = x @ weights
    change = x @ rounded(weights.T, "int4").T - y
    assert report["outputs"] == [
        {
            "name": "y",
            "largest_change": pytest.approx(np.abs(change).max() / np.abs(y).max(), rel=1e-3),
            "rms_change": pytest.approx(np.linalg.norm(change) / np.linalg.norm(y), rel=1e-3),
        }
    ]
    assert "from 0.39 MB to 0.06 MB" in cli("check", "m.ir", "--weights", "int4").out
