"""Ask a clang for its version, the processors it knows, and the GCC whose C++ library it borrows."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from rocmbuild.machine import Version
from rocmbuild.probes.system import System, exists, matches, version_in


@dataclass(frozen=True)
class Clang:
    version: Version | None
    failure: str
    folder: Path  # where the real program is, with LLVM's other tools
    processors: frozenset[str]
    gcc: Path | None  # its own choice
    better_gcc: Path | None  # a complete one, if its own choice is not


def question_clang(clang: Path, system: System) -> Clang:
    with system.start([clang, "--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus"]) as listing:
        banner, cpus = system.ask([clang, "-v"]), listing.answer()
    version = re.search(r"clang version (\S+)", banner.text)
    installed = _paths(banner.text, "InstalledDir")
    gcc = next(iter(_paths(banner.text, "Selected GCC installation")), None)
    return Clang(
        version=version_in(version[1]) if version else None,
        failure=banner.failure,
        folder=next((folder for folder in installed if exists(folder / "ld.lld")), clang.resolve().parent),
        processors=frozenset(re.findall(r"^\s+(gfx\S+)$", cpus.text, re.MULTILINE)),
        gcc=gcc,
        better_gcc=_better_gcc(gcc, _paths(banner.text, "Found candidate GCC installation")) if gcc else None,
    )


def _paths(banner: str, label: str) -> list[Path]:
    return [Path(text.strip()).resolve() for text in re.findall(rf"^{label}: (.+)$", banner, re.MULTILINE)]


def _better_gcc(chosen: Path, candidates: list[Path]) -> Path | None:
    """clang takes the newest GCC folder, which is often left by gfortran or libgcc alone and has no C++."""
    if has_cxx(chosen):
        return None
    complete = [folder for folder in candidates if folder.parent.name == chosen.parent.name and has_cxx(folder)]
    return max(complete, key=lambda folder: version_in(f"{folder.name}.0") or (), default=None)


def has_cxx(gcc: Path) -> bool:
    """`gcc` is PREFIX/lib/gcc/TRIPLE/VERSION."""
    prefix, triple, version = gcc.parent.parent.parent.parent, gcc.parent.name, gcc.name
    return bool(
        matches(prefix, f"include/c++/{version}/cmath", f"{triple}/include/c++/{version}/cmath")
        or matches(gcc, "include/c++/cmath", "include/g++-v*/cmath")
    )
