"""Compiles a model's kernels in pieces, in a helper process, while the later ones are still being written.

llvmlite has one lock for a whole process, so only another process can work beside this one. The helper only
saves time: this process compiles each piece that it has not delivered, and the bytes are the same either way.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO

import llvmlite

from stepwell.codegen import llvm
from stepwell.codegen.machine import machine_of, object_code
from stepwell.codegen.translate import write_function
from stepwell.codegen.translation import Translation
from stepwell.ir import Module, Op
from stepwell.runtime.threads import thread_count

# At the end, both processes may compile the same piece. Each further piece costs them about a millisecond.
_PIECE_CHARACTERS = 24_000
# A model of fewer ops is done before the helper has started.
_LEAST_OPS = 24
_HELPER_FAULTS = (OSError, ValueError, EOFError, pickle.UnpicklingError)


class Pieces:
    def __init__(self, translation: Translation, module: Module) -> None:
        """`module` is the one that is about to be lowered."""
        self.translation = translation
        self.texts: list[str] = []
        self.objects: dict[int, bytes] = {}
        self.unsent: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self.queue_piece(translation.split_off_support())
        is_large = next(itertools.islice(module.walk(), _LEAST_OPS, None), None) is not None
        self.helper = _started_helper() if is_large else None
        self.couriers: list[threading.Thread] = []
        if self.helper is not None:
            with contextlib.suppress(RuntimeError):  # with no more threads to be had, the helper just waits
                self.start_courier(self.send, self.helper.stdin)
                self.start_courier(self.receive, self.helper.stdout)

    def start_courier(self, carry: Callable[[IO[bytes]], None], pipe: IO[bytes] | None) -> None:
        courier = threading.Thread(target=carry, args=[pipe], daemon=True)
        courier.start()
        self.couriers.append(courier)

    def add(self, function: Op) -> None:
        """Translate a finished function. Once there is enough text, it leaves the translation as a piece."""
        write_function(self.translation, function)
        characters = sum(map(len, self.translation.functions.values()))
        if function["name"] != "main" and characters >= _PIECE_CHARACTERS:
            self.queue_piece(self.translation.split_off())

    def queue_piece(self, text: str) -> None:
        self.texts.append(text)
        self.unsent.put(text)

    def send(self, pipe: IO[bytes]) -> None:
        # A program may have asked to be ended by a broken pipe, but did not mean this one.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        machine = machine_of(self.translation.target)
        with contextlib.suppress(*_HELPER_FAULTS), pipe:
            for text in iter(self.unsent.get, None):
                pipe.write(pickle.dumps((text, machine)))
                pipe.flush()

    def receive(self, pipe: IO[bytes]) -> None:
        with contextlib.suppress(*_HELPER_FAULTS), pipe:
            for number in itertools.count():
                self.objects[number] = pickle.load(pipe)

    def object_files(self) -> tuple[bytes, ...]:
        """That of what is left in the translation, and then those of the pieces.

        The helper works from the first piece on, and this process from the last, so neither waits.
        """
        target = self.translation.target
        first = object_code(self.translation.text, target)
        numbers = reversed(range(len(self.texts)))
        backwards = [self.objects.get(k) or object_code(self.texts[k], target) for k in numbers]
        return first, *reversed(backwards)

    def close(self) -> None:
        self.unsent.put(None)
        if self.helper is not None:
            self.helper.kill()
            self.helper.wait()
        for courier in self.couriers:
            courier.join(1)  # a child of whatever ran in the helper's place may still hold a pipe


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
