"""Time whole models beside the engines that read the same files, and draw the chart.

    python benchmarks/models.py CASE_FOLDER... [--threads N] [--chart FILE.svg]

A case folder is laid out as those in tests/cases: a model, `case.json`, and `run0.npz` with inputs and the
expected outputs. A time in brackets is that of an engine whose answer is outside the case's tolerance.
"""

import argparse
import json
import statistics
from pathlib import Path

import numpy as np
from contest import ENGINES, compete


def is_right(outputs, expected, case):
    def is_close(got, wanted):
        got, wanted = got.astype(float), wanted.astype(float)
        allowed = case["atol"] + case.get("atol_of_range", 0) * np.abs(wanted).max(initial=0)
        return got.shape == wanted.shape and np.allclose(got, wanted, case["rtol"], allowed)

    return len(outputs) == len(expected) and all(map(is_close, outputs, expected))


def measure(folder, threads):
    """A row of the table, the speed-up over the fastest peer that is right, and that peer."""
    case, arrays = json.loads((folder / "case.json").read_text()), dict(np.load(folder / "run0.npz"))
    inputs = {key.removeprefix("in:"): array for key, array in arrays.items() if key.startswith("in:")}
    expected = [arrays[f"out:{k}"] for k in range(len(arrays) - len(inputs))]
    results = compete(folder / case["model"], inputs, threads, case.get("outputs"))
    right = {
        name: result.seconds for name, result in results.items() if is_right(result.outputs, expected, case)
    }
    ours = right.pop("stepwell")
    peer = min(right, key=right.get)
    cells = []
    for name in ENGINES:
        time = f"{results[name].seconds * 1e3:.3g}" if name in results else ""
        cells.append(f"({time})" if time and name not in (*right, "stepwell") else time)
    speed_up = right[peer] / ours
    return (
        [folder.name, *cells, f"{speed_up:.2f}", f"{results['stepwell'].first_answer_seconds:.1f}"],
        speed_up,
        peer,
    )


def draw(rows, threads, path):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart"})
    names, speed_ups, peers = zip(*sorted(rows, key=lambda row: row[1]), strict=True)
    figure, axes = plt.subplots(figsize=(8, 0.3 * len(rows) + 1), layout="constrained")
    bars = axes.barh(names, speed_ups, color=["#2a6f97" if x >= 1 else "#c1440e" for x in speed_ups])
    axes.bar_label(
        bars, [f"{x:.2f}x {peer}" for x, peer in zip(speed_ups, peers, strict=True)], padding=4, size=9
    )
    axes.axvline(1, color="black", linewidth=1)
    axes.set(
        xlabel=f"speed-up over the fastest peer with a right answer, {threads} threads",
        xlim=(0, 1.3 * max(speed_ups)),
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--chart", type=Path)
    arguments, rows = parser.parse_args(), []
    print(
        "| Model | "
        + " | ".join(ENGINES)
        + " | Speed-up | First answer, s |\n|---"
        + "|--:" * (len(ENGINES) + 2)
        + "|"
    )
    for folder in arguments.folders:
        cells, speed_up, peer = measure(folder, arguments.threads)
        print("| " + " | ".join(cells) + " |", flush=True)
        rows.append((folder.name, speed_up, peer))
    print(f"\nGeometric mean speed-up: {statistics.geometric_mean(row[1] for row in rows):.2f}")
    if arguments.chart:
        draw(rows, arguments.threads, arguments.chart)


if __name__ == "__main__":
    main()
