"""Frozen records of what is on a machine. `rocmbuild.detect` fills them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Version = tuple[int, ...]


@dataclass(frozen=True)
class Rocm:
    """One ROCm install. Every part comes from the same one."""

    root: Path
    hip_version: Version
    clang: Path  # the clang++ driver; LLVM's other tools are in `llvm_bin`
    clang_version: Version
    llvm_bin: Path
    include_dir: Path
    runtime: Path  # libamdhip64, under a name that exists
    bitcode_dir: Path
    gcc_dir: Path | None = None  # for --gcc-install-dir, where clang's own choice of GCC would fail


@dataclass(frozen=True)
class Cuda:
    """One CUDA toolkit."""

    root: Path
    version: Version
    nvcc: Path
    include_dir: Path
    library_dir: Path
    host_compiler: Path | None = None  # for -ccbin


@dataclass(frozen=True)
class Torch:
    """The user's torch, read without importing it."""

    root: Path  # the package's folder
    version: str
    release: Version
    flavour: Literal["rocm", "cuda", "cpu"]
    hip_version: Version | None
    cuda_version: Version | None
    cxx11_abi: bool


@dataclass(frozen=True)
class Python:
    """The interpreter that the build is for."""

    executable: Path
    rule: str  # how it was found
    site_packages: tuple[Path, ...]
    include_dirs: tuple[Path, ...]


@dataclass(frozen=True)
class Machine:
    python: Python
    torch: Torch | None
    rocm: Rocm | None
    cuda: Cuda | None
    cxx: tuple[str, ...]  # the host C++ compiler's command; empty if there is none
    cc: tuple[str, ...]
    cores: int  # usable by this process, cgroup limits included
    memory: int  # bytes available, likewise
