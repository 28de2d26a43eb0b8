"""Writes the `loop` dialect. The emitters follow schedules, and hold no heuristics of their own."""

from stepwell.lowering.loops.program import lower_to_loops

__all__ = ["lower_to_loops"]
