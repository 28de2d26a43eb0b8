"""The long runs: `python -m tests.fuzz graphs files inputs`.

Each trial follows from its seed alone and runs in a worker, so that a crash or a hang is reported like any
other fault. `--first SEED --count 1` repeats one.
"""

import argparse
import faulthandler
import functools
import multiprocessing
import resource
import shutil
import signal
import sys
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from random import Random
from unittest import mock

import llvmlite.binding as llvm

from stepwell.codegen import machine
from tests.fuzz import differential, files, inputs
from tests.fuzz.graphs import Sample

FINDINGS = Path("build/fuzz")
MOST_MEMORY = 4 << 30
CPU_SECONDS = 10
"""A trial that takes longer counts as a hang."""


def try_graph(seed, folder):
    random = Random(seed)
    options, sample = differential.choose_options(random), Sample(random)
    sample.module.save(folder / "graph.ir")
    (folder / "options.txt").write_text(
        f"target, passes left out, pass dumped: {options}\nsizes: {sample.sizes}\n"
    )
    differential.check(sample, *options)
    return True


TRIALS = {
    "graphs": try_graph,
    "inputs": inputs.try_inputs,
    **{name: functools.partial(files.try_file, name) for name in files.FORMATS},
}


@functools.cache
def hasty_machine(target):
    """LLVM without its optimisations, which take most of a small compile's time."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(target.triple).create_target_machine(opt=0, reloc="pic", codemodel="small")


def attempt(trial, seed, folder, is_hasty):
    """Run in the worker. Gives whether the model ran, or the traceback of a fault."""
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        with mock.patch.object(machine, "_machine", hasty_machine if is_hasty else machine._machine):
            return trial(seed, folder)
    except Exception:
        return traceback.format_exc()


class Campaign:
    """Keeps what each failing trial wrote in a folder of its own."""

    def __init__(self):
        self.worker, self.outcomes = None, defaultdict(Counter)

    def outcome(self, name, seed, folder, is_hasty):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self.worker = self.worker or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            return self.worker.submit(attempt, TRIALS[name], seed, folder, is_hasty).result()
        except BrokenProcessPool:
            self.worker = None
            return "the process crashed or hung"

    def run(self, name, seed):
        folder, is_hasty = FINDINGS / f"{name}-{seed}", seed % 16 > 0
        outcome = self.outcome(name, seed, folder, is_hasty)
        # Hasty LLVM has faults of its own: it may load a whole vector for a scalar `select`.
        if is_hasty and isinstance(outcome, str):
            outcome = self.outcome(name, seed, folder, False)
        self.outcomes[name][{True: "ran", False: "refused"}.get(outcome, "faults")] += 1
        if isinstance(outcome, str):
            (folder / "fault.txt").write_text(outcome)
            print(f"{folder}: {outcome.strip().splitlines()[-1][:200]}", flush=True)
        else:
            shutil.rmtree(folder)

    def report(self):
        print("; ".join(f"{name}: {dict(counts)}" for name, counts in self.outcomes.items()), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=["files", *TRIALS])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000, help="trials of each kind")
    options, campaign = parser.parse_args(), Campaign()
    names = [name for kind in options.kinds for name in (files.FORMATS if kind == "files" else [kind])]
    for done in range(1, options.count + 1):
        for name in names:
            campaign.run(name, options.first + done - 1)
        if done % 100 == 0 or done == options.count:
            campaign.report()
    sys.exit(any(counts["faults"] for counts in campaign.outcomes.values()))


if __name__ == "__main__":
    main()
