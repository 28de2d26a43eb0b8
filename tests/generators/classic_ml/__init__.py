"""Writes the cases of `ai.onnx.ml`, from real exports."""
