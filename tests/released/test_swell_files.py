import sys
from pathlib import Path

import numpy as np
import pytest

import stepwell
from tests import models
from tests.driver.test_state import check_decoding
from tests.models import WEIGHTS, rows


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_still_loads(version):
    """The file is `models.everything()` as that version first compiled it. It must never be written again."""
    models.require_target("x86-64-v2")
    if sys.platform != "linux":
        pytest.skip("the file holds code for Linux")
    model = stepwell.load(Path(__file__).with_name(f"version{version}.swell"), threads=2)
    assert [spec.dtype.name for spec in model.inputs] == ["float32", "int64", "int64"]
    assert [spec.shape for spec in model.inputs] == [("rows", 32), (1,), ()]
    assert (model.outputs[1].scale, model.outputs[1].zero_point) == (0.5, 3)
    for number, count in enumerate([3, 2000, 0, 3]):
        y, entry, power, calls = model(rows(count), [2], 1000)
        np.testing.assert_array_equal(y, rows(count) @ WEIGHTS)
        assert (entry.tolist(), power, calls) == ([30], 1024, 100 + number)
    with pytest.raises(stepwell.InputError, match="77"):
        model(rows(1), [77], 1)


@pytest.mark.skipif(sys.platform != "linux", reason="the file holds code for Linux")
def test_growing_state_of_version_2_still_loads():
    """The file is the decoder of the tests of `state=`. It must never be written again."""
    models.require_target("x86-64-v2")
    check_decoding(stepwell.load(Path(__file__).with_name("version2-state.swell")))
