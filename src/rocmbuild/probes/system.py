"""The probes' view of the machine: its files, its variables, and programs that may hang or crash."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rocmbuild.machine import Version

COMPILER_TIMEOUT = 60.0  # seconds; the first start from a network file system is slow


@dataclass(frozen=True)
class System:
    """`root` stands for `/`, so that a recorded layout can be probed like a real machine."""

    root: Path = Path("/")
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    gpu_timeout: float = 3.5  # seconds for the GPU probes, which run side by side
    folder: Path = Path("/")  # where programs are started

    def path(self, absolute: str) -> Path:
        return self.root / absolute.lstrip("/")

    def variable(self, name: str) -> str:
        """A variable's value without stray spaces or quotes; empty if it is not set."""
        return self.environment.get(name, "").strip().strip("'\"")

    def which(self, name: str, *first: Path) -> Path | None:
        found = shutil.which(name, path=os.pathsep.join([*map(str, first), self.environment.get("PATH", os.defpath)]))
        return Path(found).absolute() if found else None

    def start(self, command: Sequence[str | Path], timeout: float = COMPILER_TIMEOUT) -> Running:
        return Running(command, {**self.environment, "LC_ALL": "C"}, timeout, self.folder)

    def ask(self, command: Sequence[str | Path], timeout: float = COMPILER_TIMEOUT) -> Answer:
        with self.start(command, timeout) as running:
            return running.answer()


@dataclass(frozen=True)
class Answer:
    text: str  # stdout and stderr together
    failure: str = ""  # how it went wrong, if it did


class Running:
    """A program that has been asked something. Leaving the `with` block ends it and its children."""

    def __init__(
        self, command: Sequence[str | Path], environment: Mapping[str, str], timeout: float, folder: Path
    ) -> None:
        # A file and not a pipe: nobody has to drain it, and a stray grandchild cannot hold it open.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by __exit__)
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self._process: subprocess.Popen[bytes] | OSError
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                env=environment,
                cwd=folder,
                start_new_session=True,
            )
        except OSError as error:
            self._process = error

    def answer(self) -> Answer:
        if isinstance(self._process, OSError):
            return Answer("", f"cannot be run ({self._process.strerror})")
        try:
            status = self._process.wait(max(0.0, self._deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            return Answer("", f"gave no answer in {self._timeout:g} s")
        self._output.seek(0)
        text = re.sub(r"\x1b\[[0-9;]*m", "", self._output.read(1 << 22).decode(errors="replace"))
        if status < 0:
            return Answer(text, f"crashed ({signal.strsignal(-status)})")
        last_line = text.strip().rpartition("\n")[2][:200]
        return Answer(text, f"failed ({last_line or f'exit status {status}'})" if status else "")

    def __enter__(self) -> Running:
        return self

    def __exit__(self, *_: object) -> None:
        if not isinstance(self._process, OSError) and self._process.poll() is None:
            # A process stuck in the GPU driver outlives even SIGKILL, so the wait is bounded.
            with suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait(0.2)
        self._output.close()


def read(path: Path, limit: int = 1 << 20) -> str:
    """A file's text; empty if it is absent or forbidden, which sysfs may say only once it is read."""
    try:
        with path.open("rb") as file:
            return file.read(limit).decode(errors="surrogateescape")
    except OSError:
        return ""


def exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises for a folder that may not be searched)


def version_in(text: str | None) -> Version | None:
    """The first dotted number in a text: (7, 1, 25421) for `7.1.25421-32f9fa6ca5`."""
    match = re.search(r"[0-9]+(?:\.[0-9]+){1,2}", text or "")
    return tuple(map(int, match[0].split("."))) if match else None


def matches(folder: Path, *patterns: str) -> list[Path]:
    """What exists under `folder`, pattern by pattern, with the highest version number first within each."""
    found: list[Path] = []
    for pattern in patterns:
        with suppress(OSError):
            found += sorted(filter(exists, folder.glob(pattern)), key=_numbers, reverse=True)
    return found


def first(paths: Iterable[Path]) -> Path | None:
    return next(filter(exists, paths), None)


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", str(path))]
