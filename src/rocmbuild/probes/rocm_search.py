"""The places where ROCm may be installed."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from rocmbuild.errors import Problem
from rocmbuild.machine import Python
from rocmbuild.probes.packages import INSTALL_GUIDE
from rocmbuild.probes.rocm_layout import holds_rocm
from rocmbuild.probes.system import System, exists, matches

_INSIDE_A_ROOT = ("bin", "hip", "lib", "llvm", "include", "hipcc", "hipconfig", "amdclang++", "clang++")
_PREFIXES = ("opt/rocm", "opt/rocm/core-*", "opt/rocm*", "usr/local/rocm*", "usr/local", "usr")


def places(python: Python, system: System) -> Iterator[tuple[Path, str]]:
    """Each folder to look in, with how it was found. Those nearest to the user come first."""
    for site in python.site_packages:
        if sdk := _pip_sdk(site):
            yield sdk, "the pip SDK"
    yield python.executable.parent.parent, "the Python environment"
    if prefix := system.variable("CONDA_PREFIX"):
        yield Path(prefix), "CONDA_PREFIX"
    for tool in ("hipcc", "amdclang++", "hipconfig"):
        if (found := system.which(tool)) and (root := root_meant(found.resolve().parent)):
            yield root, f"{tool} on PATH"
    for root in matches(system.root, *_PREFIXES):
        yield root, "a standard prefix"


def _pip_sdk(site: Path) -> Path | None:
    return next(filter(holds_rocm, (site / "_rocm_sdk_devel", site / "_rocm_sdk_core")), None)


def awaits_init(root: Path) -> bool:
    """Whether `rocm[devel]` is installed beside this runtime tree, but still packed."""
    site = root.parent
    return (
        root.name == "_rocm_sdk_core" and exists(site / "rocm_sdk_devel") and not holds_rocm(site / "_rocm_sdk_devel")
    )


def root_meant(path: Path) -> Path | None:
    """The root that a path means. People also name its `bin`, its hipcc, `/opt/rocm/hip` or a virtual environment."""
    outward = [path]
    while outward[-1].name in _INSIDE_A_ROOT:
        outward.append(outward[-1].parent)
    if path.name == "hip":  # before ROCm 6 it held links to its parent's files; it may also be a root of its own
        outward.reverse()
    for folder in outward:
        sdks = filter(None, map(_pip_sdk, [folder, *matches(folder, "lib/python*/site-packages")]))
        if root := next(filter(holds_rocm, [folder, *sdks, *matches(folder, "core", "core-*")]), None):
            return root
    return None


def none_found(python: Python, system: System) -> Problem:
    tried = [
        "ROCM_PATH, ROCM_HOME and HIP_PATH: not set",
        f"the pip SDK (_rocm_sdk_devel, _rocm_sdk_core) and conda packages of {python.executable}",
        "hipcc, amdclang++ and hipconfig on PATH",
        ", ".join(str(system.path(prefix)) for prefix in _PREFIXES),
    ]
    fix = f"install ROCm with its HIP development files ({INSTALL_GUIDE}),\nor name an install: ROCM_PATH=/path/to/rocm"
    return Problem("no ROCm install was found. Tried:\n" + "\n".join(f"- {place}" for place in tried), fix)
