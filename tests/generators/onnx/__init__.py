"""ONNX models of the kinds that compilers get wrong. A case's docstring says what must hold."""
