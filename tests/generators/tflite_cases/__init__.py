"""The TFLite cases that are built operator by operator. Importing the modules registers their cases."""

from tests.generators.tflite_cases import (  # noqa: F401
    control_flow,
    detection,
    functions,
    layers,
    movement,
    recurrent,
)
