"""Small models, checked against the answers that their own frameworks gave.

A case is a folder under `cases/` with the model, `case.json` and `runN.npz` files. The scripts in
`generators/` write them.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import stepwell

ROOT = Path(__file__).parent / "cases"
CASES = sorted(path.parent for path in ROOT.rglob("case.json"))


def stored_runs(folder):
    for path in sorted(folder.glob("run*.npz")):
        arrays = dict(np.load(path))
        inputs = {key.removeprefix("in:"): value for key, value in arrays.items() if key.startswith("in:")}
        yield inputs, [arrays[f"out:{i}"] for i in range(len(arrays) - len(inputs))]


def assert_matches(got, expected, spec):
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in expected]
    for actual, wanted in zip(got, expected, strict=True):
        atol = spec["atol"]
        if "atol_of_range" in spec:
            atol += spec["atol_of_range"] * np.abs(wanted.astype(float)).max(initial=0)
        if wanted.dtype.kind in "biu" and atol < 1:
            np.testing.assert_array_equal(actual, wanted)
        else:
            np.testing.assert_allclose(actual.astype(float), wanted.astype(float), spec["rtol"], atol)


def assert_refused(folder, spec, action, *arguments):
    with pytest.raises(stepwell.StepwellError) as caught:
        action(*arguments)
    # The folder's name describes the fault, so it must not count as the message naming it.
    message = str(caught.value).replace(folder.name, "").lower()
    assert all(word.lower() in message for word in spec["refuse"]), message


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: str(folder.relative_to(ROOT)))
def test_case(folder):
    spec = json.loads((folder / "case.json").read_text())
    if "needs" in spec:
        pytest.importorskip(spec["needs"])
    runs = list(stored_runs(folder))

    def compiled():
        return stepwell.compile(folder / spec["model"], outputs=spec.get("outputs"), threads=2)

    if "refuse" not in spec:
        model = compiled()
        assert runs
        for inputs, expected in runs:
            assert_matches(model.run(inputs), expected, spec)
    elif spec.get("compiles"):
        model = compiled()
        assert runs
        for inputs, _ in runs:
            assert_refused(folder, spec, model.run, inputs)
    else:
        assert_refused(
            folder, spec, lambda: [model.run(inputs) for model in [compiled()] for inputs, _ in runs]
        )
