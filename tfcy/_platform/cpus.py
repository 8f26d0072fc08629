"""How many CPUs this process can keep busy."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def visible_cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def usable_cpus(root: Path = Path("/")) -> int:
    """Count those that it may run on, up to the whole CPUs in its container's quota."""
    return max(min(visible_cpus(), *map(math.floor, _quotas(root)), sys.maxsize), 1)


def _quotas(root: Path) -> Iterator[float]:
    """Yield the quota of each control group that holds the process, in either version."""
    groups = ["/"]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            groups += [group] * (not controllers or "cpu" in controllers.split(","))
    mount = root / "sys/fs/cgroup"
    for folder in {parent for name in groups for parent in Path(name, "_").parents}:
        inner = str(folder).lstrip("/")
        for files in (
            [mount / inner / "cpu.max"],
            [mount / "cpu" / inner / f"cpu.cfs_{name}_us" for name in ("quota", "period")],
        ):
            with suppress(OSError, ValueError):  # there is no such file, or the quota is 'max'
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    yield quota / period
