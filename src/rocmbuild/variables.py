"""The resolved compiler, targets and cache, as the environment variables that other build tools read."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from rocmbuild.ccache import ccache_variables
from rocmbuild.files import digest, user_cache, write_if_changed
from rocmbuild.machine import Cuda, Machine, Rocm
from rocmbuild.settings import Settings, value_or
from rocmbuild.targets import Platform, Target
from rocmbuild.targets.facts import compute_capability

_MEMORY_PER_JOB = 3 * 1024**3

# CMake reads no variable for HIP's targets, but it does read one that names a toolchain file.
_CMAKE_PREAMBLE = """\
# Written by rocmbuild. A value given with -D wins; one that rocmbuild gave before follows its settings.
function(rocmbuild_default name value)
  if(NOT value STREQUAL "" AND (NOT DEFINED ${name} OR "${${name}}" STREQUAL "${ROCMBUILD_GAVE_${name}}"))
    set(${name} "${value}" CACHE STRING "" FORCE)
    set(ROCMBUILD_GAVE_${name} "${value}" CACHE INTERNAL "")
  endif()
endfunction()
if(DEFINED ENV{ROCMBUILD_OWN_TOOLCHAIN_FILE})
  include("$ENV{ROCMBUILD_OWN_TOOLCHAIN_FILE}")
endif()
foreach(name CMAKE_HIP_ARCHITECTURES GPU_TARGETS AMDGPU_TARGETS)
  rocmbuild_default(${name} "$ENV{GPU_TARGETS}")
endforeach()
"""
_LAUNCHER = """\
#!/bin/sh
# Written by rocmbuild. ccache drops `-Xarch_gfx...` and its option from the command that it runs.
for word; do case $word in -Xarch_*) exec "$@";; esac; done
exec {ccache} "$@"
"""


def build_variables(
    platform: Platform,
    targets: Sequence[Target],
    settings: Settings,
    machine: Machine,
    cmake: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """What to add to this process's environment. `cmake` holds more of CMake's cache variables to set."""
    jobs = str(value_or(settings.jobs, max(1, min(machine.cores, machine.memory // _MEMORY_PER_JOB))))
    variables = {"MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs}
    # Without this, CMake 4 refuses any file that asks for a version before 3.5, as old submodules do.
    variables["CMAKE_POLICY_VERSION_MINIMUM"] = os.environ.get("CMAKE_POLICY_VERSION_MINIMUM", "3.5")
    if platform == "rocm" and machine.rocm:
        variables |= _gfx_targets(targets) | _rocm(machine.rocm) | _cmake_toolchain(cmake or {})
    elif platform == "cuda" and machine.cuda:
        variables |= _cuda(machine.cuda, targets)
    return variables | _cache(settings, machine.rocm if platform == "rocm" else None)


def prepended(name: str, folder: Path) -> str:
    """A list such as PATH, with `folder` first."""
    others = [entry for entry in os.environ.get(name, "").split(os.pathsep) if entry and entry != str(folder)]
    return os.pathsep.join([str(folder), *others])


def appended(present: str, words: Sequence[str]) -> str:
    """Flags such as CXXFLAGS, with `words` last."""
    added = shlex.join(words)
    return present if added in present else f"{present} {added}".strip()


def _gfx_targets(targets: Sequence[Target]) -> dict[str, str]:
    ids = [target.id for target in targets]
    return {
        **dict.fromkeys(("PYTORCH_ROCM_ARCH", "GPU_ARCHS", "GPU_TARGETS", "AMDGPU_TARGETS"), ";".join(ids)),
        **dict.fromkeys(("HIP_ARCHITECTURES", "HCC_AMDGPU_TARGET"), ",".join(ids)),  # hipcc splits these at commas
    }


def _rocm(rocm: Rocm) -> dict[str, str]:
    variables = {
        **dict.fromkeys(("ROCM_PATH", "ROCM_HOME", "HIP_PATH"), str(rocm.root)),
        "HIP_PLATFORM": "amd",
        "HIP_CLANG_PATH": str(rocm.llvm_bin),
        "HIP_DEVICE_LIB_PATH": str(rocm.bitcode_dir),  # told of a root, clang looks for bitcode nowhere else
        "HIPCXX": str(rocm.clang),
    }
    if rocm.root != Path("/usr"):  # which is searched anyway, and would hide a virtual environment if it came first
        variables |= {"PATH": prepended("PATH", rocm.root / "bin")}
        variables |= {"CMAKE_PREFIX_PATH": prepended("CMAKE_PREFIX_PATH", rocm.root)}
    if rocm.gcc_dir:
        names = ("HIPFLAGS", "HIPCC_COMPILE_FLAGS_APPEND", "HIPCC_LINK_FLAGS_APPEND")
        variables |= {name: appended(os.environ.get(name, ""), [f"--gcc-install-dir={rocm.gcc_dir}"]) for name in names}
    return variables


def _cuda(cuda: Cuda, targets: Sequence[Target]) -> dict[str, str]:
    def for_torch(target: Target) -> str:
        number = compute_capability(target.id)
        return f"{number // 10}.{target.id.removeprefix(f'sm_{number // 10}')}{'+PTX' if target.ptx else ''}"

    variables = {
        "CUDA_HOME": str(cuda.root),
        "CUDACXX": str(cuda.nvcc),
        "PATH": prepended("PATH", cuda.nvcc.parent),
        "TORCH_CUDA_ARCH_LIST": ";".join(map(for_torch, targets)),
        "CUDAARCHS": ";".join(target.id.removeprefix("sm_") + ("" if target.ptx else "-real") for target in targets),
    }
    return variables | dict.fromkeys(
        ("CUDAHOSTCXX", "NVCC_CCBIN") if cuda.host_compiler else (), str(cuda.host_compiler)
    )


def _cmake_toolchain(cache_variables: Mapping[str, str]) -> dict[str, str]:
    def quoted(text: str) -> str:
        return '"' + "".join("\\" + letter if letter in '\\"$' else letter for letter in text) + '"'

    defaults = (f"rocmbuild_default({name} {quoted(value)})\n" for name, value in cache_variables.items())
    text = _CMAKE_PREAMBLE + "".join(defaults)
    file = user_cache() / "cmake" / f"{digest(text)}.cmake"
    write_if_changed(file, text)
    own = os.environ.get("CMAKE_TOOLCHAIN_FILE")
    chained = {"ROCMBUILD_OWN_TOOLCHAIN_FILE": own} if own and Path(own).parent != file.parent else {}
    return {"CMAKE_TOOLCHAIN_FILE": str(file), **chained}


def _cache(settings: Settings, rocm: Rocm | None) -> dict[str, str]:
    """nvcc gets no launcher, because ccache sees only one of its passes."""
    if not (value_or(settings.cache, True) and (ccache := shutil.which("ccache"))):
        return {}
    launchers = dict.fromkeys(("CMAKE_C_COMPILER_LAUNCHER", "CMAKE_CXX_COMPILER_LAUNCHER"), ccache)
    variables = ccache_variables(settings, os.environ)
    if rocm:  # projects that make hipcc their C++ compiler send HIP through that language's launcher
        launchers = dict.fromkeys([*launchers, "CMAKE_HIP_COMPILER_LAUNCHER", "HIP_CLANG_LAUNCHER"], _guarded(ccache))
        # ccache does not see the device libraries that clang links in, and would outlive an upgrade of them.
        variables["CCACHE_EXTRAFILES"] = prepended("CCACHE_EXTRAFILES", rocm.bitcode_dir / "ocml.bc")
    return variables | {name: launcher for name, launcher in launchers.items() if name not in os.environ}


def _guarded(ccache: str) -> str:
    text = _LAUNCHER.format(ccache=shlex.quote(ccache))
    file = user_cache() / "launchers" / digest(text) / "ccache-for-hip"
    write_if_changed(file, text)
    file.chmod(0o755)
    return str(file)
