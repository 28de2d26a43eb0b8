"""The `kernel` dialect."""
