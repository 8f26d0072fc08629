"""How many CPUs this process can keep busy."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}


class _Mount(NamedTuple):
    """A hierarchy of control groups that may limit CPUs, whose group `top` is at `folder`."""

    file_system: str
    top: PurePosixPath
    folder: str


# Some sandboxes hide the list of mounts.
_USUAL_MOUNTS = (
    _Mount("cgroup", PurePosixPath("/"), "/sys/fs/cgroup/cpu"),
    _Mount("cgroup2", PurePosixPath("/"), "/sys/fs/cgroup"),
)


def visible_cpus() -> int:
    """Return the number of CPUs on which the process may run."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def usable_cpus(root: Path = Path("/")) -> int:
    """Return the number of visible CPUs, limited to the whole CPUs in the container's quota."""
    return max(min([visible_cpus(), *_quotas(root)]), 1)


def _quotas(root: Path) -> Iterator[int]:
    """Yield the whole CPUs in the quota of each control group that holds the process."""
    groups = _own_groups(root)
    for file_system, top, folder in list(_mounts(root)) or _USUAL_MOUNTS:
        group = groups.get(file_system, top)
        if group == PurePosixPath("/"):  # the top of its namespace, whatever the mount calls that
            group = top
        if not group.is_relative_to(top) or ".." in group.relative_to(top).parts:
            continue
        inner = group.relative_to(top)
        for path in (inner, *inner.parents):
            files = (root / folder.lstrip("/") / path / name for name in _QUOTA_FILES[file_system])
            with suppress(OSError, ValueError):  # there is no such file, or the quota is 'max'
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0 and period > 0:
                    yield quota // period


def _own_groups(root: Path) -> dict[str, PurePosixPath]:
    """Return the process's group in each hierarchy that may limit CPUs, by its file system."""
    groups = {}
    for line in _lines(root / "proc/self/cgroup"):
        with suppress(ValueError):
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    return groups


def _mounts(root: Path) -> Iterator[_Mount]:
    """Yield the mounts of those hierarchies. proc_pid_mountinfo(5) describes the fields."""
    for line in _lines(root / "proc/self/mountinfo"):
        with suppress(ValueError):
            mount, source = line.split(" - ", 1)
            _, _, _, top, folder, *_ = map(_unescaped, mount.split(" "))
            file_system, *_, options = source.split(" ")
            has_cpus = file_system == "cgroup" and "cpu" in options.split(",")
            if has_cpus or file_system == "cgroup2":
                yield _Mount(file_system, PurePosixPath(top), folder)


def _unescaped(path: str) -> str:
    """Undo the octal escapes in which the kernel writes blanks and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def _lines(file: Path) -> list[str]:
    """Return a file's lines, whose paths may be in any encoding, or none if it cannot be read."""
    try:
        return os.fsdecode(file.read_bytes()).split("\n")
    except OSError:
        return []
