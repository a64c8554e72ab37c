"""Turns what a setup.py declared into the records that a TOML table gives."""

from __future__ import annotations

import os
import re
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from rocmbuild.errors import Findings
from rocmbuild.machine import Machine
from rocmbuild.project.model import Extension
from rocmbuild.targets import Platform

# The build adds these itself, in the form that the platform needs.
_TORCH_LIBRARIES = re.compile(r"c10(?:_cuda|_hip)?|torch(?:_cpu|_python|_cuda|_hip)?")
_RUNTIME_LIBRARIES = re.compile(r"amdhip64|cudart(?:_static)?|cudadevrt")
_HIP_LIBRARIES = {
    "cublas": "hipblas",
    "cublasLt": "hipblaslt",
    "cufft": "hipfft",
    "curand": "hiprand",
    "cusolver": "hipsolver",
    "cusparse": "hipsparse",
    "nccl": "rccl",
    "nvrtc": "hiprtc",
    "cuda": "",  # HIP's runtime has the driver's functions too
}
_DEVICE_KEYS = ("hipcc", "hip", "nvcc", "cuda")
_HOST_KEYS = ("cxx", "gcc", "g++", "c++", "cc")
_JOINED_PATH = re.compile(r"(-I|-L|-isystem|-iquote)(.+)")


def extension_from(
    name: str, record: dict[str, Any], stage: Path, machine: Machine, platform: Platform | None, findings: Findings
) -> Extension:
    device_flags, host_flags = _compile_flags(record, stage, platform)
    linked = [flag[2:] for flag in record["link_args"] if flag.startswith("-l") and _is_handled(flag[2:])]
    libraries = [*record["libraries"], *linked]
    link_args = [flag for flag in record["link_args"] if not (flag.startswith("-l") and flag[2:] in linked)]
    folders = [_absolute(stage, folder) for folder in record["include_dirs"]]
    uses_torch_headers = machine.torch and any(folder.is_relative_to(machine.torch.root) for folder in folders)
    path = PurePosixPath(record["path"])
    extension = Extension(
        name=".".join([*path.parent.parts, name.rpartition(".")[2]]),
        sources=tuple(dict.fromkeys(_absolute(stage, source) for source in record["sources"])),
        torch=bool(record["made_by"] or uses_torch_headers or any(map(_TORCH_LIBRARIES.fullmatch, libraries))),
        include_dirs=_own_folders(record["include_dirs"], stage, machine),
        defines=tuple(macro if value is None else f"{macro}={value}" for macro, value in record["define_macros"]),
        device_flags=device_flags,
        host_flags=host_flags,
        link_flags=(
            *(str(_absolute(stage, item)) if not item.startswith("-") else item for item in record["objects"]),
            *_anchored(link_args, stage),
            *(f"-Wl,-rpath,{folder}" for folder in record["runtime_dirs"]),
        ),
        libraries=tuple(dict.fromkeys(_libraries(name, libraries, platform, findings))),
        library_dirs=_own_folders(record["library_dirs"], stage, machine),
        optional=record["optional"],
        limited_api=record["limited_api"],
        cuda_api=record["made_by"] == "CUDAExtension" or any(map(_RUNTIME_LIBRARIES.fullmatch, libraries)),
        file_name="" if path.name == _usual_file_name(name, record["limited_api"]) else path.name,
    )
    if extension.has_device_code or extension.cuda_api:
        return extension
    # torch leaves a CppExtension alone, and its `#ifdef USE_CUDA` must stay off.
    return replace(extension, no_translate=frozenset(extension.sources))


def _usual_file_name(name: str, limited_api: bool) -> str:
    return name.rpartition(".")[2] + (".abi3.so" if limited_api else str(sysconfig.get_config_var("EXT_SUFFIX")))


def _absolute(stage: Path, path: str) -> Path:
    return Path(os.path.normpath(stage / path))


def _compile_flags(
    record: dict[str, Any], stage: Path, platform: Platform | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The flags for device sources and for host sources. A plain list is for both, as in torch."""
    given, undefines = record["compile_args"], [f"-U{macro}" for macro in record["undef_macros"]]

    def pick(keys: Iterable[str]) -> tuple[str, ...]:
        flags: Any = next((given[key] for key in keys if key in given), []) if isinstance(given, dict) else given
        return (*_anchored([flags] if isinstance(flags, str) else map(str, flags), stage), *undefines)

    return pick(_DEVICE_KEYS if platform == "rocm" else ("nvcc", "cuda")), pick(_HOST_KEYS)


def _anchored(flags: Iterable[str], stage: Path) -> Iterator[str]:
    """setuptools runs compilers in the project's folder and rocmbuild does not, so relative paths are completed."""
    previous = ""
    for flag in filter(None, flags):
        if match := _JOINED_PATH.fullmatch(flag):
            yield match[1] + str(_absolute(stage, match[2]))
        elif previous in ("-I", "-L", "-isystem", "-iquote") or _is_file(stage, flag):
            yield str(_absolute(stage, flag))
        else:
            yield flag
        previous = flag


def _is_file(stage: Path, flag: str) -> bool:
    return not flag.startswith("-") and os.path.isfile(stage / flag)  # noqa: PTH113 (Path raises on a long name)


def _own_folders(folders: Iterable[str], stage: Path, machine: Machine) -> tuple[Path, ...]:
    """Less those of Python, torch and any GPU toolkit: the build adds its own, and two ROCms must never mix."""
    marks = ("Python.h", "hip/hip_runtime.h", "libamdhip64.so", "cuda_runtime.h", "libcudart.so")
    environments = {Path(sysconfig.get_config_var("exec_prefix")) / "include", Path("/usr/include")}

    def is_own(folder: Path) -> bool:
        if folder.is_relative_to(stage):
            return True
        torch = machine.torch
        in_torch = torch and (folder.is_relative_to(torch.root) or folder.is_relative_to(torch.include_dir / "torch"))
        provided = in_torch or folder in environments or any((folder / mark).exists() for mark in marks)
        return folder.is_dir() and not provided

    return tuple(dict.fromkeys(filter(is_own, (_absolute(stage, folder) for folder in folders))))


def _is_handled(library: str) -> bool:
    return library in _HIP_LIBRARIES or bool(
        _TORCH_LIBRARIES.fullmatch(library) or _RUNTIME_LIBRARIES.fullmatch(library)
    )


def _libraries(name: str, libraries: list[str], platform: Platform | None, findings: Findings) -> Iterator[str]:
    for library in libraries:
        if platform == "rocm" and library in _HIP_LIBRARIES:
            findings.note(f"{name}: links {_HIP_LIBRARIES[library] or 'the HIP runtime'} in place of {library}")
            yield from filter(None, [_HIP_LIBRARIES[library]])
        elif not (_TORCH_LIBRARIES.fullmatch(library) or _RUNTIME_LIBRARIES.fullmatch(library)):
            yield library
