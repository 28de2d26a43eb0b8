"""Runs a compiled model so that touching memory outside any of its buffers ends the process."""

import ctypes
import dataclasses
import math
import mmap
import time

import numpy as np

from stepwell.driver.job import CompileObserver
from stepwell.runtime.executable import Executable
from tests.fuzz.emulation import emulate

POISON = 0x7F
"""As a float this is huge, and unlike a NaN it is no one's expected value."""

_MOST_BYTES = 1 << 28
_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def fenced(count, at_end):
    """Poisoned bytes that end at a page which cannot be touched, or else begin at one, and their address."""
    page = mmap.PAGESIZE
    inside = -(-count // page) * page
    block = np.frombuffer(mmap.mmap(-1, inside + 2 * page, mmap.MAP_PRIVATE), np.uint8)
    block[page : page + inside] = POISON
    for fence in (0, page + inside):
        assert _libc.mprotect(block.ctypes.data + fence, page, 0) == 0
    start = page + (inside - count) * at_end
    return block[start : start + count], block.ctypes.data + start


def fenced_copy(array, at_end):
    copy = fenced(array.nbytes, at_end)[0].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class GuardedModel(CompileObserver):
    """A model whose arena is kept here, with each slot fenced at exactly the size that was asked for."""

    def __init__(self, job, module):
        self.slots, self.at_end = {}, True
        arguments = (ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
        self.hooks = {
            "reserve": ctypes.CFUNCTYPE(ctypes.c_void_p, *arguments)(self.reserve),
            "swap": ctypes.CFUNCTYPE(None, *arguments)(self.swap),
        }
        job = dataclasses.replace(job, observers=[self])
        program = job.program(module)
        weights = fenced_copy(program.weights, at_end=True)
        self.executable = Executable(dataclasses.replace(program, weights=weights), 1)

    def translated(self, module, translation):
        emulate(translation)
        for name, hook in self.hooks.items():
            address = ctypes.cast(hook, ctypes.c_void_p).value
            for symbol, text in translation.functions.items():
                translation.functions[symbol] = text.replace(f"@{name}(", f"inttoptr (i64 {address} to ptr)(")

    def reserve(self, context, slot, count):
        if not 0 <= count <= _MOST_BYTES:
            return None
        if self.slots.get(slot) is None or self.slots[slot][0].size != count:
            self.slots[slot] = fenced(count, self.at_end)
        return self.slots[slot][1]

    def swap(self, context, a, b):
        self.slots[a], self.slots[b] = self.slots.get(b), self.slots.get(a)

    def run(self, inputs, *, threads=1, at_end=True, seconds=math.inf):
        """A first call at some shapes leaves its outputs in the arena, and so between fences too.

        A loop that outlasts `seconds` is cancelled with a TimeoutError.
        """
        self.slots, self.at_end, self.executable.threads = {}, at_end, threads
        copies = {name: fenced_copy(array, at_end) for name, array in inputs.items()}
        # A signal would not do: its exception would be raised, and lost, inside `reserve`.
        context, deadline = self.executable.new_context(), time.process_time() + seconds
        context._interrupts.append(TimeoutError())
        context.head.cancel_hook = type(context.head.cancel_hook)(lambda: time.process_time() > deadline)
        outputs = self.executable.run(copies, context)
        for name, array in inputs.items():
            assert copies[name].tobytes() == array.tobytes(), f"the model wrote to its input {name}"
        return outputs
