import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell.export import library_name
from stepwell.frontends.graph import Graph
from tests import models
from tests.export.libraries import STRICT, build, command, run_example, succeeds
from tests.models import Case
from tests.runtime.cgroups import QUOTAS, write_cgroups

AWKWARD = 'x"*/ ??/ \\ \n%s%n é @name@'


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    with Graph() as graph:
        graph.output(AWKWARD, graph.input(AWKWARD, np.float32, ["*/", 24]) * 2)
    for name, module in [("first", models.everything()), ("second", graph.module)]:
        module.save(folder / f"{name}.ir")
        build(folder / f"{name}.ir", folder / name)
    return folder


@pytest.mark.parametrize(
    "libraries",
    [
        ["first/first.o", "first/first_api.o", "second/second.o", "second/second_api.o"],
        ["-Lfirst", "-lfirst", "-Lsecond", "-lsecond", "-Wl,-rpath,first", "-Wl,-rpath,second"],
    ],
    ids=["objects", "shared"],
)
def test_two_models_in_one_program(both, libraries):
    shutil.copy(Path(__file__).with_name("two_models.c"), both)
    succeeds("cc", *STRICT.split(), "two_models.c", *libraries, "-lm", "-pthread", "-o", "two", folder=both)
    index, size, dtype = succeeds("./two", folder=both).split("\n", 2)
    with pytest.raises(stepwell.InputError) as caught:
        stepwell.compile(both / "first.ir")(models.rows(1), [77], 1)
    assert index == str(caught.value)
    assert '"x"' in size and "axis 1 has size 31, but must have size 32" in size
    assert dtype.startswith(f'input "{AWKWARD}" must be float32, but is ')


def test_a_library_needs_only_the_system_and_shows_only_its_api(both):
    models.require_programs("readelf", "nm")
    needed = re.findall(r"NEEDED.*\[(\w+)", succeeds("readelf", "-d", "first/libfirst.so", folder=both))
    assert "libc" in needed and set(needed) <= {"libc", "libm", "libpthread", "ld"}
    shown = succeeds("nm", "-D", "--defined-only", "-j", "first/libfirst.so", folder=both).split()
    names = ["create", "destroy", "error", "inputs", "outputs", "reset", "run", "status_text"]
    assert [name for name in shown if not name.startswith("_")] == [f"first_{name}" for name in names]


def test_the_example_runs_as_it_is_and_refuses_damaged_weights(both):
    assert succeeds("./example", folder=both / "first").startswith("output 0: [1, 24] 0 0 0 0\n")
    content = bytearray((both / "first/first.weights").read_bytes())
    content[100] ^= 1
    (both / "damaged").write_bytes(content)
    done = subprocess.run([both / "first/example", "-w", both / "damaged"], capture_output=True, text=True)
    assert done.returncode == 1 and "damaged, or belongs to another export" in done.stderr


@pytest.mark.parametrize("name", ["onnx/attention_with_a_growing_cache", "onnx/duplicate_outputs"])
def test_c_gives_the_same_bits(name, tmp_path):
    case = Case(name)
    build(case.path, tmp_path, "--name", "main")
    model = stepwell.compile(case.path)
    for inputs, _ in case.runs:
        got, expected = run_example(tmp_path, model, inputs), model.run(inputs)
        assert [(x.shape, x.tobytes()) for x in got] == [(x.shape, x.tobytes()) for x in expected]


def test_what_cannot_be_exported(tmp_path):
    for name in ("2fast", "a-b", "../up", "pthread", "", "é"):
        with pytest.raises(stepwell.OptionError, match="cannot name a C library"):
            command("export", Case("onnx/duplicate_outputs").path, "-o", tmp_path / "out", "--name", name)
    with pytest.raises(stepwell.OptionError, match="--shape"):
        command("export", Case("onnx/branch_changes_rank").path, "-o", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_c_finds_the_same_quotas(both, tmp_path):
    system = (
        (both / "first/first_system.h").read_text().replace('"/sys/', '"sys/').replace('"/proc/', '"proc/')
    )
    start = "#define _GNU_SOURCE\n" + "".join(f"#include <{h}.h>\n" for h in ("stdio", "string", "unistd"))
    many = "#include <sched.h>\n#undef CPU_COUNT\n#define CPU_COUNT(set) 64\n"
    (tmp_path / "cpus.c").write_text(start + many + system + 'int main() { printf("%ld", usable_cpus()); }')
    succeeds("cc", "cpus.c", "-o", "cpus", folder=tmp_path)
    for k, (memberships, files, cpus) in enumerate(QUOTAS):
        write_cgroups(tmp_path / str(k), memberships, files)
        assert int(succeeds("../cpus", folder=tmp_path / str(k))) == (cpus or 64)


def test_default_names():
    files = ["ocr-v4.1.onnx", "3d.onnx", "m.tflite", "模型.onnx"]
    assert [library_name(Path(file)) for file in files] == ["ocr_v4_1", "model_3d", "model_m", "model"]
