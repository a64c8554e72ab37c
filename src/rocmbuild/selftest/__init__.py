"""The self-test: build a small kernel, run it, try `rocmbuild-kernels` if it is installed, and say what happened."""

from __future__ import annotations

import json
import os
import platform
import shutil
import signal
import subprocess
import tempfile
import time
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rocmbuild import __version__
from rocmbuild.build import build_wheel
from rocmbuild.errors import BuildError, say
from rocmbuild.machine import Gpu, Machine, dotted
from rocmbuild.settings import Request
from rocmbuild.wheel import installed

_HERE = Path(__file__).parent
_TIMEOUT = 600  # seconds; a GPU that hangs must not take the report with it
_MARK = "rocmbuild-selftest "

_PYPROJECT = """\
[project]
name = "rocmbuild-selftest"
version = "0"

[tool.setuptools]
packages = []

[[tool.rocmbuild.extension]]
name = "rocmbuild_selftest"
kind = "library"
sources = ["probe.hip"]
"""


@dataclass(frozen=True)
class Result:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str = ""
    figures: dict[str, float] = field(default_factory=dict)


def emulated_target() -> str:
    return os.environ.get("ROCMBUILD_EMULATE", "")


def describe_machine(machine: Machine) -> dict[str, Any]:
    """What a report says of the machine: no path, and no name of a host or a user."""
    rocm, torch = machine.rocm, machine.torch
    kernels = installed.distributions(machine.python.site_packages).get("rocmbuild-kernels")
    return {
        "rocmbuild": __version__,
        "system": f"{machine.distribution or 'Linux'}, kernel {platform.release()}, {' '.join(platform.libc_ver())}",
        "python": platform.python_version(),
        "rocm": rocm and f"HIP {dotted(rocm.hip_version)}, clang {dotted(rocm.clang_version)} ({rocm.kind})",
        "torch": torch and torch.version,
        "gpus": ", ".join(map(_describe_gpu, machine.gpus)) or None,
        "emulated": emulated_target() or None,
        "rocmbuild-kernels": kernels and kernels.version,
    }


def _describe_gpu(gpu: Gpu) -> str:
    words = (gpu.hardware, gpu.name, gpu.override and f"as {gpu.target.id}", gpu.hidden_by and "(hidden)")
    return " ".join(filter(None, words))


def run_all(request: Request, machine: Machine) -> Iterator[Result]:
    with tempfile.TemporaryDirectory(prefix="rocmbuild-") as scratch:
        say("building a small kernel")
        yield (built := _build(request, Path(scratch)))
        if built.status == "passed":
            say("running it")
            yield from _run_script(machine, "run_probe.py", f"{scratch}/site")
    say("trying rocmbuild-kernels")
    yield from _run_script(machine, "run_kernels.py")


def _build(request: Request, folder: Path) -> Result:
    (project := folder / "project").mkdir()
    (project / "pyproject.toml").write_text(_PYPROJECT)
    shutil.copyfile(_HERE / "probe.hip", project / "probe.hip")
    start = time.monotonic()
    try:
        wheel = build_wheel(project, folder, request)
    except BuildError as error:
        return Result("build", "failed", str(error))
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return Result("build", "passed", "compiled and audited", {"seconds": round(time.monotonic() - start, 1)})


def _run_script(machine: Machine, name: str, *arguments: str) -> Iterator[Result]:
    """Run GPU code in a process of its own, since a bad launch can abort it. The script prints a line a result."""
    command = [str(machine.python.executable), str(_HERE / name), _MARK, *arguments]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_TIMEOUT)
        output, errors, status = done.stdout, done.stderr, done.returncode
        ending = f"crashed ({signal.strsignal(-status)})" if status < 0 else "stopped" if status else ""
    except subprocess.TimeoutExpired as expired:
        output, errors, ending = expired.stdout or b"", expired.stderr or b"", f"did not end in {_TIMEOUT} s"
    for line in output.decode(errors="replace").splitlines():
        if line.startswith(_MARK):
            yield Result(**json.loads(line.removeprefix(_MARK)))
    if ending:
        last_lines = errors.decode(errors="replace").strip().splitlines()[-10:]
        yield Result(Path(name).stem.replace("_", " "), "failed", "\n".join([ending, *last_lines]))
