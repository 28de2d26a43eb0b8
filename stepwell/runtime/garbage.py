"""When the cycle collector runs. Ops and values refer to each other, so only it frees their weights."""

from __future__ import annotations

import contextlib
import ctypes
import gc
from collections.abc import Iterator

_WORTH_COLLECTING = 8 << 20
"""A collection takes tens of milliseconds, which is as long as a small model takes to compile."""


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Compiling makes many small objects that stay alive. Collecting among them took a third of the time."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


@contextlib.contextmanager
def collected() -> Iterator[None]:
    """Frees what is made inside, at its end. Older objects are frozen meanwhile, and take no time to skip."""
    is_first_to_freeze = gc.get_freeze_count() == 0
    with paused():
        if is_first_to_freeze:
            gc.freeze()
        try:
            yield
        finally:
            gc.collect()
            if is_first_to_freeze:
                gc.unfreeze()


def collect(model_bytes: int) -> None:
    """The collector runs after so many objects, whatever their size, and a model's call makes few."""
    if model_bytes >= _WORTH_COLLECTING:
        gc.collect()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps freed memory until asked
            trim(0)
