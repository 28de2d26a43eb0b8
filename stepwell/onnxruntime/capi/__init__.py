"""The place from which applications import the errors of ONNX Runtime."""
