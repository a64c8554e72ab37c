"""Check that the toolchain and the user's torch can serve a platform, and each other."""

from __future__ import annotations

import shlex
from pathlib import Path

from rocmbuild.errors import Findings, Problem
from rocmbuild.machine import Machine, Python, Torch, dotted
from rocmbuild.probes.python import torch_of
from rocmbuild.probes.system import System
from rocmbuild.settings import Given
from rocmbuild.targets import Platform

_NAMES = {"rocm": "ROCm", "cuda": "CUDA", "cpu": "CPU-only"}
_TORCH_GUIDE = "https://pytorch.org/get-started/locally/"
_TORCH_INDEXES = {(5, 7), (6, 0), (6, 1), (6, 3), (6, 4), (7, 0), (7, 1), (7, 2)}  # named after HIP's major and minor


def pass_on(part: str, machine: Machine, findings: Findings) -> None:
    """Report what `detect` found out about a part, now that the build needs it."""
    findings.add_problems(machine.problems.get(part, ()))
    findings.add_warnings(machine.warnings.get(part, ()))
    for note in machine.notes.get(part, ()):
        findings.note(note)


def check_toolchain(platform: Platform, machine: Machine, findings: Findings) -> None:
    pass_on(platform, machine, findings)
    if not (machine.rocm if platform == "rocm" else machine.cuda) and not machine.problems.get(platform):
        findings.refuse(f"no {_NAMES[platform]} toolchain was found", "run `rocmbuild doctor`")


def check_torch(platform: Given[Platform] | None, machine: Machine, findings: Findings) -> None:
    """With no platform, any torch will do."""
    pass_on("torch", machine, findings)
    torch = machine.torch
    if not torch:
        if not machine.problems.get("torch"):
            findings.add_problems([_no_torch(machine)])
    elif platform and torch.flavour != platform.value:
        findings.add_problems([_wrong_flavour(torch, platform, machine)])
    elif platform:
        check_skew(machine, findings)


def check_skew(machine: Machine, findings: Findings) -> None:
    """torch brings its own runtime. Another major version cannot load the result; another minor one usually can."""
    torch = machine.torch
    if torch and torch.flavour == "rocm" and not torch.hip_version:
        what = f"cannot read torch's HIP version from {torch.root / 'version.py'}; assuming that the toolchain fits it"
        findings.warn(what, "if the result does not load, reinstall torch")
    if torch and torch.hip_version and machine.rocm:
        name, theirs, ours, root = "HIP", torch.hip_version, machine.rocm.hip_version, machine.rocm.root
        fix = f"{_matching_toolchain(torch)},\nor change torch: {_torch_command('rocm', machine)}"
    elif torch and torch.cuda_version and machine.cuda:
        name, theirs, ours, root = "CUDA", torch.cuda_version, machine.cuda.version, machine.cuda.root
        fix = f"install the CUDA {dotted(theirs)} toolkit and set CUDA_HOME to it, or change torch ({_TORCH_GUIDE})"
    else:
        return
    what = f"torch {torch.version} was built with {name} {dotted(theirs)}, but {root} has {name} {dotted(ours)}"
    if theirs[0] != ours[0]:
        findings.refuse(
            what, fix, "an extension must use the runtime that torch loads, and these two are not compatible"
        )
    elif theirs[:2] != ours[:2]:
        findings.warn(what, f"this usually works; if it does not, {fix}")


def _matching_toolchain(torch: Torch) -> str:
    assert torch.hip_version
    hip = f"HIP {dotted(torch.hip_version[:2])}"
    wanted = f"ROCm {dotted(torch.rocm_release[:2])} ({hip})" if torch.rocm_release else f"a ROCm with {hip}"
    return f"change the toolchain: install {wanted} and set ROCM_PATH to it"


def _torch_command(platform: Platform, machine: Machine, *, replacing: bool = True) -> str:
    rocm, python = machine.rocm, machine.python
    if platform == "rocm" and rocm and rocm.hip_version[:2] in _TORCH_INDEXES:
        interpreter = shlex.quote(str(python.executable)) if python.known else "python"
        install = f"uv pip install -p {interpreter}" if python.frontend == "uv" else f"{interpreter} -m pip install"
        index = f"https://download.pytorch.org/whl/rocm{dotted(rocm.hip_version[:2])}"
        return f"{install} {'--force-reinstall ' * replacing}torch --index-url {index}"
    return f"install a {_NAMES[platform]} build of torch ({_TORCH_GUIDE})"


def _wrong_flavour(torch: Torch, platform: Given[Platform], machine: Machine) -> Problem:
    what = f"torch {torch.version} in {torch.root.parent} is a {_NAMES[torch.flavour]} build"
    cause = f"this build is for {_NAMES[platform.value]}, because {platform.origin}"
    fix = _torch_command(platform.value, machine)
    if torch.flavour == "rocm":
        fix = f"name gfx targets; or {fix}"
    if machine.python.frontend:
        theirs = machine.python.known and torch.root.parent in machine.python.site_packages
        if not theirs:
            what += ", which the installer fetched because torch is in build-system.requires"
        fix += f",\nthen build again. If you have that torch already, {_how_to_point(machine.python, None)}"
    return Problem(what, fix, cause)


def _no_torch(machine: Machine) -> Problem:
    python = machine.python
    system = System(environment=machine.environment)
    elsewhere = ((path, torch_of(path, system)) for path in python.suggestions)
    other, torch = next(((path, torch) for path, torch in elsewhere if torch), (None, None))
    hint = f"{other} has torch {torch.version}" if torch else ""
    if not python.known:
        what = f"the build is isolated, and cannot tell whose torch to use: {python.rule}"
        return Problem(what, _how_to_point(python, other), hint)
    what = f"torch extensions need torch, and there is none for {python.executable} ({python.rule})"
    platform: Platform = "cuda" if any(gpu.target.platform == "cuda" for gpu in machine.gpus) else "rocm"
    fixes = [f"get torch first, in a command of its own: {_torch_command(platform, machine, replacing=False)}"]
    if python.frontend == "uv":
        fixes.append("in a uv project that lists torch: `uv sync --no-install-project`, then `uv sync`")
    fixes.append(f"or, since {hint}" if other else "or, if another interpreter has your torch")
    cause = "builds run before installs, so a torch that the same command installs comes too late"
    return Problem(what, "\n".join(fixes) + f", {_how_to_point(python, other)}", cause if python.frontend else "")


def _how_to_point(python: Python, other: Path | None) -> str:
    setting = f"ROCMBUILD_PYTHON={shlex.quote(str(other)) if other else '/path/to/bin/python'}"
    if not python.frontend:
        return f"set {setting}"
    uv = "uv pip install ." if python.known else "uv build"
    command = {"uv": uv, "build": "python -m build"}.get(python.frontend, "pip install .")
    flag = "--no-isolation" if python.frontend == "build" else "--no-build-isolation"
    return f"build in its environment with {flag}, or name it:\n{setting} {command}"
