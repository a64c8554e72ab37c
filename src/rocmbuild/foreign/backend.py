"""Calls a project's own PEP 517 backend, and keeps its log out of the user's way."""

from __future__ import annotations

import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pyproject_hooks

from rocmbuild.errors import BuildError, refusal, say
from rocmbuild.foreign.build_system import BuildSystem
from rocmbuild.workspace import Workspace

T = TypeVar("T")

_STEP = re.compile(r"\[(\d+/\d+| *\d+%)\]")
# From the likeliest to be the cause: a compiler's or CMake's error, a Python exception, and any other.
_ERRORS = [
    re.compile(each)
    for each in (r"\S: (?:fatal )?error:|^CMake Error", r"^[\w.]*(?:Error|Exception)\b", r"(?i)\berror\b")
]
_SECONDS_BETWEEN_STEPS = 60


class _Failed(Exception):
    """The backend's process ended badly, and the log says why."""


@dataclass(frozen=True)
class Backend:
    system: BuildSystem
    workspace: Workspace
    python: Path
    environment: Mapping[str, str]
    verbose: bool

    @property
    def log(self) -> Path:
        return self.workspace.dir / "backend.log"

    def requires(self) -> Sequence[str]:
        return self._call(lambda hooks: hooks.get_requires_for_build_wheel())

    def build_wheel(self, out_dir: Path) -> Path:
        return out_dir / self._call(lambda hooks: hooks.build_wheel(str(out_dir)))

    def _call(self, hook: Callable[[pyproject_hooks.BuildBackendHookCaller], T]) -> T:
        system = self.system
        try:
            hooks = pyproject_hooks.BuildBackendHookCaller(
                str(self.workspace.stage), system.backend, system.backend_path, self._run, str(self.python)
            )
            with warnings.catch_warnings():  # the backend's, about the project's metadata, are for its authors
                warnings.simplefilter("default" if self.verbose else "ignore")
                return hook(hooks)
        except (pyproject_hooks.BackendUnavailable, ValueError) as error:
            fix = "correct `build-backend`, `backend-path` or `requires` in [build-system]"
            raise refusal(
                f"the backend {system.backend} cannot be loaded", fix, str(error).partition("\n")[0]
            ) from None
        except _Failed:
            raise self._failure() from None

    def _run(self, cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        with (
            self.log.open("w", errors="replace") as log,
            subprocess.Popen(
                cmd,
                cwd=cwd,
                env={**self.environment, **(extra_environ or {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            ) as process,
        ):
            self._follow(process.stdout or (), log.write)
        if process.returncode:
            raise _Failed

    def _follow(self, lines: Iterable[str], keep: Callable[[str], object]) -> None:
        shown = time.monotonic()
        for line in lines:
            keep(line)
            if self.verbose:
                sys.stderr.write(line)
            elif (step := _STEP.match(line)) and time.monotonic() - shown > _SECONDS_BETWEEN_STEPS:
                say(f"[{step[1].strip()}] of {self.system.backend}")
                shown = time.monotonic()

    def _failure(self) -> BuildError:
        """The first error is the cause; what a backend prints last is only its own traceback."""
        text = self.log.read_text(errors="replace").replace(str(self.workspace.stage), str(self.workspace.root))
        lines = [line[:300] for line in text.splitlines() if line.strip()]
        found = (index for error in _ERRORS for index, line in enumerate(lines) if error.search(line))
        first = next(found, max(len(lines) - 10, 0))
        excerpt = "\n".join(lines[first : first + 10]).partition("Traceback (most recent call last)")[0].rstrip()
        return refusal(
            f"the project's own backend, {self.system.backend}, failed",
            f"correct that; the whole log is {self.log}",
            excerpt,
        )
