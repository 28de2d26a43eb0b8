"""Code for other CPUs. qemu plays the oldest CPU of each target, so a newer instruction would be caught."""

import functools
import subprocess

import pytest

import stepwell
from stepwell.target import TARGETS, host_architecture
from tests import models
from tests.export.libraries import build, run_example
from tests.fuzz.emulation import emulated_model
from tests.models import Case

CPUS = {"x86-64-v2": "Nehalem", "aarch64": "cortex-a53", "aarch64-dotprod": "neoverse-n1"}
CASES = [
    "tflite/conv_bn_relu6_same_stride2",
    "tflite/depthwise_multiplier_pools",
    "tflite/int8_conv",
    "tflite/int8_depthwise",
    "tflite/int8_fully_connected",
    "tflite/int8_softmax",
    "tflite/int8_classifier_dynamic_batch",
    "onnx/attention_with_a_growing_cache",
    "onnx/halves_and_ties",
    "onnx/loop_value_grows",
    "paddle3/diffusion_resblock",
]


def emulator(target):
    architecture = TARGETS[target].architecture
    models.require_programs(f"qemu-{architecture}")
    if architecture == host_architecture():
        return [f"qemu-{architecture}", "-cpu", CPUS[target]]
    models.require_programs(f"{architecture}-linux-gnu-gcc")
    return [f"qemu-{architecture}", "-cpu", CPUS[target], "-L", f"/usr/{architecture}-linux-gnu"]


@pytest.mark.parametrize(
    ("target", "name"),
    [(target, name) for target in CPUS for name in CASES if "int8" in name or "dotprod" not in target],
)
def test_under_qemu(target, name, tmp_path):
    case, words = Case(name), emulator(target)
    build(case.path, tmp_path, "--target", target)
    case.check(functools.partial(run_example, tmp_path, stepwell.compile(case.path), emulator=words))


@pytest.mark.parametrize("name", CASES)
def test_the_widest_target_in_emulation(name):
    """qemu has neither AVX-512 nor VNNI."""
    case = Case(name)
    case.check(emulated_model(case.path, "x86-64-v4-vnni").run)


@pytest.mark.parametrize("target", ["x86-64-v2", "x86-64-v3-vnni", "x86-64-v4", "x86-64-v4-vnni"])
@pytest.mark.parametrize("name", ["tflite/int8_layers", "onnx/attention_with_a_growing_cache"])
def test_in_this_process(target, name):
    case = Case(name)
    model = stepwell.compile(case.path, target=target)
    if missing := TARGETS[target].missing_features:
        with pytest.raises(stepwell.OptionError, match=f"lacks {missing[0]}"):
            case.check(model.run)
    else:
        case.check(model.run)


@pytest.mark.parametrize(("target", "older"), [("x86-64-v3", "x86-64-v2"), ("aarch64-dotprod", "aarch64")])
def test_a_library_refuses_an_older_cpu(target, older, tmp_path):
    words = emulator(older)
    build(Case("tflite/int8_conv").path, tmp_path, "--target", target)
    done = subprocess.run([*words, "./example"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and f"compiled for {target}, which this CPU cannot run" in done.stderr


def test_the_c_library_can_check_every_feature():
    text = (models.REPOSITORY / "stepwell/export/templates/NAME_system.h").read_text()
    assert all(f'"{feature}"' in text for target in TARGETS.values() for feature in target.features)
