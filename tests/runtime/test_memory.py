"""What a process holds, and where. Each test has a process of its own."""

import sys

import pytest

from tests import models

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they read Linux's /proc")

HELPERS = """
        import ctypes, mmap, resource, sys, numpy as np, stepwell
        from tests import models

        def megabytes(field):
            return int(open("/proc/self/status").read().split(field + ":")[1].split()[0]) >> 10
"""


def test_a_model_loads_when_the_free_pages_lie_far_apart(tmp_path):
    script = """
        x = np.linspace(-1, 1, 8, dtype="f")
        stepwell.compile(models.onnx_model("(float[8] x) => (float[8] y) { y = Tanh(x) }")).save(sys.argv[1])
        stepwell.load(sys.argv[1])
        address = lambda block: ctypes.addressof(ctypes.c_char.from_buffer(block))
        large, pages = mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE), []
        while not pages or address(pages[-1]) > address(large):
            pages.append(mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE))
        loaded = []
        for _ in range(8):
            pages.pop(0).close()
            loaded.append(stepwell.load(sys.argv[1]))
            np.testing.assert_allclose(loaded[-1](x), np.tanh(x), 1e-5)
    """
    models.python(HELPERS + script, tmp_path / "m.swell")


def test_one_huge_output_costs_later_calls_nothing():
    script = """
        graph = "(int64[1] n) => (float[m] y) { y = ConstantOfShape <value = float[1] {2}> (n) }"
        model = stepwell.compile(models.onnx_model(graph), threads=1)
        model([3])
        before = megabytes("VmSize")
        resource.setrlimit(resource.RLIMIT_AS, ((before + 300) << 20, -1))
        for _ in range(2):
            huge = model([50_000_000])  # there is room for one copy
            assert huge[0] == huge[-1] == 2 and model([3]).tolist() == [2, 2, 2]
            del huge
        assert megabytes("VmSize") < before + 20
        try:
            model([500_000_000])
        except stepwell.InputError as error:
            print(error)
        assert model([1]).tolist() == [2]
    """
    assert "too large to allocate" in models.python(HELPERS + script)


@pytest.mark.parametrize("layers", [1, 24])
def test_compiling_leaves_one_copy_of_the_weights(layers, tmp_path):
    script = """
        layers = int(sys.argv[2])
        width = int((24e6 / layers) ** 0.5)
        nodes = " ".join(f"x{k + 1} = MatMul(x{k}, w{k})" for k in range(layers))
        graph = f"(float[n, {width}] x0) => (float[n, {width}] x{layers}) {{ {nodes} }}"
        weights = {f"w{k}": np.full((width, width), k, "f") for k in range(layers)}
        models.onnx_model(graph, sys.argv[1], **weights)
        del weights
        stepwell.compile(models.product())
        before = megabytes("RssAnon")
        model = stepwell.compile(sys.argv[1])
        print(megabytes("RssAnon") - before)
    """
    assert int(models.python(HELPERS + script, tmp_path / "m.onnx", layers)) < 96 * 1.3
