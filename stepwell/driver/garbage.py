"""Gives back the memory that compiling used."""

from __future__ import annotations

import ctypes
import gc

_WORTH_COLLECTING = 8 << 20
"""A collection takes tens of milliseconds, which is as long as a small model takes to compile."""


def collect(model_bytes: int) -> None:
    """Ops and values refer to each other, so only the collector frees the weights that they hold.

    It runs after so many objects, whatever their size, and calling a compiled model makes almost none.
    """
    if model_bytes >= _WORTH_COLLECTING:
        gc.collect()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps freed memory until asked
            trim(0)
