"""List the headers that a build needs and this machine lacks, with the packages that have them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rocmbuild.errors import Findings, Problem
from rocmbuild.flags import uses_gpu
from rocmbuild.machine import Machine, Rocm
from rocmbuild.preflight.includes import unresolved
from rocmbuild.preflight.passes import Passes
from rocmbuild.probes.packages import host_fix, rocm_fix, rocm_libraries
from rocmbuild.probes.system import exists
from rocmbuild.project.includes import search_path
from rocmbuild.project.model import Extension

if TYPE_CHECKING:
    from rocmbuild.plan import Plan

_DEFINED = ("USE_ROCM", "__HIP_PLATFORM_AMD__", "__cplusplus")
# Each header of torch that is outside its stable ABI is wrapped in a test of the last two.
_UNDEFINED = ("_WIN32", "_MSC_VER", "__CUDACC_RTC__", "__HIPCC_RTC__", "TORCH_STABLE_ONLY", "TORCH_TARGET_VERSION")


def check_headers(plan: Plan, findings: Findings) -> None:
    machine, extensions = plan.machine, [planned.extension for planned in plan.extensions]
    if any(extension.kind == "python" or extension.torch for extension in extensions):
        findings.add_problems(python_header_problems(machine))
    torch = machine.torch if any(extension.torch for extension in extensions) else None
    if torch and not findings.problems and not exists(torch.include_dir / "ATen"):
        findings.refuse(f"torch {torch.version} has no headers in {torch.include_dir}", "reinstall torch")
    if plan.platform == "rocm" and machine.rocm:
        wanted: dict[str, str] = {}
        for extension in filter(uses_gpu, extensions):
            wanted = _missing(plan, extension, machine.rocm) | wanted
        if wanted:
            listed = "".join(f"\n- {reason}" for reason in wanted.values())
            fix = rocm_fix(wanted, machine.rocm.kind, machine.distribution)
            findings.refuse(f"this build needs headers that the ROCm in {machine.rocm.root} lacks:{listed}", fix)


def python_header_problems(machine: Machine) -> Iterator[Problem]:
    if not any(exists(folder / "Python.h") for folder in machine.python.include_dirs):
        what = f"{machine.python.executable} has no Python.h (in {', '.join(map(str, machine.python.include_dirs))})"
        yield Problem(what, host_fix("python", machine.distribution, "{}.{}".format(*sys.version_info)))


def absent_libraries(rocm: Rocm, folders: Iterable[Path] = ()) -> list[str]:
    """The ROCm libraries whose headers are neither in this install nor in `folders`."""
    places = (rocm.include_dir, *folders)
    return [name for name in rocm_libraries() if not any(exists(place / name) for place in places)]


def _missing(plan: Plan, extension: Extension, rocm: Rocm) -> dict[str, str]:
    """Each library that the extension needs and lacks, with the reason."""
    folders = search_path(extension, plan.workspace.stage)
    variables = (plan.environment.get(name, "") for name in ("CPATH", "CPLUS_INCLUDE_PATH"))
    elsewhere = [Path(entry) for value in variables for entry in value.split(os.pathsep) if entry]
    # Not /usr/include: beside another install, what is there belongs to another ROCm, or to CUDA.
    absent = absent_libraries(rocm, [*folders, *elsewhere, Path("/usr/local/include")])
    # torch's headers are many, so they are read only where that can turn something up.
    if extension.torch and plan.machine.torch and any(rocm_libraries()[name].get("torch") for name in absent):
        folders += dict.fromkeys([plan.machine.torch.include_dir, *plan.machine.torch.own_include_dirs])
    passes = Passes(plan)
    key = passes.key(absent, folders, extension.defines, files=extension.sources)
    if not absent or passes.has(key, of_project=True):
        return {}
    missing: dict[str, str] = {}
    for header, includer in _external_headers(extension, folders).items():
        library, place = _library_of(header), _short(includer, plan)
        if library in absent:
            missing.setdefault(library, f"{header}, included by {place}" + _translated(header, library))
        for needed in rocm_libraries()[library].get("needs", ()) if library else ():
            if needed in absent:
                missing.setdefault(needed, f"{needed}/, which {header} needs")
    if not missing:
        passes.add(key, of_project=True)
    return missing


def _external_headers(extension: Extension, folders: list[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    # One that is defined as 0 is true to `#ifdef` and false to `#if`, so it stays in doubt.
    own = [define.partition("=")[0] for define in extension.defines if not define.endswith("=0")]
    known = dict.fromkeys(_UNDEFINED, False) | dict.fromkeys((*_DEFINED, *own), True)
    for device in (True, False):
        sources = [source for source in extension.sources if extension.is_device_source(source) == device]
        macros = known | {"__HIPCC__": device, "__HIP__": device}
        found = unresolved(sources, folders, macros, _spellings) | found
    return found


def _spellings(header: str) -> list[str]:
    """ROCm torch has each of its CUDA headers under a HIP name, which is the one that translated code includes."""
    if header.startswith("ATen/ops/"):  # thousands of generated files, which lead nowhere new
        return []
    if header.startswith(("ATen/", "c10/")):
        return [header.replace("cuda", "hip").replace("CUDA", "HIP"), header]
    return [header]


def _library_of(header: str) -> str | None:
    libraries = rocm_libraries()
    folder, slash, _ = header.partition("/")
    if slash and folder in libraries:
        return folder
    cuda_name = f"{folder}/" if slash else re.sub(r"(_v2|_api|_kernel|Dn|Sp|Xt)?\.h$", "", header)
    return next((name for name, facts in libraries.items() if facts.get("cuda") == cuda_name), None)


def _translated(header: str, library: str) -> str:
    return "" if header.startswith(library) else f" (it becomes {library}/)"


def _short(path: Path, plan: Plan) -> str:
    torch = plan.machine.torch
    if torch and path.is_relative_to(torch.include_dir):
        return f"torch's {path.relative_to(torch.include_dir)}"
    return str(path).removeprefix(f"{plan.workspace.stage}/")
