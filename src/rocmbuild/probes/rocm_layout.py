"""Where the parts of ROCm lie under one root, in each of the ways that it is packaged."""

from __future__ import annotations

import platform
import re
from dataclasses import dataclass
from pathlib import Path

from rocmbuild.machine import InstallKind, Version
from rocmbuild.probes.system import System, exists, first, matches, read, version_in

VERSION_SOURCES = ("include/hip/hip_version.h", "share/hip/version", "bin/.hipVersion")
_MULTIARCH = f"lib/{platform.machine()}-linux-gnu"
_LIBRARY_DIRS = ("lib64", _MULTIARCH, "lib")
_BUNDLED_LLVM = ("lib/llvm/bin", "llvm/bin", "lib64/rocm/llvm/bin")  # AMD's builds; Arch; Fedora
_SYSTEM_LLVM = ("lib/llvm-*/bin", "lib/llvm/*/bin", "lib64/llvm*/bin", "bin")  # Debian; Gentoo; Fedora; conda
_BITCODE_BY_LLVM = ("lib*/clang/*/amdgcn/bitcode", "lib*/clang/*/lib/amdgcn/bitcode", "amdgcn/bitcode")
_BITCODE_BY_ROOT = (
    "amdgcn/bitcode",
    *(f"{folder}/amdgcn/bitcode" for folder in (*_LIBRARY_DIRS, "lib/llvm")),
    "lib/rocm/amdgcn/bitcode",
    "lib/bitcode",
)
_QUOTED_PATH = r"""(?:'(/[^']+)'|"(/[^"]+)"|(/[^\s\0}]+))"""


@dataclass(frozen=True)
class Layout:
    """The parts found under one root. A missing one is None."""

    root: Path
    kind: InstallKind
    include_dir: Path | None
    runtime: Path | None
    clang: Path | None
    bitcode_dir: Path | None
    hip_version: Version | None
    release: Version | None


def holds_rocm(root: Path) -> bool:
    """Whether anything of HIP is here. A `bin/hipcc` alone may be a launcher, so it does not count."""
    marks = ("include/hip/hip_runtime.h", ".info/version", "amdgcn/bitcode", "lib/llvm/amdgcn", *VERSION_SOURCES)
    return bool(first(root / mark for mark in marks) or _runtime(root))


def survey(root: Path, system: System) -> Layout:
    # People link /opt/rocm to /usr. Under another name, /usr/include would not be known for a default folder.
    usr = system.path("/usr")
    root = usr if root.resolve() == usr.resolve() else root
    include_dir = usr / "include" if (root / "include").resolve() == (usr / "include").resolve() else root / "include"
    hipcc = read(root / "bin/hipcc")
    runtime = _runtime(root)
    clang = _clang(root, hipcc, system)
    return Layout(
        root=root,
        kind=_kind(root, system),
        include_dir=include_dir if exists(include_dir / "hip/hip_runtime.h") else None,
        runtime=runtime,
        clang=clang,
        bitcode_dir=_bitcode(root, clang, hipcc, system),
        hip_version=_hip_version(root, runtime, system),
        release=version_in(read(root / ".info/version"))
        or _macro_version(read(root / "include/rocm-core/rocm_version.h"), "ROCM"),
    )


def _kind(root: Path, system: System) -> InstallKind:
    if root.name.startswith("_rocm_sdk_"):
        return "pip"
    if exists(root / "conda-meta"):
        return "conda"
    if root == system.path("/usr"):
        return "distribution"
    if root.is_relative_to(system.path("/nix/store")):
        return "nix"
    return "amd" if str(root).startswith(str(system.path("/opt/rocm"))) else "other"


def _runtime(root: Path) -> Path | None:
    # The pip SDK has no unversioned name. Some ROCm 7 packages add a `.6` link, so the highest number wins.
    names = ("libamdhip64.so", "libamdhip64.so.[0-9]", "libamdhip64.so.*")
    return first(matches(root, *(f"{folder}/{name}" for name in names for folder in _LIBRARY_DIRS)))


def _clang(root: Path, hipcc: str, system: System) -> Path | None:
    """A system prefix may hold several LLVMs. HIP's is the one that hipcc names, or that has device bitcode."""

    def drivers(folders: tuple[str, ...]) -> list[Path]:
        return matches(root, *(f"{folder}/{name}" for folder in folders for name in ("clang++", "amdclang++")))

    def suits(clang: Path) -> tuple[bool, bool]:
        llvm = clang.parent.parent
        return bool(_bitcode_under(llvm, _BITCODE_BY_LLVM)), llvm != root and f"/{llvm.name}/bin" in hipcc

    named = (folder / "clang++" for folder in _named_folders(("HIP_CLANG_PATH",), hipcc, system))
    found = first(drivers(_BUNDLED_LLVM)) or first(named) or max(drivers(_SYSTEM_LLVM), key=suits, default=None)
    home = (root / "bin/hipcc").resolve().parent.parent
    if not found and hipcc and home != root.resolve():  # a tree of links, such as a Spack view
        return _clang(home, hipcc, system)
    return found or first(Path(folder, "clang++") for folder in _hipcc_says("InstalledDir", root, system))


def _hipcc_says(label: str, root: Path, system: System) -> list[str]:
    """The last resort, as it has to run: lines of `hipcc --version`."""
    return re.findall(rf"^{label}: (.+)$", system.ask([root / "bin/hipcc", "--version"], 10).text, re.MULTILINE)


def _bitcode(root: Path, clang: Path | None, hipcc: str, system: System) -> Path | None:
    beside_clang = clang and _bitcode_under(clang.resolve().parent.parent, _BITCODE_BY_LLVM)
    named = _named_folders(("HIP_DEVICE_LIB_PATH", "DEVICE_LIB_PATH"), hipcc, system)
    return (
        beside_clang
        or _bitcode_under(root, _BITCODE_BY_ROOT)
        or next((folder for folder in named if exists(folder / "ocml.bc")), None)
    )


def _bitcode_under(folder: Path, patterns: tuple[str, ...]) -> Path | None:
    found = first(matches(folder, *(f"{pattern}/ocml.bc" for pattern in patterns)))
    return found.parent if found else None


def _named_folders(variables: tuple[str, ...], hipcc: str, system: System) -> list[Path]:
    """Nix and Spack keep each part in a prefix of its own, named by a wrapper around hipcc or by the environment."""
    assignments = re.findall(rf"\b(?:{'|'.join(variables)})(?:=|-(?=['/])){_QUOTED_PATH}", hipcc)
    in_wrapper = map("".join, assignments)
    return [Path(folder) for folder in (*in_wrapper, *map(system.variable, variables)) if folder]


def _hip_version(root: Path, runtime: Path | None, system: System) -> Version | None:
    for source in VERSION_SOURCES:
        if version := _macro_version(read(root / source), "HIP"):
            return version
    if version := version_in(" ".join(_hipcc_says("HIP version", root, system))):
        return version
    return version_in(runtime.resolve().name.removeprefix("libamdhip64.so")) if runtime else None


def _macro_version(text: str, prefix: str) -> Version | None:
    parts = [re.search(rf"\b{prefix}_VERSION_{part}[ \t=]+([0-9]+)", text) for part in ("MAJOR", "MINOR", "PATCH")]
    return tuple(int(part[1]) for part in parts if part) if parts[0] and parts[1] else None
