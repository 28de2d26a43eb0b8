"""Loads and calls compiled code. It imports nothing of the compiler."""
