"""Runs ninja, and hands on each job's outcome as it ends."""

from __future__ import annotations

import os
import re
import select
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rocmbuild.compile.job import Job
from rocmbuild.compile.layout import Layout
from rocmbuild.errors import refusal

_MARK = "\x1erocmbuild job "
_FAILED = re.compile(r"FAILED: (?:\[code=(\d+)\] )?[^\n]*\n[^\n]*\n")
# What the shell, clang, GCC and nvcc say themselves. A line of quoted source has a bar before it.
_KILLED = re.compile(
    r"^(Killed$|[^|\n]*(command: Killed$|Killed signal terminated|due to signal 9)|(LLVM ERROR|cc1\w*): out of memory)",
    re.MULTILINE,
)
_FAILED_WITH_AN_ERROR = re.compile(rb"\d+\nFAILED: [^\n]*\n[^\n]*\n.*error.*\n\Z", re.DOTALL)
_TICK = 0.5


@dataclass(frozen=True)
class Outcome:
    job: Job
    output: str
    failed: bool = False
    status: int | None = None

    @property
    def killed(self) -> bool:
        """Whether it ended as a process does that the kernel killed, or refused more memory."""
        return self.failed and (self.status in (9, 137) or bool(_KILLED.search(self.output)))


def find_ninja(environment: Mapping[str, str]) -> str | None:
    with suppress(ImportError):
        import ninja

        if found := shutil.which("ninja", path=ninja.BIN_DIR):
            return found
    return shutil.which("ninja", path=environment.get("PATH"))


@dataclass(frozen=True)
class Ninja:
    program: str
    layout: Layout
    jobs: Sequence[Job]
    environment: Mapping[str, str]

    def pending(self) -> list[Job]:
        """The jobs that a run would start, at most."""
        return [outcome.job for outcome in self._outcomes(["-n"], lambda: None)]

    def run(self, parallel: int, tick: Callable[[], None]) -> Generator[Outcome, None, None]:
        """Build. `tick` is called while nothing happens. Leaving the iteration early stops the running jobs."""
        return self._outcomes([f"-j{parallel}"], tick)

    def _outcomes(self, options: list[str], tick: Callable[[], None]) -> Generator[Outcome, None, None]:
        command = [self.program, "-f", f"{self.layout.prefix}/build.ninja", *options]
        environment = {**self.environment, "NINJA_STATUS": _MARK}
        rest, any_failed = "", False
        with _started(command, self.layout.workspace.stage, environment) as process:
            for record in _records(process, tick):
                index, _, output = record.partition("\n")
                output, *own = re.split(r"^(?=ninja: )", output if index.isdigit() else record, flags=re.MULTILINE)
                rest += "".join(own)
                if index.isdigit():
                    failure = _FAILED.match(output)
                    any_failed |= bool(failure)
                    status = int(failure[1]) if failure and failure[1] else None
                    yield Outcome(
                        self.jobs[int(index)], output[failure.end() if failure else 0 :], bool(failure), status
                    )
                elif index == "-" and _FAILED.search(output):
                    rest += output
        if "interrupted by user" in rest:
            raise KeyboardInterrupt
        if process.returncode and not any_failed:
            raise refusal(
                rest.strip() or f"ninja ended with status {process.returncode}",
                f"build again, after freeing space if the disk is full; if this stays, remove {self.layout.folder}",
            )


def _records(process: subprocess.Popen[bytes], tick: Callable[[], None]) -> Iterator[str]:
    """When a job ends, ninja prints a mark and then all that the job printed. Only the next mark shows that this is
    whole, but a failure is not kept waiting for that, since the next job may take minutes.
    """
    assert process.stdout
    descriptor, held = process.stdout.fileno(), b""
    while True:
        if not select.select([descriptor], [], [], _TICK)[0]:
            if _FAILED_WITH_AN_ERROR.match(held):
                yield held.decode(errors="replace")
                held = b""
        elif data := os.read(descriptor, 1 << 20):
            *whole, held = (held + data).split(_MARK.encode())
            yield from (record.decode(errors="replace") for record in whole)
        else:
            break
        tick()
    yield held.decode(errors="replace")


@contextmanager
def _started(command: list[str], cwd: Path, environment: Mapping[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    """Start ninja, and never leave it or its compilers behind."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with _termination_as_interrupt():
        process = subprocess.Popen(command, cwd=cwd, env=environment, **pipes)  # type: ignore[call-overload]
        try:
            yield process
            process.wait()
        finally:
            if process.poll() is None:
                process.terminate()  # ninja passes it on to its jobs, and removes what they had begun to write
            process.communicate()


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
