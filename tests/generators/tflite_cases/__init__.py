"""The TFLite cases that are built operator by operator. Importing the modules registers their cases."""

from tests.generators.tflite_cases import control_flow, detection, functions, layers, movement, recurrent  # noqa: F401
