"""The cores and the memory that this process may use, under cgroup v1 or v2."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from rocmbuild.probes.system import System, read


def usable_cores(system: System) -> int:
    limits = [len(os.sched_getaffinity(0))]
    for group in _groups(system, "cpu"):
        words = (
            read(group / "cpu.max") or read(group / "cpu.cfs_quota_us") + read(group / "cpu.cfs_period_us")
        ).split()
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):  # no limit is "max" or -1
            limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits)


def available_memory(system: System) -> int:
    """Bytes that could be taken now, without swapping and without meeting a limit."""
    available = _statistic(read(system.path("/proc/meminfo")), "MemAvailable:") * 1024
    amounts = [available or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _groups(system, "memory"):
        limits = _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
        if limits:
            # The page cache counts as used, but the kernel gives it up before it kills anything.
            statistics = read(group / "memory.stat")
            cached = sum(
                _statistic(statistics, f"total_{key}") or _statistic(statistics, key)
                for key in ("active_file", "inactive_file")
            )
            used = sum(_numbers(group, "memory.current", "memory.usage_in_bytes"))
            amounts.append(max(0, min(limits) - max(0, used - cached)))
    return min(amounts)


def _groups(system: System, controller: str) -> Iterator[Path]:
    """This process's cgroup and all above it. A container may see its own group as the top of the tree."""
    for line in read(system.path("/proc/self/cgroup")).splitlines():
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            top = system.path("/sys/fs/cgroup") / (controller if controllers else "")
            group = Path(name.lstrip("/"))
            yield from (top / each for each in (group, *group.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    return [int(text) for name in names if (text := read(group / name).strip()).isdigit()]


def _statistic(text: str, key: str) -> int:
    match = re.search(rf"^{key}\s+([0-9]+)", text, re.MULTILINE)
    return int(match[1]) if match else 0
