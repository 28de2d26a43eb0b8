"""The long runs: `python -m tests.fuzz graphs states files inputs`.

Each trial follows from its seed alone and runs in a worker, so that a crash or a hang is reported like any
other fault. `--first SEED --count 1` repeats one.
"""

import argparse
import faulthandler
import functools
import multiprocessing
import queue
import resource
import shutil
import signal
import sys
import traceback
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from random import Random

from stepwell.runtime.threads import thread_count
from tests.fuzz import differential, files, inputs, states
from tests.fuzz.steps import random_sample

FINDINGS = Path("build/fuzz")
MOST_MEMORY = 4 << 30
GRAPHS_IN_A_TRIAL = 4
"""They are independent, and share only the cost of compiling the arena and the thread pool."""
CPU_SECONDS = 60
"""A trial that takes longer counts as a hang."""


def try_graph(seed, folder):
    random = Random(seed)
    options, sample = differential.choose_options(random), random_sample(random, GRAPHS_IN_A_TRIAL)
    sample.module.save(folder / "graph.ir")
    notes = f"target, passes left out, pass dumped, seed of whims: {options}\nsizes: {sample.sizes}\n"
    (folder / "options.txt").write_text(notes)
    differential.check(sample, *options)
    return True


TRIALS = {
    "graphs": try_graph,
    "states": states.try_state,
    "inputs": inputs.try_inputs,
    **{name: functools.partial(files.try_file, name) for name in files.FORMATS},
}


def attempt(name, seed, folder):
    """Run in a worker. Gives whether the model ran, or the traceback of a fault."""
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    warnings.simplefilter("ignore", UserWarning)
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        return TRIALS[name](seed, folder)
    except Exception:
        return traceback.format_exc()


class Workers:
    """Each is a pool of its own, so that a crash is put down to the one trial that it was running."""

    def __init__(self, count):
        self.idle = queue.SimpleQueue()
        for _ in range(count):
            self.idle.put(self.new())

    def new(self):
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def run(self, name, seed):
        """Gives "ran", "refused" or "faults". A fault leaves its files in a folder of its own."""
        folder, worker = FINDINGS / f"{name}-{seed}", self.idle.get()
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            outcome = worker.submit(attempt, name, seed, folder).result()
        except BrokenProcessPool:
            worker, outcome = self.new(), "the process crashed or hung"
        self.idle.put(worker)
        if isinstance(outcome, bool):
            shutil.rmtree(folder)
            return "ran" if outcome else "refused"
        (folder / "fault.txt").write_text(outcome)
        print(f"{folder}: {outcome.strip().splitlines()[-1][:200]}", flush=True)
        return "faults"

    def close(self):
        while not self.idle.empty():
            self.idle.get().shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=["files", *TRIALS])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000, help="trials of each kind")
    parser.add_argument("--jobs", type=int, default=thread_count(None), help="trials at a time")
    options = parser.parse_args()
    names = [name for kind in options.kinds for name in (files.FORMATS if kind == "files" else [kind])]
    trials = [(name, options.first + k) for k in range(options.count) for name in names]
    workers, counts = Workers(options.jobs), defaultdict(Counter)
    with ThreadPoolExecutor(options.jobs) as threads:
        outcomes = threads.map(lambda trial: workers.run(*trial), trials)
        for done, ((name, _), outcome) in enumerate(zip(trials, outcomes, strict=True), 1):
            counts[name][outcome] += 1
            if done % (200 * len(names)) == 0 or done == len(trials):
                print("; ".join(f"{name}: {dict(found)}" for name, found in counts.items()), flush=True)
    workers.close()
    sys.exit(any(found["faults"] for found in counts.values()))
