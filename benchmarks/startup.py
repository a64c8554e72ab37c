"""How long `rocmbuild doctor` and each kind of refusal take, beside importing torch: `./dev bench startup`."""

from __future__ import annotations

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rocmbuild.settings import DECLARATIONS

ROCMBUILD = (sys.executable, "-m", "rocmbuild")
PYPROJECT = """\
[build-system]
requires = ["rocmbuild"]
build-backend = "rocmbuild.backend"

[project]
name = "demo"
version = "1.0"

[[tool.rocmbuild.extension]]
name = "demo._C"
sources = ["kernel.cu"]
torch = true
supported-targets = ["instinct"]
"""


@dataclass(frozen=True)
class Case:
    name: str
    command: tuple[str, ...]
    expected: str = ""  # in what it prints, so that a crash is not timed as a refusal
    goal: float | None = None  # seconds
    variables: dict[str, str] = field(default_factory=dict)


def cases(scratch: Path) -> Iterator[Case]:
    project = scratch / "demo"
    (project / "demo").mkdir(parents=True)
    (project / "demo/__init__.py").touch()
    (project / "pyproject.toml").write_text(PYPROJECT)
    (project / "kernel.cu").write_text("#include <torch/extension.h>\n")
    (scratch / "cuda/torch").mkdir(parents=True)
    (scratch / "cuda/torch/version.py").write_text("__version__ = '2.9.1+cu128'\ncuda = '12.8'\nhip = None\n")
    (scratch / "cuda/torch/__init__.py").touch()

    def refusal(name: str, expected: str, **variables: str) -> Case:
        command = (*ROCMBUILD, "wheel", str(project), "-w", str(scratch / "dist"))
        return Case(f"refusal: {name}", command, expected, 5, {"ROCMBUILD_TARGETS": "gfx942", **variables})

    yield Case("doctor", (*ROCMBUILD, "doctor"), "Resources", 1)
    yield refusal("misspelt target", "did you mean", ROCMBUILD_TARGETS="gxf942")
    yield refusal("no target and no GPU", "no GPU was found", ROCMBUILD_TARGETS="")
    yield refusal("unsupported target", "does not support", ROCMBUILD_TARGETS="gfx1100")
    yield refusal("no ROCm at ROCM_PATH", "does not exist", ROCM_PATH=str(scratch / "absent"))
    yield refusal("CUDA torch", "is a CUDA build", PYTHONPATH=str(scratch / "cuda"))
    yield refusal("a flag that clang rejects", "does not take", HIPFLAGS="--no-such-flag")
    yield Case("peer: import torch", (sys.executable, "-c", "import torch"))
    yield Case("peer: torch's collect_env", (sys.executable, "-m", "torch.utils.collect_env"), "PyTorch version")


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(case: Case) -> tuple[float, float]:
    """Wall and CPU seconds of one run, with nothing in rocmbuild's cache."""
    inherited = {name: value for name, value in os.environ.items() if name not in DECLARATIONS["targets"].ecosystem}
    with tempfile.TemporaryDirectory() as cache:
        environment = inherited | case.variables | {"XDG_CACHE_HOME": cache}
        wall, cpu = time.perf_counter(), cpu_of_children()
        result = subprocess.run(case.command, env=environment, capture_output=True, text=True, check=False)
        spent = time.perf_counter() - wall, cpu_of_children() - cpu
    if case.expected not in result.stdout + result.stderr or (not case.expected and result.returncode):
        raise SystemExit(f"{case.name} did not end as expected:\n{result.stdout}{result.stderr}")
    return spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="runs of each case, of which the median is shown")
    parser.add_argument("--skip", action="append", default=[], metavar="TEXT", help="leave out cases with this name")
    arguments = parser.parse_args()
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}; median of {arguments.runs} runs")
    print(f"{'':38}{'wall':>8}{'CPU':>9}{'goal':>7}")
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases(Path(scratch)):
            if not any(text in case.name for text in arguments.skip):
                runs = [measure(case) for _ in range(arguments.runs)]
                wall, cpu = (statistics.median(column) for column in zip(*runs, strict=True))
                goal = f"{case.goal:g} s" if case.goal else ""
                print(f"{case.name:38}{wall:6.2f} s{cpu:7.2f} s{goal:>7}", flush=True)


if __name__ == "__main__":
    main()
