"""Attention, written as separate ops in the ways that exporters write it."""

import math

import numpy as np
import pytest

import stepwell
from stepwell.dialects import arith, nn, tensor
from stepwell.frontends import idioms
from stepwell.ir import dims
from stepwell.ir.types import F32, I64

HEADS, GROUPS, DEPTH, LONGEST = 4, 2, 16, 300


def is_seen(scores):
    rows, columns = shape = scores.shape[-2:]
    return nn.positions(shape, 1) <= nn.positions(shape, 0) + arith.scalar(columns - rows, I64)


def cut_from_a_table(scores):
    rows, columns = scores.shape[-2:]
    table = tensor.constant(np.tri(LONGEST, dtype=bool))
    return arith.where(idioms.box(table, [columns - rows, 0], [rows, columns]), scores, -math.inf)


MASKS = {
    "chosen": lambda scores: arith.where(is_seen(scores), scores, -math.inf),
    "negated": lambda scores: arith.where(~is_seen(scores), -math.inf, scores),
    "added": lambda scores: scores + arith.where(is_seen(scores), arith.scalar(0, F32), -math.inf),
    "table": cut_from_a_table,
}


def attention(mask):
    with stepwell.Graph() as graph:
        q = graph.input("q", F32, [HEADS, "queries", DEPTH])
        k, v = (nn.with_heads(graph.input(name, F32, [GROUPS, "keys", DEPTH]), HEADS) for name in "kv")
        weights = nn.softmax(mask(nn.matmul(q, nn.move_axis(k, -1, -2)) * 0.25))
        graph.output("y", nn.matmul(weights, v))
    return graph.module


def causal_formula(q, k, v):
    k, v = (np.repeat(x.astype(float), HEADS // GROUPS, axis=0) for x in (k, v))
    weights = np.exp(q @ k.swapaxes(1, 2) / 4) * np.tri(q.shape[1], k.shape[1], k.shape[1] - q.shape[1])
    return weights / weights.sum(axis=-1, keepdims=True) @ v


def ops_after(name, module):
    return list(stepwell.Pipeline.default().until(name).run(module).body.walk())


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_causal_attention_gives_the_formula_at_any_length(mask):
    model, rng = stepwell.compile(attention(mask)), np.random.default_rng(0)
    for queries, keys in (1, 1), (1, 77), (3, 40), (65, 65), (150, LONGEST):
        q = rng.standard_normal((HEADS, queries, DEPTH), np.float32)
        k, v = rng.standard_normal((2, GROUPS, keys, DEPTH), np.float32)
        np.testing.assert_allclose(model(q, k, v), causal_formula(q, k, v), atol=2e-6)


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_the_maximum_the_total_and_the_product_stop_at_the_mask(mask):
    ops = ops_after("attention", attention(mask))
    _, *after_scores = (op for op in ops if op.name in ("tensor.reduce", "tensor.contract"))
    assert [op.operands[0].op.name for op in after_scores] == ["kernel.band"] * 3


def test_heads_that_share_their_keys_are_rows_of_one_product():
    products = [op for op in ops_after("pack", attention(MASKS["chosen"])) if op.name == "kernel.matmul"]
    assert [op.operands[1].shape[0] for op in products] == [GROUPS, GROUPS]


def test_a_mask_that_is_an_input_hides_nothing_in_advance():
    with stepwell.Graph() as graph:
        scores, mask = (graph.input(name, F32, ["n", "n"]) for name in ("scores", "mask"))
        graph.output("y", nn.matmul(nn.softmax(scores + mask), scores))
    assert not any(op.name == "kernel.band" for op in ops_after("attention", graph.module))


@pytest.mark.parametrize("mask", [lambda scores: scores, *MASKS.values()], ids=["none", *MASKS])
def test_neither_scores_nor_repeated_keys_are_stored(mask):
    blocks = [op.result for op in ops_after("place", attention(mask)) if op.name == "memory.allocate"]
    assert [block.shape for block in blocks if block.rank > 1] == [(HEADS, dims.symbol("queries"), DEPTH)]


def test_the_named_op_is_the_same_one_kernel():
    with stepwell.Graph() as graph:
        q = graph.input("q", F32, [HEADS, "queries", DEPTH])
        k, v = (graph.input(name, F32, [GROUPS, "keys", DEPTH]) for name in "kv")
        graph.output("y", nn.attention(q, k, v, causal_past=k.shape[1] - q.shape[1]))
    assert (
        sum(op.name == "memory.allocate" and op.result.rank > 1 for op in ops_after("place", graph.module))
        == 1
    )
    assert sum(op.name == "kernel.band" for op in ops_after("attention", graph.module)) == 3
    q, k, v = (np.random.default_rng(0).standard_normal((n, 70, DEPTH), F32) for n in (HEADS, GROUPS, GROUPS))
    np.testing.assert_allclose(
        stepwell.compile(graph.module)(q[:, :9], k, v), causal_formula(q[:, :9], k, v), atol=2e-6
    )


@pytest.mark.parametrize(("queries", "keys"), [("queries", "keys"), ("n", "n"), (512, 4096), (4096, 4096)])
def test_scores_are_not_stored_because_the_values_are_computed_late(queries, keys):
    with stepwell.Graph() as graph:
        q = graph.input("q", F32, [HEADS, queries, DEPTH])
        k, v = (graph.input(name, F32, [HEADS, keys, DEPTH]) for name in "kv")
        weights = nn.softmax(nn.matmul(q, nn.move_axis(k, -1, -2)))
        graph.output("y", nn.matmul(weights, arith.erf(v)))
    blocks = [op.result for op in ops_after("place", graph.module) if op.name == "memory.allocate"]
    assert weights.shape not in [block.shape for block in blocks]


def self_attention(causal_past):
    with stepwell.Graph() as graph:
        q = graph.input("q", F32, [HEADS, "length", DEPTH])
        k, v = (graph.input(name, F32, [GROUPS, "length", DEPTH]) for name in "kv")
        graph.output("y", nn.attention(q, k, v, causal_past=causal_past))
    return graph.module


def test_keys_and_values_are_packed_once_unless_they_may_be_a_cache():
    def are_packed(module):
        return [op["padded"] for op in ops_after("pack", module) if op.name == "kernel.matmul"]

    assert are_packed(self_attention(None)) == [True, True]
    assert are_packed(attention(MASKS["chosen"])) == [False, False]
    (chain,) = [op for op in ops_after("chain", self_attention(None)) if op.name == "kernel.chain"]
    assert sum(op.name == "kernel.group" for op in chain.walk()) == 4


def test_packed_keys_give_the_formula_at_any_length():
    model, rng = stepwell.compile(self_attention(0)), np.random.default_rng(0)
    for length in 1, 2, 15, 16, 17, 65, LONGEST:
        q, k, v = (rng.standard_normal((n, length, DEPTH), F32) for n in (HEADS, GROUPS, GROUPS))
        np.testing.assert_allclose(model(q, k, v), causal_formula(q, k, v), atol=2e-6)


def test_one_head_cannot_have_the_keys_of_two():
    with pytest.raises(stepwell.ModelError, match="1 heads cannot share 2 groups"), stepwell.Graph() as graph:
        keys = graph.input("k", F32, [2, 5, DEPTH])
        nn.attention(graph.input("q", F32, [1, 3, DEPTH]), keys, keys)
