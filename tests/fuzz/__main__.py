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
    differential.check(sample, *options, is_hasty=seed % 16 > 0)
    return True


TRIALS = {
    "graphs": try_graph,
    "inputs": inputs.try_inputs,
    **{name: functools.partial(files.try_file, name) for name in files.FORMATS},
}


def attempt(trial, seed, folder):
    """Run in the worker. Gives whether the model ran, or the traceback of a fault."""
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        return trial(seed, folder)
    except Exception:
        return traceback.format_exc()


class Campaign:
    """Keeps what each failing trial wrote in a folder of its own."""

    def __init__(self):
        self.worker, self.outcomes = None, defaultdict(Counter)

    def run(self, name, seed):
        folder = FINDINGS / f"{name}-{seed}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        trial = TRIALS[name]
        self.worker = self.worker or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            outcome = self.worker.submit(attempt, trial, seed, folder).result()
        except BrokenProcessPool:
            outcome, self.worker = "the process crashed or hung", None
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
