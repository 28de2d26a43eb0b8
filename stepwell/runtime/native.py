"""Machine code in this process, and the contexts that it runs in."""

from __future__ import annotations

import ctypes
import os
import sys
import weakref
from collections.abc import Generator, Sequence
from typing import Any

import llvmlite.binding as llvm

from stepwell.errors import InputError, ModelError, OptionError, fill_in, quoted
from stepwell.runtime.program import CANCELLED, MOST_ERROR_VALUES, Failure, Program
from stepwell.target import target_named

_HUGE_PAGE = 2 << 20
_CancelHook = ctypes.CFUNCTYPE(ctypes.c_int32)


class _ContextHead(ctypes.Structure):
    """The fields of a native context that its owner reads and writes."""

    _fields_ = (
        ("error_values", ctypes.c_int64 * MOST_ERROR_VALUES),
        ("cancel_hook", _CancelHook),
        ("profile", ctypes.c_void_p),
    )


class Library:
    """A program's code, loaded. It is unloaded when the last context and model that use it are gone."""

    def __init__(self, program: Program) -> None:
        if program.system != sys.platform:
            raise OptionError(f"the model was compiled on {quoted(program.system)}, not on {sys.platform}")
        if missing := target_named(program.target).missing_features:
            raise OptionError(
                f"the model was compiled for {program.target}, and this CPU lacks {', '.join(missing)}"
            )
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        linker = llvm.JITLibraryBuilder().add_current_process()
        for object_file in program.objects:
            linker.add_object_img(object_file)
        for name in ("create", "run", "destroy", *(["take"] if program.version > 1 else [])):
            linker.export_symbol(f"{program.prefix}_{name}")
        # The default linker maps code and constants apart, and aborts if they land over 2 GB from each other.
        self._jit = llvm.create_lljit_compiler(use_jit_link=True)
        try:
            self._loaded = linker.link(self._jit, "model")
        except RuntimeError as error:
            raise ModelError(f"the model's code cannot be loaded on this system: {error}") from None

        def function(name: str, result: Any, *parameters: Any) -> Any:
            return ctypes.CFUNCTYPE(result, *parameters)(self._loaded[f"{program.prefix}_{name}"])

        pointer, size = ctypes.c_void_p, ctypes.c_int64
        self.create = function("create", pointer, size)
        self.run = function("run", ctypes.c_int32, pointer, pointer, pointer)
        self.destroy = function("destroy", None, pointer)
        self.take = function("take", size, pointer, pointer, size) if program.version > 1 else None


class Context:
    """An arena and a pool of threads. It serves one call at a time."""

    def __init__(self, library: Library, program: Program, threads: int, table_size: int) -> None:
        self.program = program
        self._take = library.take
        self.address = library.create(threads)
        if not self.address:
            raise MemoryError
        entries = (ctypes.c_int64 * table_size)()
        self.table = memoryview(entries).cast("B")
        self.table_address = ctypes.addressof(entries)
        self.head = _ContextHead.from_address(self.address)
        self._interrupts: list[BaseException] = []
        watcher = _watch_for_signals(self._interrupts)
        next(watcher)
        self.head.cancel_hook = self._hook = _CancelHook(watcher.__next__)
        weakref.finalize(self, _destroy, library, self.address, os.getpid()).atexit = False

    def gives_up(self, address: int, count: int) -> bool:
        """Take a result's memory out of the arena, for the caller to free, unless most of it is unused."""
        return self._take is not None and bool(self._take(self.address, address, 2 * count + _HUGE_PAGE))

    def error(self, status: int) -> BaseException:
        """What to raise for the status of a call that failed."""
        if status == CANCELLED:
            return self._interrupts.pop()
        return failed_check(self.program.failures[status - 1], self.head.error_values[:])


def failed_check(failure: Failure, values: Sequence[int]) -> InputError:
    """The error also holds the check's `message` and the `values` that it shows."""
    error = InputError(f"{failure.location}: {fill_in(failure.message, values)}")
    vars(error).update(message=failure.message, values=tuple(values[: failure.message.count("{}")]))
    return error


def _watch_for_signals(interrupts: list[BaseException]) -> Generator[int, None, None]:
    """Native loops call this now and then, which lets Python run its signal handlers, as for Ctrl-C.

    It is a generator so that it resumes inside its `try`: a function could be interrupted before reaching it.
    """
    while True:
        try:
            yield len(interrupts)
            while True:
                yield 0
        except GeneratorExit:
            return
        except BaseException as error:
            interrupts.append(error)


def _destroy(library: Library, address: int, owner: int) -> None:
    # After a fork, the context's threads do not exist and its locks may be held.
    if os.getpid() == owner:
        library.destroy(address)


# A fork waits for other threads to leave LLVM, or the child could never load or drop a model.
_llvm_lock = llvm.ffi.lib._lock
os.register_at_fork(
    before=_llvm_lock.__enter__,
    after_in_parent=lambda: _llvm_lock.__exit__(None, None, None),
    after_in_child=lambda: _llvm_lock.__exit__(None, None, None),
)
