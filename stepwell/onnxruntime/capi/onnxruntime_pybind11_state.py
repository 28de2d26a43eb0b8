"""The errors, under ONNX Runtime's names. Each is also the `StepwellError` that it stands for."""

from stepwell.errors import InputError, ModelError, StepwellError, UnsupportedError


class Fail(StepwellError):
    """Whatever has no class of its own."""


class InvalidArgument(InputError):
    """The model cannot run on these inputs, or has no such output."""


class NoSuchFile(ModelError):
    """The model's file cannot be read."""


class InvalidProtobuf(ModelError):
    """The file is not an ONNX model."""


class InvalidGraph(ModelError):
    """The model is not a valid program."""


class NotImplemented(UnsupportedError):
    """The model, or an option, asks for something that stepwell does not do."""


class RuntimeException(StepwellError):
    """Applications catch it. A check that fails as the model runs is an `InvalidArgument` here."""


class EPFail(StepwellError):
    """Applications catch it, to fall back from another provider to the CPU."""
