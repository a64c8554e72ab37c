"""Frozen records of what is on a machine. `rocmbuild.detect` fills them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rocmbuild.errors import Problem
from rocmbuild.targets import PROCESSORS, Target

Version = tuple[int, ...]
InstallKind = Literal["amd", "pip", "conda", "distribution", "nix", "other"]


def dotted(version: Version | None) -> str:
    return ".".join(map(str, version)) if version else "unknown"


def dotted_or_none(version: Version | None) -> str | None:
    """For JSON, where a version that is not known is null."""
    return dotted(version) if version else None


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
    release: Version | None = None  # ROCm's own number, which need not be HIP's
    kind: InstallKind = "other"
    processors: frozenset[str] = frozenset()  # those it can compile for; empty if it would not say
    default_gcc: Path | None = None  # the GCC that clang picks by itself


@dataclass(frozen=True)
class RocmSighting:
    """A place that holds some of ROCm, whether or not it can build."""

    root: Path
    origin: str  # how it was found
    kind: InstallKind
    hip_version: Version | None
    problems: tuple[Problem, ...]


@dataclass(frozen=True)
class Cuda:
    """One CUDA toolkit."""

    root: Path
    version: Version
    nvcc: Path
    include_dir: Path
    library_dir: Path
    host_compiler: Path | None = None  # for -ccbin
    processors: frozenset[str] = frozenset()  # those it can compile for; empty if it would not say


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
    rocm_release: Version | None = None
    pybind11_abi: str = ""  # such as "_cxxabi1011"; up to torch 2.8, extensions must repeat it
    hip_runtime: Path | None = None  # the libamdhip64 that it carries, if it does
    shared_include_dir: Path | None = None  # its environment's, if its headers are there, as conda-forge's are

    @property
    def include_dir(self) -> Path:
        return self.shared_include_dir or self.root / "include"

    @property
    def own_include_dirs(self) -> tuple[Path, Path]:
        """The folders to search that hold nothing but torch's headers."""
        return self.root / "include", self.include_dir / "torch/csrc/api/include"


@dataclass(frozen=True)
class Python:
    """The interpreter that the build is for."""

    executable: Path
    rule: str  # how it was found
    site_packages: tuple[Path, ...]
    include_dirs: tuple[Path, ...]
    frontend: str = ""  # "pip", "uv" or "build", if one of them has isolated this build
    known: bool = True  # False: the frontend does not say, and `executable` is only the build environment's
    suggestions: tuple[Path, ...] = ()  # other interpreters that the user may have meant


@dataclass(frozen=True)
class Gpu:
    target: Target  # what the runtime presents it as, and so what code must be built for
    hardware: str  # the processor that it really is
    source: str  # the probe that found it
    name: str = ""
    override: str = ""  # the variable that makes `target` differ from `hardware`
    hidden_by: str = ""  # the variable that hides it from programs

    @property
    def integrated(self) -> bool:
        return self.hardware in PROCESSORS and PROCESSORS[self.hardware].kind == "igpu"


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
    gpus: tuple[Gpu, ...] = ()
    override: Target | None = None  # from HSA_OVERRIDE_GFX_VERSION
    gpu_search: tuple[str, ...] = ()  # what each probe said
    rocm_installs: tuple[RocmSighting, ...] = ()  # the one in use, or nearest to it, comes first
    distribution: str = ""  # "debian", "fedora", "arch", "suse" or "gentoo", for the names of packages
    environment: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    # A part that is missing or doubtful matters only to a build that needs it, so `fit` passes these on.
    # The keys are "rocm", "cuda", "torch", "gpus" and "cxx".
    problems: Mapping[str, tuple[Problem, ...]] = field(default_factory=dict, compare=False)
    warnings: Mapping[str, tuple[Problem, ...]] = field(default_factory=dict, compare=False)
    notes: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)

    @property
    def oldest_hip(self) -> Version:
        """The oldest HIP runtime that will load the result: the toolchain's, or the one that torch brings."""
        versions = (self.rocm and self.rocm.hip_version, self.torch and self.torch.hip_version)
        return min((version for version in versions if version), default=())
