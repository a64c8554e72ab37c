"""How many compiles to run at once."""

from __future__ import annotations

from collections.abc import Sequence

from rocmbuild.errors import Findings
from rocmbuild.machine import Machine
from rocmbuild.project.model import Extension
from rocmbuild.settings import Settings

_GIB = 1024**3
# What one compiler is given. Each job runs one compiler at a time, whatever the number of targets.
_MEMORY_WITH_TORCH = 2.5 * _GIB
_MEMORY_WITHOUT_TORCH = 1 * _GIB
_USABLE_SHARE = 0.9


def choose_jobs(settings: Settings, machine: Machine, extensions: Sequence[Extension], findings: Findings) -> int:
    """The user's count, with a warning if memory is short of it; otherwise as many as cores and memory allow."""
    each = _MEMORY_WITH_TORCH if any(extension.torch for extension in extensions) else _MEMORY_WITHOUT_TORCH
    fitting = max(1, int(machine.memory * _USABLE_SHARE / each))
    room = f"{machine.memory / _GIB:.1f} GiB of free memory fits {fitting} at about {each / _GIB:g} GiB each"
    if settings.jobs is None:
        if fitting < machine.cores:
            findings.note(f"running {fitting} of a possible {machine.cores} jobs: {room}")
        return min(fitting, machine.cores)
    if settings.jobs.value > fitting and settings.launcher is None:
        findings.warn(
            f"{settings.jobs.origin} asks for {settings.jobs.value} jobs, and {room}",
            f"if compilers get killed or the machine swaps, set {settings.jobs.origin} to {fitting}",
        )
    return settings.jobs.value
