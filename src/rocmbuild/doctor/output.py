"""The doctor's report, for people and for programs."""

from __future__ import annotations

import platform
import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rocmbuild import __version__
from rocmbuild.doctor.checks import Report
from rocmbuild.machine import Gpu, Machine, dotted, dotted_or_none
from rocmbuild.settings import DECLARATIONS
from rocmbuild.targets import described
from rocmbuild.user_flags import VARIABLES

# By name, since a bug report is public and other variables may hold secrets.
_SHOWN_VARIABLES = (
    *(name for each in DECLARATIONS.values() for name in (each.variable, *each.ecosystem) if each.key != "launcher"),
    *VARIABLES,
    *("CC", "CXX", "CUDA_HOME", "CUDA_PATH", "TORCH_CUDA_ARCH_LIST", "HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH"),
)
_RUNTIME_VARIABLE = re.compile(r"HSA_OVERRIDE_GFX_VERSION(_[0-9]+)?|(HIP|ROCR|CUDA)_VISIBLE_DEVICES")


def as_json(report: Report) -> dict[str, Any]:
    machine = report.machine
    torch, cuda = machine.torch, machine.cuda
    return {
        "rocmbuild": __version__,
        "system": platform.platform(),
        "python": {"executable": str(machine.python.executable), "version": platform.python_version()},
        "rocm": _rocm(machine),
        "other_rocm": [
            {"root": str(other.root), "hip_version": dotted_or_none(other.hip_version), "usable": not other.problems}
            for other in machine.rocm_installs[1:]
        ],
        "cuda": cuda and {"root": str(cuda.root), "version": dotted(cuda.version)},
        "torch": torch
        and {
            "version": torch.version,
            "flavour": torch.flavour,
            "root": str(torch.root),
            "hip_version": dotted_or_none(torch.hip_version),
            "cuda_version": dotted_or_none(torch.cuda_version),
            "cxx11_abi": torch.cxx11_abi,
        },
        "gpus": [_gpu(gpu) for gpu in machine.gpus],
        "gpu_search": list(machine.gpu_search),
        "cxx": shlex.join(machine.cxx) or None,
        "cores": machine.cores,
        "memory_bytes": machine.memory,
        "platform": report.platform,
        "targets": [{"id": target.id, "warp_size": target.warp_size} for target in report.targets],
        "variables": _variables(machine),
        "problems": [asdict(problem) for problem in report.findings.problems],
        "warnings": [asdict(warning) for warning in report.findings.warnings],
    }


def as_text(report: Report) -> str:
    findings = report.findings
    lines = [f"{label:<11}{text}" for label, text in _rows(report)]
    lines += ["", *(warning.render("warning") for warning in findings.warnings)]
    verdict = "No problems found" + (", but see the warnings above." if findings.warnings else ".")
    lines += [problem.render() for problem in findings.problems] or [verdict]
    return "\n".join(lines).encode(errors="backslashreplace").decode()


def _rocm(machine: Machine) -> dict[str, Any] | None:
    """An install that cannot build is shown too, since that is the one a bug report is about."""
    if not machine.rocm_installs:
        return None
    seen, rocm = machine.rocm_installs[0], machine.rocm
    return {
        "root": str(seen.root),
        "hip_version": dotted_or_none(seen.hip_version),
        "usable": rocm is not None,
        "kind": seen.kind,
        "found_through": seen.origin,
        "release": rocm and dotted_or_none(rocm.release),
        "clang": rocm and str(rocm.clang),
        "clang_version": rocm and dotted(rocm.clang_version),
        "bitcode": rocm and str(rocm.bitcode_dir),
        "runtime": rocm and str(rocm.runtime),
        "gcc": str(gcc) if (gcc := rocm and (rocm.gcc_dir or rocm.default_gcc)) else None,
    }


def _gpu(gpu: Gpu) -> dict[str, Any]:
    return {
        "target": gpu.target.id,
        "warp_size": gpu.target.warp_size,
        "hardware": gpu.hardware,
        "name": gpu.name or None,
        "integrated": gpu.integrated,
        "visible": not gpu.hidden_by,
        "found_through": gpu.source,
    }


def _variables(machine: Machine) -> dict[str, str]:
    items = sorted(machine.environment.items())
    return {name: value for name, value in items if name in _SHOWN_VARIABLES or _RUNTIME_VARIABLE.fullmatch(name)}


def _rows(report: Report) -> Iterator[tuple[str, str]]:
    machine = report.machine
    yield "rocmbuild", f"{__version__} on {platform.platform()}"
    yield "Python", f"{platform.python_version()}, {machine.python.executable}"
    yield "torch", _torch_text(machine)
    yield from _rocm_rows(machine)
    if machine.cuda:
        yield "CUDA", f"{dotted(machine.cuda.version)} in {machine.cuda.root}"
    yield "C++", shlex.join(machine.cxx) or "none"
    yield from _labelled("GPUs", [_gpu_text(gpu) for gpu in machine.gpus] or ["none"])
    yield "Targets", ", ".join(f"{target.id} ({target.warp_size} lanes)" for target in report.targets) or "none"
    yield "Resources", f"{machine.cores} cores, {machine.memory / 2**30:.1f} GiB of memory free"
    yield from _labelled("Variables", [f"{name}={shlex.quote(value)}" for name, value in _variables(machine).items()])


def _labelled(label: str, lines: list[str]) -> Iterator[tuple[str, str]]:
    return ((label if index == 0 else "", line) for index, line in enumerate(lines))


def _torch_text(machine: Machine) -> str:
    if not (torch := machine.torch):
        return "none"
    built_for = {"rocm": f"HIP {dotted(torch.hip_version)}", "cuda": f"CUDA {dotted(torch.cuda_version)}"}
    return f"{torch.version} ({built_for.get(torch.flavour, 'CPU only')}) in {torch.root.parent}"


def _rocm_rows(machine: Machine) -> Iterator[tuple[str, str]]:
    if not machine.rocm_installs:
        yield "ROCm", "none"
        return
    (seen, *others), rocm = machine.rocm_installs, machine.rocm
    release = f"{dotted(rocm.release)}, " if rocm and rocm.release else ""
    state = "" if rocm else "; it cannot build"
    yield "ROCm", f"{release}HIP {dotted(seen.hip_version)} in {seen.root}, found through {seen.origin}{state}"
    if rocm:
        yield "  clang", f"{dotted(rocm.clang_version)}, {rocm.clang}"
        yield "  bitcode", str(rocm.bitcode_dir)
        yield "  runtime", str(rocm.runtime)
        yield "  GCC", str(rocm.gcc_dir or rocm.default_gcc or "none")
    yield from _labelled("  not used", [f"HIP {dotted(other.hip_version)} in {other.root}" for other in others])


def _gpu_text(gpu: Gpu) -> str:
    parts = [f"{gpu.hardware} ({gpu.name})" if gpu.name else gpu.hardware, f"{gpu.target.warp_size} lanes"]
    parts += ["integrated"] * gpu.integrated
    parts += [f"presented as {described(gpu.target.id)} by {gpu.override}"] * bool(gpu.override)
    parts += [f"hidden by {gpu.hidden_by}"] * bool(gpu.hidden_by)
    return ", ".join([*parts, f"found through {gpu.source}"])
