"""Build this checkout's two wheels."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from devtools import portability
from devtools.console import say
from devtools.environment import CHECKOUT, Environment
from devtools.toolchains import Debian

DEFAULT_TARGETS = ("gfx942", "gfx1100")
_TARGET_VARIABLES = (
    "ROCMBUILD_TARGETS",
    "PYTORCH_ROCM_ARCH",
    "HIP_ARCHITECTURES",
    "GPU_ARCHS",
    "GPU_TARGETS",
    "AMDGPU_TARGETS",
)


def build_both(env: Environment, targets: Sequence[str], dist: Path) -> list[Path]:
    """Replace the wheels in `dist`, once both have been built."""
    with tempfile.TemporaryDirectory(prefix="rocmbuild-dev-") as scratch:
        wheels = [kernels(env, targets or _unless_implied(env), Path(scratch)), backend(env, Path(scratch))]
        dist.mkdir(exist_ok=True)
        for old in (*dist.glob("rocmbuild-*.whl"), *dist.glob("rocmbuild_kernels-*.whl")):
            old.unlink()
        return [Path(shutil.move(wheel, dist)) for wheel in wheels]


def backend(env: Environment, folder: Path) -> Path:
    # From a copy, because setuptools leaves a build/ folder behind, and would pack its stale files the next time.
    with tempfile.TemporaryDirectory(prefix="rocmbuild-dev-") as copy:
        copy_backend_source(Path(copy))
        env.call(
            "python", "-m", "pip", "wheel", "-q", "--no-index", "--no-deps", "--no-build-isolation", "-w", folder, copy
        )
    return next(folder.glob("rocmbuild-*.whl"))


def copy_backend_source(folder: Path) -> None:
    shutil.copytree(CHECKOUT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder)


def kernels(env: Environment, targets: Sequence[str], folder: Path) -> Path:
    """With no `targets`, rocmbuild takes them from the usual variables or the AMD GPUs present."""
    choice = ["--targets", ";".join(targets)] if targets else ["--platform", "rocm"]
    env.output("python", "-m", "rocmbuild", "wheel", CHECKOUT / "csrc", "-w", folder, *choice)
    wheel = next(folder.glob("rocmbuild_kernels-*.whl"))
    if isinstance(env.toolchain, Debian):
        portability.check(env, wheel)
    return wheel


def _unless_implied(env: Environment) -> Sequence[str]:
    """The default targets, or none where the machine has its own."""
    for name in _TARGET_VARIABLES:
        if os.environ.get(name, "").strip():
            say(f"building for the targets in {name}")
            return ()
    if _has_amd_gpu(env):
        say("building for the AMD GPUs in this machine")
        return ()
    say(f"no AMD GPU here, so building for {' and '.join(DEFAULT_TARGETS)}; choose with `./dev build TARGET...`")
    return DEFAULT_TARGETS


def _has_amd_gpu(env: Environment) -> bool:
    command = env.command(["python", "-m", "rocmbuild", "doctor", "--json"])
    # It exits with 1 when it has problems to report, and a missing GPU may be one.
    report = subprocess.run(command, env=env.variables(), stdout=subprocess.PIPE, text=True, check=False).stdout
    return bool(report) and "gfx" in json.dumps(json.loads(report)["gpus"])
