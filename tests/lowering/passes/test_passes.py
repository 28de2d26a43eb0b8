"""Text in, text out. PASS.ir or PASS.CASE.ir is taken through the pipeline up to that pass, and must print
as the .expected file beside it.

After changing a pass, run `python -m tests.lowering.passes.test_passes` to write those anew,
and read the difference.
"""

from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell.dialects.signature import inputs_of
from stepwell.ir.text.printer import print_module
from tests.fuzz.graphs import random_array

SOURCES = sorted(Path(__file__).parent.glob("*.ir"))
TARGET = "x86-64-v3"


def lowered(source):
    pipeline = stepwell.Pipeline.default().until(source.name.partition(".")[0])
    return pipeline.run(stepwell.parse(source.read_text()), target=TARGET)


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_a_pass_prints_as_expected_and_keeps_the_meaning(source):
    before, after = stepwell.import_model(source), lowered(source)
    assert print_module(after, locations=False) == source.with_suffix(".expected").read_text()
    rng = np.random.default_rng(0)
    inputs = {
        spec.name: random_array(rng, spec.dtype, [5 if isinstance(n, str) else n for n in spec.shape])
        for spec in inputs_of(before)
    }
    for a, b in zip(stepwell.evaluate(after, inputs), stepwell.evaluate(before, inputs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [("softshrink", {"arith.where"}), ("group_norm", {"nn.reshape", "nn.mean", "nn.var"})],
)
def test_a_composite_decomposes_into_readable_ops(name, wanted):
    names = {op.name for op in lowered(Path(__file__).with_name(f"decompose.{name}.ir")).body.walk()}
    assert wanted <= names and f"nn.{name}" not in names


if __name__ == "__main__":
    for source in SOURCES:
        source.with_suffix(".expected").write_text(print_module(lowered(source), locations=False))
