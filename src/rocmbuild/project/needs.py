"""Gives a table's extension what its `#include` lines ask for: the GPU runtime, and the headers of Python packages."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from rocmbuild import stage
from rocmbuild.machine import Machine
from rocmbuild.preflight.includes import unresolved
from rocmbuild.project.includes import follow, search_path
from rocmbuild.project.model import Extension
from rocmbuild.workspace import Workspace

_RUNTIMES = ("amdhip64", "cudart")
_GPU_HEADER = re.compile(
    r"(hip|(hip|roc)(blas|blaslt|fft|rand|solver|sparse|sparselt)|miopen|rccl|(ATen|c10)/(cuda|hip))/.*"
    r"|(cuda|cuda_(runtime|fp16|bf16)|cublas|cufft|curand|cusolver|cusparse)(_api|_v2|Lt|Dn)?\.h"
)


@dataclass(frozen=True)
class _Package:
    """What a Python package holds for compiling against it. Paths start from its own folder."""

    include_dirs: tuple[str, ...]
    library: str = ""  # a source file that every extension compiles for itself
    host_flags: tuple[str, ...] = ()


_PACKAGES = {
    "numpy": _Package(("_core/include", "core/include")),
    "pybind11": _Package(("include",)),
    "nanobind": _Package(
        ("include", "ext/robin_map/include"), "src/nb_combined.cpp", ("-DNB_COMPACT_ASSERTIONS", "-fno-strict-aliasing")
    ),
}


def with_needs(extension: Extension, workspace: Workspace, machine: Machine) -> Extension:
    folders = search_path(extension, workspace.stage)
    # With device code it has the runtime already, and `cuda_api` would have its .hip files translated.
    if not extension.has_device_code and _calls_runtime(extension, folders):
        libraries = tuple(name for name in extension.libraries if name not in _RUNTIMES)
        extension = replace(extension, cuda_api=True, libraries=libraries)
    installed = {name: folder for name in _PACKAGES if (folder := _folder_of(name, machine))}
    if installed and (extension.kind == "python" or extension.torch):
        wanted = {header.partition("/")[0] for header in follow(extension.sources, folders).elsewhere}
        for name in sorted(wanted & installed.keys()):
            extension = _with_package(extension, _PACKAGES[name], installed[name], workspace.dir / "packages" / name)
    return extension


def _calls_runtime(extension: Extension, folders: list[Path]) -> bool:
    """Code that can also be built for the CPU alone, such as that under `#ifdef USE_ROCM`, does not count."""
    defined = {define.partition("=")[0]: True for define in extension.defines if not define.endswith("=0")}

    def includes_it(on_rocm: bool) -> bool:
        macros = dict.fromkeys(("__HIP_PLATFORM_AMD__", "USE_ROCM"), on_rocm) | {"__cplusplus": True} | defined
        # A ROCm among the folders must not be read as the project's own files.
        headers = unresolved(extension.sources, folders, macros, lambda name: ["" if _is_gpu(name) else name])
        return any(map(_is_gpu, headers))

    return any(name in _RUNTIMES for name in extension.libraries) or (includes_it(True) and includes_it(False))


def _is_gpu(header: str) -> bool:
    return _GPU_HEADER.fullmatch(header) is not None


def _folder_of(package: str, machine: Machine) -> Path | None:
    """The build environment's, which `rocmbuild wheel` names in PYTHONPATH alone, and otherwise the user's."""
    folders = (*os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path, *map(str, machine.python.site_packages))
    inits = (Path(folder, package, "__init__.py") for folder in folders if folder)
    return next((init.absolute().parent for init in filter(os.path.isfile, inits)), None)


def _with_package(extension: Extension, package: _Package, installed: Path, mirror: Path) -> Extension:
    """An isolated build has the package somewhere new each time, so commands name a copy that follows its content."""

    def copied(part: str) -> Path:
        stage.sync(installed / part, mirror / part, mirror / f"{part.replace('/', '-')}.json", set())
        return mirror / part

    folders = [copied(part) for part in package.include_dirs if (installed / part).is_dir()]
    sources = extension.sources
    if package.library and (installed / package.library).is_file():
        folder, _, name = package.library.rpartition("/")
        sources += (copied(folder) / name,)
    return replace(
        extension,
        sources=sources,
        system_dirs=(*extension.system_dirs, *folders),
        host_flags=(*package.host_flags, *extension.host_flags),
    )
