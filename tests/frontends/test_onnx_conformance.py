"""ONNX's own node tests, driven by `onnx.backend.test`.

By default a fixed sample runs. ONNX_TESTS_EVERY=1 runs them all.
"""

import os
import re
import tomllib
import warnings
import zlib
from pathlib import Path

import pytest
from onnx.backend.test import BackendTest

from stepwell.errors import UnsupportedError
from stepwell.frontends.onnx import backend

EVERY = int(os.environ.get("ONNX_TESTS_EVERY", 8))
KNOWN = tomllib.loads((Path(__file__).parent / "onnx_known_failures.toml").read_text())["known"]


def node_tests():
    with warnings.catch_warnings(action="ignore"):
        suite = BackendTest(backend).test_cases["OnnxBackendNodeModelTest"]
    return {found[1]: suite(name) for name in dir(suite) if (found := re.fullmatch("test_(.*)_cpu", name))}


def marks(name):
    for known in KNOWN:
        if any(re.fullmatch(pattern, name) for pattern in known["tests"]):
            raises = UnsupportedError if known.get("refused") else AssertionError
            return [pytest.mark.xfail(reason=known["reason"], raises=raises, strict=True)]
    return []


SAMPLE = [
    pytest.param(case, id=name, marks=marks(name))
    for name, case in node_tests().items()
    if zlib.crc32(name.encode()) % EVERY == 0
]


@pytest.mark.parametrize("case", SAMPLE)
def test_node(case):
    case.debug()
