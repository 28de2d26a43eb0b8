"""How many threads a model uses."""

from __future__ import annotations

import math
import os
from pathlib import Path

from stepwell.errors import OptionError

MOST_THREADS = 1024


def thread_count(requested: int | None) -> int:
    """By default, the CPUs that this process may use, within its container's quota."""
    if requested is None:
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return max(min(allowed, _quota(Path("/sys/fs/cgroup")) or allowed), 1)
    if isinstance(requested, bool) or not isinstance(requested, int) or not 1 <= requested <= MOST_THREADS:
        raise OptionError(f"threads must be a whole number from 1 to {MOST_THREADS}, not {requested!r}")
    return requested


def _quota(root: Path) -> int | None:
    """The CPUs' worth of time that version 2 or version 1 of cgroups allows."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(word) for name in names for word in (root / name).read_text().split())
        except (OSError, ValueError):  # no such group, or "max"
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None
