"""Gives each contraction the algorithm and the operands that suit the target."""
