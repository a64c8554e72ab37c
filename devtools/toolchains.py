"""The toolchains on offer, and the choice among them."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from devtools import host
from devtools.console import DevError

SYSTEM = "system"
OLDEST_HIP = 6

# `{llvm}` stands for the LLVM release that the suite's hipcc depends on.
BUILD_PACKAGES = (
    *("?essential", "apt", "mawk", "ca-certificates", "netbase", "g++", "ccache", "git", "python3-venv"),
    *("hipcc", "libamdhip64-dev", "llvm-{llvm}", "lld-{llvm}", "clang-tools-{llvm}"),
)
TEST_PACKAGES = (
    *("cmake", "make", "redis-server", "distcc", "clangd-{llvm}", "patch", "procps", "xz-utils"),
    *("libhipcub-dev", "librocthrust-dev"),
)
# What the machine needs beside its ROCm to do without a private root.
BUILD_PROGRAMS = ("g++",)
TEST_PROGRAMS = (*BUILD_PROGRAMS, "ccache", "git", "cmake", "make", "redis-server", "distcc", "clangd", "patch")


@dataclass(frozen=True)
class Debian:
    """A toolchain that is unpacked into a private root. ROCm comes from the last suite that has it."""

    name: str
    suites: tuple[str, ...]
    hip_major: int
    test_packages: tuple[str, ...] = TEST_PACKAGES
    # torch's headers include these libraries' headers. The libraries themselves are gigabytes, and are left out.
    header_packages: tuple[str, ...] = ()


@dataclass(frozen=True)
class System:
    """The machine's own ROCm."""

    rocm: host.Rocm

    @property
    def name(self) -> str:
        return SYSTEM

    @property
    def hip_major(self) -> int:
        return self.rocm.hip_major


Toolchain = Debian | System

_MATHS = ("hipblas", "hipblas-common", "hipblaslt", "hipsparse", "hipsolver", "hiprand", "rocrand", "rocblas")
DEFAULT = Debian(
    "experimental",
    ("sid", "experimental"),
    hip_major=7,
    test_packages=(*TEST_PACKAGES, "hipify-perl", "g++-15"),  # that g++ is the newest that nvcc takes
    header_packages=tuple(f"lib{name}-dev" for name in _MATHS),
)
PRIVATE = {
    toolchain.name: toolchain
    for toolchain in (
        DEFAULT,
        Debian("forky", ("forky",), hip_major=6),
        Debian("bookworm", ("bookworm",), hip_major=5, test_packages=()),
    )
}


def choose(name: str | None, *, hip_major: int | None = None, programs: Sequence[str] = BUILD_PROGRAMS) -> Toolchain:
    """The named toolchain; else the machine's ROCm if it can do the job; else a private one of this HIP major."""
    if name in PRIVATE:
        return PRIVATE[name]
    if name not in (None, SYSTEM):
        raise DevError(f"there is no toolchain named {name!r}", f"choose from {', '.join([*PRIVATE, SYSTEM])}")
    installs = [rocm for rocm in host.rocm_installs() if rocm.hip_major >= OLDEST_HIP]
    matching = [rocm for rocm in installs if hip_major in (None, rocm.hip_major)]
    if name == SYSTEM:
        if not installs:
            raise DevError(
                f"this machine has no ROCm {OLDEST_HIP} or newer with hipcc, HIP's headers and libamdhip64.so",
                "set ROCM_PATH to one, or leave the choice of toolchain to ./dev",
            )
        return System((matching or installs)[0])
    if matching and host.can_make_venvs() and all(shutil.which(program) for program in programs):
        return System(matching[0])
    return _private_for(hip_major or DEFAULT.hip_major)


def _private_for(hip_major: int) -> Debian:
    for toolchain in PRIVATE.values():
        if toolchain.hip_major == hip_major >= OLDEST_HIP:
            return toolchain
    raise DevError(
        f"your torch is built for HIP {hip_major}, and no supported toolchain matches it",
        f"install a torch for ROCm {OLDEST_HIP} or {DEFAULT.hip_major}, or set ROCM_PATH to a ROCm that matches yours",
    )
