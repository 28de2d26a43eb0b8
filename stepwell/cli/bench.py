"""`stepwell bench`"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import typer
from typer import Option

from stepwell.cli.loading import is_saved, ready_to_run
from stepwell.cli.options import Compiling, Json
from stepwell.cli.reports import print_json, print_table
from stepwell.debug import profiling
from stepwell.errors import OptionError
from stepwell.runtime.threads import thread_count


def bench(
    options: Compiling,
    profile: Annotated[bool, Option("--profile", help="Also time each kernel.")] = False,
    seconds: Annotated[float, Option(min=0, help="How long to measure for.")] = 2.0,
    as_json: Json = False,
) -> None:
    """Measure a model's latency."""
    if profile and is_saved(options.model):
        raise OptionError("--profile compiles timers in, so it needs the original model, not a .swell file")
    start, threads = time.perf_counter(), thread_count(options.threads)
    job, compiled, arrays = ready_to_run(options)
    report: dict[str, Any] = {"threads": threads, "compile_seconds": time.perf_counter() - start}

    def first_call() -> None:
        compiled.reset()
        compiled.run(arrays)

    # State that grows would make each call slower than the last, and soon fit the inputs no more.
    is_open = any(spec.shape != spec.initial.shape for spec in compiled._program.state)
    durations = profiling.timings(first_call if is_open else lambda: compiled.run(arrays), seconds)
    least, median, slow = (1e3 * float(x) for x in np.percentile(durations, [0, 50, 90]))
    report |= {"runs": len(durations), "min_ms": least, "median_ms": median, "p90_ms": slow}
    if profile:
        peak = profiling.peak_flops(threads, options.target)
        kernels = profiling.profile(dataclasses.replace(job, observers=()), arrays, threads, seconds)
        report |= {"peak_gflops": peak / 1e9, "kernels": _kernel_rows(kernels, peak)}
    if as_json:
        print_json(report)
        return
    if profile:
        _print_kernels(kernels, peak)
        typer.echo(f"\nmeasured float32 peak: {report['peak_gflops']:.0f} GFLOP/s")
    typer.echo(
        f"{median:.3f} ms median ({least:.3f} min, {slow:.3f} p90) over {len(durations)} runs "
        f"on {threads} thread{'s' * (threads > 1)}; ready in {report['compile_seconds']:.1f} s"
    )


def _kernel_rows(kernels: Sequence[profiling.KernelTime], peak: float) -> list[dict[str, Any]]:
    """The calls that ran, slowest first."""
    return [
        {
            "kernel": kernel.kernel,
            "ms": kernel.seconds * 1e3,
            "gflops": kernel.flops / kernel.seconds / 1e9 if kernel.flops else None,
            "share_of_peak": kernel.flops / kernel.seconds / peak if kernel.flops else None,
            "gigabytes_per_second": kernel.bytes / kernel.seconds / 1e9 if kernel.bytes else None,
            "nodes": [{"name": node.name, "op": node.kind} for node in kernel.location.sources],
        }
        for kernel in sorted(kernels, key=lambda kernel: -kernel.seconds)
        if kernel.seconds > 0
    ]


def _merged(calls: Sequence[profiling.KernelTime]) -> profiling.KernelTime:
    """All the calls of one kernel, as one."""

    def total(amounts: list[int | None]) -> int | None:
        return None if None in amounts else sum(filter(None, amounts))

    return dataclasses.replace(
        calls[0],
        seconds=sum(call.seconds for call in calls),
        flops=total([call.flops for call in calls]),
        bytes=total([call.bytes for call in calls]),
    )


def _print_kernels(calls: Sequence[profiling.KernelTime], peak: float) -> None:
    """One line for each kernel, with the nodes of its first call."""
    groups: dict[str, list[profiling.KernelTime]] = {}
    for call in calls:
        if call.seconds > 0:
            groups.setdefault(call.kernel, []).append(call)
    rows = _kernel_rows(list(map(_merged, groups.values())), peak)

    def shown(number: float | None, spec: str) -> str:
        return "" if number is None else format(number, spec)

    def nodes(row: dict[str, Any]) -> str:
        kinds = dict.fromkeys(node["op"].partition(" ")[2] or node["op"] for node in row["nodes"])
        return f"{' '.join(kinds)}: {row['nodes'][0]['name']}"

    total = sum(row["ms"] for row in rows)
    print_table(
        ["kernel", "calls>", "ms>", "time>", "GFLOP/s>", "peak>", "GB/s>", "source nodes..."],
        [
            [
                row["kernel"],
                len(groups[row["kernel"]]),
                f"{row['ms']:.3f}",
                f"{row['ms'] / total:.1%}",
                shown(row["gflops"], ".0f"),
                shown(row["share_of_peak"], ".0%"),
                shown(row["gigabytes_per_second"], ".1f"),
                nodes(row),
            ]
            for row in rows
        ],
    )
