"""Compiles a model's kernels in pieces, in a helper process, while the later ones are still being written.

llvmlite has one lock for a whole process, so only another process can work beside this one. The helper only
saves time: this process compiles each piece that it has not delivered, and the bytes are the same either way.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path

import llvmlite

from stepwell.codegen import llvm
from stepwell.codegen.machine import machine_of, object_code
from stepwell.codegen.translate import write_function
from stepwell.codegen.translation import Translation
from stepwell.ir import Op
from stepwell.runtime.threads import thread_count

# LLVM takes about as long over this much text as the helper does to start.
_PIECE_CHARACTERS = 80_000
_MOST_WAITING_SECONDS = 5


class Pieces:
    def __init__(self, translation: Translation) -> None:
        self.translation = translation
        self.texts: list[str] = []
        self.objects: dict[int, bytes] = {}
        self.waiting: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self.helper: subprocess.Popen[bytes] | None = None
        self.courier = threading.Thread(target=self.deliver, daemon=True)

    def add(self, function: Op) -> None:
        """Translate a finished function. Once there is enough text, it leaves the translation as a piece."""
        write_function(self.translation, function)
        if (
            function["name"] == "main"
            or sum(map(len, self.translation.functions.values())) < _PIECE_CHARACTERS
        ):
            return
        self.texts.append(self.translation.split_off())
        self.waiting.put(len(self.texts) - 1)
        if len(self.texts) == 1:
            self.helper = _started_helper()
            self.courier.start()

    def deliver(self) -> None:
        if (helper := self.helper) is None:
            return
        assert helper.stdin is not None and helper.stdout is not None
        # A program may have asked to be ended by a broken pipe, but did not mean this one.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        machine = machine_of(self.translation.target)
        with contextlib.suppress(OSError, ValueError, EOFError, pickle.UnpicklingError), helper:
            for number in iter(self.waiting.get, None):
                pickle.dump((self.texts[number], machine), helper.stdin)
                helper.stdin.flush()
                self.objects[number] = pickle.load(helper.stdout)

    def object_files(self) -> tuple[bytes, ...]:
        """That of what is left in the translation, and then those of the pieces."""
        target = self.translation.target
        first = object_code(self.translation.text, target)
        with contextlib.suppress(queue.Empty):
            for number in iter(self.waiting.get_nowait, None):
                self.objects[number] = object_code(self.texts[number], target)
        self.waiting.put(None)
        if self.texts:
            self.courier.join(_MOST_WAITING_SECONDS)
        return first, *(self.objects.get(k) or object_code(text, target) for k, text in enumerate(self.texts))

    def close(self) -> None:
        self.waiting.put(None)
        if self.helper is not None:
            self.helper.kill()
            self.helper.wait()
        if self.courier.is_alive():
            self.courier.join(_MOST_WAITING_SECONDS)


def _started_helper() -> subprocess.Popen[bytes] | None:
    # In an application that embeds Python, the executable is that application.
    is_python = Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen")
    if not is_python or thread_count(None) < 2:
        return None
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-S", llvm.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": str(Path(llvmlite.__file__).parents[1])},
        )
    except OSError:
        return None
