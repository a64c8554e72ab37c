"""A wheel's tags, from what its libraries really need. abi3 and manylinux are claimed only once they are checked."""

from __future__ import annotations

import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping

from packaging.tags import Tag, sys_tags

from rocmbuild.binary import Library
from rocmbuild.binary.elf import EM_AMDGPU
from rocmbuild.errors import Findings, refusal
from rocmbuild.machine import Machine, Version
from rocmbuild.settings import Settings
from rocmbuild.wheel import runtimes
from rocmbuild.wheel.audit_links import listed

# For each manylinux level, the newest symbol versions that all its distributions have. From auditwheel's policies.
_VERSIONED = ("GLIBCXX", "CXXABI", "GCC")
_MANYLINUX = {
    17: ((3, 4, 19), (1, 3, 7), (4, 8, 0)),
    24: ((3, 4, 22), (1, 3, 10), (4, 8, 0)),
    27: ((3, 4, 24), (1, 3, 11), (7, 0, 0)),
    31: ((3, 4, 28), (1, 3, 12), (7, 0, 0)),
    34: ((3, 4, 29), (1, 3, 13), (7, 0, 0)),
    35: ((3, 4, 30), (1, 3, 13), (12, 0, 0)),
    39: ((3, 4, 33), (1, 3, 15), (14, 0, 0)),
}
_NAMED_VERSIONS = {"CXXABI_TM_1": 17, "CXXABI_FLOAT128": 24, "GLIBC_ABI_DT_RELR": 36}
_BASE_LIBRARY = re.compile(
    r"lib(?:c|m|mvec|dl|rt|pthread|util|resolv|nsl|anl|gcc_s|stdc\+\+|atomic|z)\.so\.[0-9]+|ld-linux[\w-]*\.so\.[0-9]"
)


def abi3_version(settings: Settings) -> Version | None:
    """The oldest Python that the `abi3` setting asks to serve."""
    if (given := settings.abi3) is None or given.value.lower() in ("off", "false", "no", "0"):
        return None
    match = re.fullmatch(r"(?:cp)?3\.?([0-9]{1,2})", given.value.lower())
    if not match or not 8 <= int(match[1]) <= sys.version_info.minor:
        raise refusal(
            f"{given.origin} is {given.value!r}, but it must be a version from 3.8 to 3.{sys.version_info.minor}",
            'name the oldest Python to serve, in quotes in TOML: abi3 = "3.10"',
        )
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise refusal(f"{given.origin} is set, but free-threaded Python has no abi3", f"leave {given.origin} out")
    return (3, int(match[1]))


def python_tags(libraries: Mapping[str, Library], oldest: Version) -> tuple[str, str]:
    """The interpreter and ABI tags. `oldest` is the Python that abi3 extensions were compiled for."""
    for_python = [path for path, library in libraries.items() if _uses_python(path, library)]
    if not for_python:
        return "py3", "none"
    if all(path.endswith(".abi3.so") for path in for_python):
        return f"cp3{oldest[1]}", "abi3"
    return running_python()


def running_python() -> tuple[str, str]:
    here = next(iter(sys_tags()))
    return here.interpreter, here.abi


def local_platform() -> str:
    return re.sub(r"[-.]", "_", sysconfig.get_platform())


def format_tags(tags: frozenset[Tag]) -> str:
    """Tags as a file name has them."""
    parts = ({getattr(tag, part) for tag in tags} for part in ("interpreter", "abi", "platform"))
    return "-".join(".".join(sorted(part)) for part in parts)


def check_abi3(libraries: Mapping[str, Library], oldest: Version, machine: Machine, findings: Findings) -> None:
    """An abi3 extension may use only what Python's headers declare under Py_LIMITED_API."""
    libraries = {path: library for path, library in libraries.items() if _uses_python(path, library)}
    declared = _limited_api(oldest, machine) if libraries else None
    for path, library in libraries.items():
        if ".cpython-" in path:
            findings.refuse(f"the wheel cannot be abi3, as {path} is named for one Python", "build without abi3")
        if tied := [name for name in library.dynamic.needed if re.match(r"libtorch_python\.|libpython3\.[0-9]", name)]:
            findings.refuse(
                f"{path} cannot be abi3, as it needs {tied[0]}, which is built for one version of Python",
                "register its operators with TORCH_LIBRARY in place of pybind11, or build without abi3",
            )
        used = {symbol.name for symbol in library.imports if runtimes.is_python_symbol(symbol.name)}
        if declared and (outside := used - declared):
            what = f"{path} cannot be abi3, as these are not in the limited API of Python 3.{oldest[1]}:"
            findings.refuse(f"{what}\n{listed(sorted(outside))}", "name a later version in `abi3`, or build without it")


def manylinux_platform(libraries: Mapping[str, Library], findings: Findings) -> str:
    """The oldest manylinux that the libraries run on. As with torch's extensions, torch and ROCm are the user's."""
    inside = {name for path, lib in libraries.items() for name in (path.rpartition("/")[2], lib.dynamic.soname)}
    expected = (_BASE_LIBRARY, runtimes.ROCM, runtimes.CUDA, runtimes.TORCH)
    level = min(_MANYLINUX)
    for path, library in libraries.items():
        for name in library.dynamic.needed:
            with_torch = name == "libgomp.so.1" and runtimes.links_torch(library.dynamic.needed)
            if not (name in inside or with_torch or any(names.fullmatch(name) for names in expected)):
                findings.refuse(
                    f"the wheel cannot be manylinux, as {path} needs {name}, which not every Linux has",
                    "link it statically or ship it in the wheel, or build without `manylinux`",
                )
        for version in _system_versions(library):
            if (needed := _level_of(version)) is None:
                findings.refuse(
                    f"the wheel cannot be manylinux, as {path} needs {version}, which no manylinux level promises",
                    "build on an older system, such as a manylinux image, or without `manylinux`",
                )
            level = max(level, needed or 0)
    return local_platform().replace("linux", f"manylinux_2_{level}", 1)


def _system_versions(library: Library) -> Iterator[str]:
    for name, versions in library.dynamic.needed_versions.items():
        if _BASE_LIBRARY.fullmatch(name):
            yield from (version for version in versions if version.startswith(("GLIBC", *_VERSIONED)))


def _level_of(version: str) -> int | None:
    if not (match := re.fullmatch(r"([A-Z]+)_([0-9]+(?:\.[0-9]+)+)", version)):
        return _NAMED_VERSIONS.get(version)
    family, number = match[1], tuple(map(int, match[2].split(".")))
    if family not in _VERSIONED:
        return number[1]
    return next((level for level, newest in _MANYLINUX.items() if number <= newest[_VERSIONED.index(family)]), None)


def _uses_python(path: str, library: Library) -> bool:
    if library.elf.machine == EM_AMDGPU:
        return False
    named = re.search(r"\.(?:abi3|cpython-[^./]+|pypy[^./]+)\.so$", path)
    tied = "libtorch_python.so" in library.dynamic.needed
    return bool(named or tied or any(runtimes.is_python_symbol(symbol.name) for symbol in library.imports))


def _limited_api(oldest: Version, machine: Machine) -> set[str] | None:
    flags = [f"-DPy_LIMITED_API=0x03{oldest[1]:02X}0000", *(f"-I{folder}" for folder in machine.python.include_dirs)]
    if not (compiler := machine.cc or machine.cxx):
        return None
    # Before 3.13, PY_SSIZE_T_CLEAN gives some functions another name, and both names are in the stable ABI.
    source = "#include <Python.h>\n#include <structmember.h>\n"
    names: set[str] = set()
    for variant in ([], ["-DPY_SSIZE_T_CLEAN"]):
        command = [*compiler, *flags, *variant, "-E", "-P", "-xc", "-"]
        done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
        names.update(re.findall(r"\b_?Py\w+", done.stdout))
    return names
