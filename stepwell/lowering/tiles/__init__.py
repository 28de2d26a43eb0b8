"""Writes the `tile` dialect: each different kernel once, as a function of stages with formulas."""
