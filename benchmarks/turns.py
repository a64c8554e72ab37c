"""Times commands that take turns on the whole machine, so that a drift in its speed falls on all of them alike."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_TURN = 2.0  # long beside the time that caches take to fill again
_POLL = 0.01


@dataclass
class Run:
    command: Sequence[str | Path]
    cwd: Path
    log: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    length: float = 1.0  # a guess, beside the others. Its turns are that much longer, so that all end together
    cpu: float = 0.0
    turns: list[tuple[float, float]] = field(default_factory=list)  # by `time.time()`, as files' times are

    @property
    def wall(self) -> float:
        return sum(end - start for start, end in self.turns)

    @property
    def share(self) -> float:
        """Its own time, as a part of the time that its own clocks saw pass."""
        return self.wall / (self.turns[-1][1] - self.turns[0][0])

    @property
    def log_lines(self) -> list[str]:
        return self.log.read_text(errors="replace").splitlines()

    def time_between(self, first: float, last: float) -> float:
        return sum(max(0.0, min(end, last) - max(start, first)) for start, end in self.turns)


def take_turns(*runs: Run) -> None:
    """Run them all to the end. While one runs, every process of the others is stopped."""
    waiting, started = list(runs), dict[int, subprocess.Popen[bytes]]()
    try:
        while waiting:
            run, start = waiting.pop(0), time.time()
            process = started[id(run)] = started.get(id(run)) or _start(run)
            _signal_session(process.pid, signal.SIGCONT)
            while not _has_ended(run, process) and (not waiting or time.time() < start + _TURN * run.length):
                time.sleep(_POLL)
            if process.returncode is None:
                _signal_session(process.pid, signal.SIGSTOP)
                waiting.append(run)
            elif process.returncode:
                sys.exit("\n".join([*run.log_lines[-20:], f"failed: {run.command}"]))
            run.turns.append((start, time.time()))
    finally:
        for process in started.values():
            if process.returncode is None:
                _signal_session(process.pid, signal.SIGKILL)


def _start(run: Run) -> subprocess.Popen[bytes]:
    environment = {**os.environ, **run.variables}
    with run.log.open("w") as log:
        return subprocess.Popen(
            run.command, cwd=run.cwd, env=environment, stdout=log, stderr=log, start_new_session=True
        )


def _has_ended(run: Run, process: subprocess.Popen[bytes]) -> bool:
    ended, status, usage = os.wait4(process.pid, os.WNOHANG)
    if ended:
        process.returncode, run.cpu = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
    return bool(ended)


def _signal_session(session: int, number: signal.Signals) -> None:
    """ninja gives each job a process group of its own, and one may start while the others are being signalled."""
    done: set[int] = set()
    while members := _members(session) - done:
        for member in members:
            with suppress(ProcessLookupError):
                os.kill(member, number)
        done |= members


def _members(session: int) -> set[int]:
    members = set()
    for process in (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()):
        with suppress(ProcessLookupError):
            if os.getsid(process) == session:
                members.add(process)
    return members
