"""Models that are given in memory."""

import onnx
import pytest

import stepwell
from tests.models import Case

DEFAULTS = "onnx/initializer_default_can_be_overridden"


@pytest.mark.parametrize("name", [DEFAULTS, "tflite/float_layers", "tensorflow/argmin_argmax_ties"])
@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_the_contents_of_a_file_tell_its_format(name, kind):
    case = Case(name)
    case.check(stepwell.compile(kind(case.path.read_bytes()), outputs=case.outputs).run)


def test_a_model_proto_is_compiled_and_left_as_it_was():
    case = Case("onnx/weights_in_external_file")
    proto = onnx.load(case.path)
    case.check(stepwell.compile(proto).run)
    assert proto == onnx.load(case.path)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (b"", "the model in memory is not an ONNX model: it is empty"),
        (b"<html>", "it is a web page"),
        (onnx.ModelProto(), "it is empty"),
        (Case("onnx/weights_in_external_file").path.read_bytes(), "give the model's path"),
        (3, "a model is a path, bytes, .*onnx.ModelProto.* not int"),
    ],
    ids=range(5),
)
def test_what_is_no_whole_model_is_refused(source, words):
    with pytest.raises(stepwell.StepwellError, match=words):
        stepwell.compile(source)


def test_the_metadata_of_a_tflite_file_is_its_text():
    metadata = stepwell.compile(Case("tflite/conv_bn_relu6_same_stride2").path).metadata
    assert list(metadata) == ["min_runtime_version"] and metadata["min_runtime_version"].startswith("1.")


def test_only_code_takes_an_example():
    with pytest.raises(stepwell.OptionError, match="takes no example"):
        stepwell.compile(Case(DEFAULTS).path, example=(1,))
