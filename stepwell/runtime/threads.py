"""How many threads a model uses."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from stepwell.errors import OptionError

MOST_THREADS = 1024


def thread_count(requested: int | None) -> int:
    """By default, the CPUs that this process may use, within the quota of its container or service."""
    if requested is None:
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return max(min(allowed, _quota(Path("/")) or allowed), 1)
    if isinstance(requested, bool) or not isinstance(requested, int) or not 1 <= requested <= MOST_THREADS:
        raise OptionError(f"threads must be a whole number from 1 to {MOST_THREADS}, not {requested!r}")
    return requested


def _quota(root: Path) -> int | None:
    """The CPUs' worth of time that the strictest cgroup around this process allows."""
    return min(filter(None, map(_share, _limit_files(root))), default=None)


def _limit_files(root: Path) -> Iterator[list[Path]]:
    """Those of the process's group and of each above it. A container may see only the topmost."""
    mount = root / "sys/fs/cgroup"
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for membership in memberships:
        controllers, _, name = membership.partition(":")[2].partition(":")
        own = PurePosixPath(name.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:  # version 2
                yield [mount / group / "cpu.max"]
            elif "cpu" in controllers.split(","):
                yield [mount / "cpu" / group / f"cpu.cfs_{part}_us" for part in ("quota", "period")]


def _share(files: list[Path]) -> int | None:
    try:
        quota, period = (int(word) for file in files for word in file.read_text().split())
    except (OSError, ValueError):  # no such group, or "max"
        return None
    return math.ceil(quota / period) if quota > 0 else None
