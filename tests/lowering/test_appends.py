"""A state that calls append to keeps spare rows, so that they write only the new ones."""

import copy

import numpy as np
import pytest

import stepwell
from stepwell.dialects import flow, nn, tensor
from stepwell.ir.types import F16, F32, I64

STATE = {"past": "present"}


def concatenating(dtype=F32):
    """It gives all the rows so far, and fails after the append unless `is_fine` is 1."""
    with stepwell.Graph() as graph:
        new, past = graph.input("new", dtype, ["b", "n", 3]), graph.input("past", dtype, ["b", "length", 3])
        present = nn.concat(past, new, axis=1)
        graph.output("all", -present)
        flow.require(tensor.to_dim(graph.input("is_fine", I64, [])) >= 1, "it is not fine")
        graph.output("present", present)
    return graph.module


def blocks_of(model):
    return {name: kept.block.address for name, kept in model._state.tensors.items()}


@pytest.mark.parametrize("dtype", [F32, F16])
@pytest.mark.parametrize("seed", range(3))
def test_rows_survive_growth_failures_and_resets(seed, dtype):
    rng = np.random.default_rng(seed)
    model, kept = stepwell.compile(concatenating(dtype), state=STATE), np.zeros((2, 0, 3), dtype)
    for _ in range(150):
        new = rng.standard_normal((2, rng.choice([0, 1, 1, 1, 2, 40]), 3)).astype(dtype)
        if rng.random() < 0.2:
            with pytest.raises(stepwell.InputError, match="not fine"):
                model(new, np.int64(0))
        elif rng.random() < 0.03:
            model.reset()
            kept = kept[:, :0]
        else:
            kept = np.concatenate([kept, new], axis=1)
            np.testing.assert_array_equal(model(new, np.int64(1)), -kept, strict=True)


def test_a_buffer_moves_only_when_it_is_full():
    model, row, moves = stepwell.compile(concatenating(), state=STATE), np.ones((1, 1, 3), np.float32), 0
    model(row, np.int64(1))
    for _ in range(1000):
        before = blocks_of(model)["past"]
        model(row, np.int64(1))
        moves += blocks_of(model)["past"] != before
    assert 0 < moves < 20


def test_a_new_buffer_takes_no_slot_that_a_larger_tensor_may_have_grown():
    with stepwell.Graph() as graph:
        new, past = graph.input("new", F32, ["n", 8]), graph.input("past", F32, ["length", 8])
        for _ in range(3):
            new = nn.cumulate(new, combine="add", axis=0)
        graph.output("y", new)
        graph.output("present", nn.concat(past, -new, axis=0))
    module = stepwell.import_model(graph.module, state=STATE)
    ops = list(stepwell.Pipeline.default().until("plan-memory").run(module).body.walk())
    slots = [
        (op["slot"], op.result.shape[0]) for op in ops if op.name == "memory.allocate" and op.result.rank == 2
    ]
    others = {slot for slot, rows in slots if str(rows) == "n"}
    buffers = {slot for slot, rows in slots if str(rows).startswith("?")}
    assert others and buffers and others.isdisjoint(buffers)


def test_a_copy_of_a_model_appends_to_rows_of_its_own():
    first, row = stepwell.compile(concatenating(), state=STATE), np.ones((1, 1, 3), np.float32)
    first(row, np.int64(1))
    second = copy.deepcopy(first)
    first(2 * row, np.int64(1))
    second(3 * row, np.int64(1))
    assert first(row, np.int64(1))[0, :, 0].tolist() == [-1, -2, -1]
    assert second(row, np.int64(1))[0, :, 0].tolist() == [-1, -3, -1]


def test_samples_may_start_before_or_after_the_end():
    with stepwell.Graph() as graph:
        new, past = graph.input("new", F32, [2, "n"]), graph.input("past", F32, [2, "length"])
        starts, length = graph.input("starts", I64, [2]), past.shape[1] + new.shape[1]
        present = nn.write_rows(past, new, starts, axis=1, length=length)
        graph.output("all", -present)
        graph.output("present", present)
    model, kept, rng = stepwell.compile(graph.module, state=STATE), np.zeros((2, 0)), np.random.default_rng(0)
    for _ in range(60):
        new, length = rng.standard_normal((2, rng.integers(1, 4)), np.float32), kept.shape[1]
        starts = rng.integers(0, length + 1, 2) if rng.random() < 0.3 else np.full(2, length)
        with pytest.raises(stepwell.InputError, match="out of range"):
            model(new, np.array([0, length + 1]))
        kept = np.pad(kept, [(0, 0), (0, new.shape[1])])
        for sample, start in enumerate(starts):
            kept[sample, start:] = 0
            kept[sample, start : start + new.shape[1]] = new[sample]
        np.testing.assert_array_equal(model(new, starts), -kept)
