"""A few trials of each kind that `make fuzz` runs by the thousand, and proof that they can fail."""

import subprocess
import sys
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwell
from stepwell.dialects import arith
from stepwell.lowering.loops import functions
from tests.fuzz import differential, files, inputs, states
from tests.fuzz.steps import random_sample

randoms = st.randoms(use_true_random=True)


@settings(max_examples=20)
@given(randoms)
def test_native_code_agrees_with_the_evaluator(random):
    differential.check(random_sample(random, graphs=3), *differential.choose_options(random))


@settings(max_examples=10)
@given(randoms)
def test_every_level_reads_back_from_its_text(random):
    module, pipeline = random_sample(random).module, stepwell.Pipeline.default()
    differential.through_text(module)
    for name in pipeline:
        module = differential.through_text(pipeline.until(name).run(module))


@pytest.mark.parametrize("name", files.FORMATS)
def test_a_damaged_file_runs_or_is_refused(name, tmp_path):
    for seed in range(5):
        (folder := tmp_path / str(seed)).mkdir()
        files.try_file(name, seed, folder)


@pytest.mark.parametrize("seed", range(4))
def test_state_follows_the_evaluator(seed, tmp_path):
    assert states.try_state(seed, tmp_path)


def test_odd_inputs_run_or_are_refused(tmp_path):
    assert sum(inputs.try_inputs(seed, tmp_path) for seed in range(12)) > 0


def test_an_error_of_one_part_in_ten_thousand_is_noticed(monkeypatch):
    right = dict(functions.FLOAT32_FUNCTIONS)
    for name in right:
        monkeypatch.setitem(
            functions.FLOAT32_FUNCTIONS, name, lambda x, name=name: arith.mul(right[name](x), 1.0001)
        )
    with pytest.raises(AssertionError, match="is off by"):
        for seed in range(60):
            differential.check(random_sample(Random(seed), graphs=3), None, [], None)


@pytest.mark.parametrize(("at_end", "offset"), [(True, 10), (False, -1)])
def test_reading_one_byte_past_a_fence_ends_the_process(at_end, offset):
    script = (
        "import ctypes; from tests.fuzz.guards import fenced;"
        f"block, address = fenced(10, {at_end}); ctypes.string_at(address + {offset}, 1)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).returncode < 0
