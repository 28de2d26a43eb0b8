"""Which of a model's nodes a kernel is said to come from."""

import re

import pytest

from stepwell.debug.levels import Levels
from stepwell.driver.job import Job
from stepwell.ir import Location
from tests.debug.models import encoder


def test_layers_that_share_a_mask_do_not_share_their_kernels_locations(tmp_path):
    levels = Levels()
    job = Job(encoder(tmp_path / "m.onnx", depth=3), observers=[levels])
    job.translated(job.imported())
    groups = [op for op in levels.modules["kernels"].body.walk() if op.name == "kernel.group"]
    assert {len(set(re.findall(r"layer\.\d", str(group.location)))) for group in groups} == {0, 1}


@pytest.mark.parametrize("reader", [1, 99])
def test_an_op_that_more_nodes_share_than_it_can_name_still_goes_to_its_reader(reader):
    first, *others = locations = [Location.of(f"add{k}", "onnx Add") for k in range(100)]
    assert first.merge(*others).for_reader(locations[reader]) == locations[reader]
