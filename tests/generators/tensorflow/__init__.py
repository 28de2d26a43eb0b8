"""The cases that TensorFlow saves, as its own files or through its TFLite converter.

Each module lists its `GROUPS`, which are functions that take a Writer. A run is a dict of input arrays, in
the order of the model's arguments.
"""
