"""The `loop` dialect."""
