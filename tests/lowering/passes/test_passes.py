"""Text in, text out. PASS.ir or PASS.CASE.ir is taken through the pipeline up to that pass, and must print
as the .expected file beside it.

After changing a pass, run `python -m tests.lowering.passes.test_passes` to write those anew,
and read the difference.
"""

import re
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell.dialects.schedules import Strategy
from stepwell.dialects.signature import inputs_of
from stepwell.ir.levels import is_loops
from stepwell.ir.records import RECORDS
from stepwell.ir.text.printer import print_module
from tests.fuzz.emulation import emulated_model
from tests.fuzz.graphs import random_array

SOURCES = sorted(Path(__file__).parent.glob("*.ir"))
TARGET = "x86-64-v3"


def lowered(source):
    pipeline = stepwell.Pipeline.default().until(source.name.partition(".")[0])
    return pipeline.run(stepwell.parse(source.read_text()), target=TARGET)


def text_of(module):
    """A blob is named after its bits, and the last of those may depend on the machine that folded it."""
    return re.sub(r'>"[0-9a-f]{20}"', ">", print_module(module, locations=False))


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_a_pass_prints_as_expected_and_keeps_the_meaning(source):
    before, after = stepwell.import_model(source), lowered(source)
    assert text_of(after) == source.with_suffix(".expected").read_text()
    rng = np.random.default_rng(0)
    inputs = {
        spec.name: random_array(rng, spec.dtype, [5 if isinstance(n, str) else n for n in spec.shape])
        for spec in inputs_of(before)
    }
    got = emulated_model(after, TARGET).run(inputs) if is_loops(after) else stepwell.evaluate(after, inputs)
    for a, b in zip(got, stepwell.evaluate(before, inputs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [("softshrink", {"arith.where"}), ("group_norm", {"nn.reshape", "nn.mean", "nn.var"})],
)
def test_a_composite_decomposes_into_readable_ops(name, wanted):
    names = {op.name for op in lowered(Path(__file__).with_name(f"decompose.{name}.ir")).body.walk()}
    assert wanted <= names and f"nn.{name}" not in names


def test_every_pass_and_every_strategy_has_a_golden_file():
    assert {source.name.partition(".")[0] for source in SOURCES} == set(stepwell.Pipeline.default())
    scheduled = "".join(path.read_text() for path in Path(__file__).parent.glob("schedule.*.expected"))
    strategies = [
        kind for kind, record in RECORDS.items() if issubclass(record, Strategy) and record is not Strategy
    ]
    assert strategies and all(f"{kind}{{" in scheduled for kind in strategies)


if __name__ == "__main__":
    for source in SOURCES:
        source.with_suffix(".expected").write_text(text_of(lowered(source)))
