"""Find the CUDA toolkit."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rocmbuild.errors import Findings
from rocmbuild.machine import Cuda, Python, Torch
from rocmbuild.probes.system import System, exists, first, matches, read

_PREFIXES = ("usr/local/cuda", "usr/local/cuda-*", "opt/cuda")
_INCLUDE_DIRS = ("include", "targets/*/include")
_LIBRARY_DIRS = ("lib64", "targets/*/lib", "lib", "lib/*-linux-gnu")


def find_cuda(
    python: Python, torch: Torch | None, cxx: tuple[str, ...], system: System, findings: Findings
) -> Cuda | None:
    """The toolkit that CUDA_HOME names, or else the first one of the same major version as torch's."""
    if variable := next(filter(system.variable, ("CUDA_HOME", "CUDA_PATH")), None):
        toolkit = _toolkit(Path(system.variable(variable)).absolute())
        if not toolkit:
            what = f"{variable} is {system.variable(variable)!r}, which lacks bin/nvcc, the CUDA headers or libcudart"
            findings.refuse(what, f"correct {variable}, or unset it")
    else:
        wanted = ((torch and torch.cuda_version) or ())[:1]
        toolkits = filter(None, map(_toolkit, _roots(python, system)))
        toolkit = min(toolkits, key=lambda each: each.version[:1] != wanted, default=None)
        if not toolkit:
            findings.refuse(
                "no CUDA toolkit was found. Tried CUDA_HOME, CUDA_PATH, nvcc on PATH, pip's nvidia packages, "
                + ", ".join(str(system.path(prefix)) for prefix in _PREFIXES),
                "install the CUDA toolkit, or name one: CUDA_HOME=/path/to/cuda",
            )
    if not toolkit:
        return None
    listed = re.findall(r"^sm_\w+", system.ask([toolkit.nvcc, "--list-gpu-code"]).text, re.MULTILINE)
    return replace(toolkit, processors=frozenset(listed), host_compiler=_host_compiler(toolkit, cxx, system, findings))


def _roots(python: Python, system: System) -> Iterator[Path]:
    if nvcc := system.which("nvcc"):
        root = nvcc.resolve().parent.parent
        yield root
        if not _toolkit(root):  # a wrapper script: the real program says where it is
            plan = system.ask([nvcc, "--dryrun", "-E", "-x", "cu", "/dev/null"]).text
            yield from (Path(here).parent for here in re.findall(r"^#\$ _HERE_=(.+)$", plan, re.MULTILINE))
    yield from matches(system.root, *_PREFIXES)
    for site in python.site_packages:
        yield from matches(site, "nvidia/cu[0-9]*")


def _toolkit(root: Path) -> Cuda | None:
    header = first(matches(root, *(f"{folder}/cuda_runtime_api.h" for folder in _INCLUDE_DIRS)))
    runtime = first(matches(root, *(f"{folder}/libcudart*" for folder in _LIBRARY_DIRS)))
    number = re.search(r"#define\s+CUDART_VERSION\s+([0-9]+)", read(header)) if header else None
    if not (header and runtime and number and exists(root / "bin/nvcc")):
        return None
    version = (int(number[1]) // 1000, int(number[1]) % 1000 // 10)
    return Cuda(root, version, root / "bin/nvcc", header.parent, runtime.parent)


def _host_compiler(toolkit: Cuda, cxx: tuple[str, ...], system: System, findings: Findings) -> Path | None:
    """nvcc refuses a GCC newer than itself, so look for an older one beside it."""
    if system.variable("NVCC_CCBIN") or not cxx:
        return None
    limit = re.search(r"#if __GNUC__ > ([0-9]+)", read(toolkit.include_dir / "crt/host_config.h"))
    major = re.match(r"[0-9]+", system.ask([*cxx, "-dumpversion"]).text)
    if limit and major and int(major[0]) > int(limit[1]) and "clang" not in Path(cxx[0]).resolve().name:
        names = (f"g++-{version}" for version in range(int(limit[1]), 7, -1))
        if older := next(filter(None, map(system.which, names)), None):
            findings.note(f"nvcc uses {older}, because it does not support GCC {major[0]}")
            return older
    return Path(cxx[0]) if system.variable("CXX") else None
