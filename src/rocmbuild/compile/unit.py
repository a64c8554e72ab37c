"""What the routes from a source file to objects have in common."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rocmbuild.compile.job import CACHED, Job, Stage
from rocmbuild.compile.layout import Layout
from rocmbuild.compile.wrapper import HEADER_VARIABLE

# ccache drops `-Xarch_gfx...` and its option from the command that it runs, and sees only one of nvcc's passes.
_UNSAFE_TO_CACHE = re.compile(r" '?-Xarch_|/nvcc'? ")


@dataclass(frozen=True)
class Unit:
    """One source file of one extension."""

    source: str  # as commands spell it
    name: str  # as the user knows it
    stem: str
    cost: float  # a guess at the seconds that one pass over it takes
    path: Path


@dataclass
class Compiled:
    """The jobs for some sources, and the objects that they leave for the linker."""

    jobs: list[Job] = field(default_factory=list)
    objects: list[str] = field(default_factory=list)

    def add(self, job: Job, *, linked: bool = False) -> str:
        self.jobs.append(job)
        if linked:
            self.objects.append(job.outputs[0])
        return job.outputs[0]


def guess_cost(source: Path) -> float:
    """Enough to start the slow files first. torch's umbrella headers dwarf whatever else a file holds."""
    try:
        with source.open("rb") as file:
            head = file.read(16384)
        size = source.stat().st_size
    except OSError:
        return 1.0
    umbrella = re.search(rb"#\s*include\s*[<\"](?:torch/(?:extension|python|all|torch)|ATen/ATen)\.h", head)
    return (20.0 if umbrella else 2.0) + min(size / 5000, 10.0)


def scan_stamp(stem: str) -> str:
    """The output of a job that only finds headers."""
    return f"{stem}.scanned"


def compile_job(
    layout: Layout,
    stage: Stage,
    unit: Unit,
    compiler: str,
    output: str,
    *,
    extra: Sequence[str] = (),
    target: str = "",
    after: Sequence[str] = (),
    passes: int = 1,
    header: str = "",
) -> Job:
    """A cached compile whose headers are tracked. `compiler` is the shell text that an extension's files share."""
    depfile = f"{output}.d"
    own = shlex.join([*extra, "-MD", "-MF", depfile, "-c", unit.source, "-o", output])
    inputs = (unit.source, layout.toolchain_stamp, *after)
    shared = sys.intern(compiler if _UNSAFE_TO_CACHE.search(compiler) else f"{CACHED} {compiler}")
    if header:
        inputs, shared = (*inputs, scan_stamp(header)), sys.intern(f"{HEADER_VARIABLE}={header} {shared}")
    return Job(stage, unit.name, f" {own}", (output,), inputs, target, unit.cost * passes, depfile, shared_text=shared)
