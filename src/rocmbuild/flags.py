"""Pure functions from the Plan's records to argument lists. The project's own flags come last, so they win."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from rocmbuild.machine import Cuda, Machine, Rocm, Torch, dotted
from rocmbuild.project.model import Extension
from rocmbuild.targets import Platform, Target

if TYPE_CHECKING:
    from rocmbuild.plan import Plan

PRELUDE = Path(__file__).with_name("prelude.h")

# Naming one of these again would put it ahead of the C++ library's wrappers, whose `#include_next` then fails.
_DEFAULT_INCLUDE_DIRS = frozenset({Path("/usr/include"), Path("/usr/local/include")})
_DEFAULT_LIBRARY_DIRS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/lib/*-linux-gnu", "/usr/lib/*-linux-gnu")


def uses_gpu(extension: Extension) -> bool:
    return extension.has_device_code or extension.cuda_api


def is_relocatable(extension: Extension) -> bool:
    """Whether device code is linked across files."""
    switches = {"-fgpu-rdc": True, "-fno-gpu-rdc": False, "-rdc=true": True, "-rdc=false": False}
    return next((switches[flag] for flag in reversed(extension.device_flags) if flag in switches), False)


def clang(rocm: Rocm) -> list[str]:
    """The HIP compiler, held to one install whatever HIP_PATH and its like say."""
    command = [str(rocm.clang), f"--hip-path={rocm.root}", f"--rocm-device-lib-path={rocm.bitcode_dir}"]
    # clang reads this from a file that not every install has, and without it leaves out its own HIP header.
    command.append(f"--hip-version={dotted(rocm.hip_version)}")
    return command + ([f"--gcc-install-dir={rocm.gcc_dir}"] if rocm.gcc_dir else [])


def hip_arguments(plan: Plan, extension: Extension, prelude: Path = PRELUDE) -> list[str]:
    """What the host pass and every device pass of a `.hip` or `.cu` file share."""
    arguments = ["-x", "hip", "-O3", *_assertions(extension), *_common(plan, extension), "-include", str(prelude)]
    arguments += code_object_arguments(plan.machine)
    if extension.torch:
        arguments += ["-DCUDA_HAS_FP16=1", "-D__HIP_NO_HALF_OPERATORS__=1", "-D__HIP_NO_HALF_CONVERSIONS__=1"]
    # HIP 7 has the `_sync` shuffles by default, and HIP 6 only on request.
    return [*arguments, "-DHIP_ENABLE_WARP_SYNC_BUILTINS=1", *extension.device_flags]


def code_object_arguments(machine: Machine) -> list[str]:
    """torch may bring an older runtime than the toolchain's, and before HIP 6.4 it cannot load clang's default form."""
    return ["-mcode-object-version=5"] if () < machine.oldest_hip < (6, 4) else []


def warp_size_defines(warp_size: int | None) -> list[str]:
    return [f"-D{name}={warp_size}" for name in ("ROCMBUILD_WARP_SIZE", "ROCM_WARP_SIZE")] if warp_size else []


def offload_arguments(targets: Sequence[Target]) -> list[str]:
    """One flag each, as clang keeps only the first of a comma list. Where widths differ, the prelude supplies them."""
    sizes = {target.warp_size for target in targets}
    shared = warp_size_defines(sizes.pop() if len(sizes) == 1 else None)
    return [*(f"--offload-arch={target.id}" for target in targets), *shared]


def for_pass(arguments: Sequence[str], side: Literal["host", "device"]) -> list[str]:
    """The arguments as one pass sees them, with `-Xarch_host` and `-Xarch_device` applied."""
    kept, given = [], iter(arguments)
    for argument in given:
        if argument not in ("-Xarch_host", "-Xarch_device"):
            kept.append(argument)
        elif (option := next(given, "")) and argument == f"-Xarch_{side}":
            kept.append(option)
    return kept


def nvcc(cuda: Cuda) -> list[str]:
    return [str(cuda.nvcc), *(["-ccbin", str(cuda.host_compiler)] if cuda.host_compiler else [])]


def gencode_arguments(targets: Sequence[Target]) -> list[str]:
    arguments = []
    for target in targets:
        virtual = target.id.replace("sm_", "compute_")
        arguments += [f"-gencode=arch={virtual},code={code}" for code in (target.id, virtual)[: 1 + target.ptx]]
    return arguments


def nvcc_arguments(plan: Plan, extension: Extension, targets: Sequence[Target]) -> list[str]:
    common = [flag for flag in _assertions(extension) + _common(plan, extension) if flag != "-fPIC"]
    if any(flag.startswith(("-std", "--std")) for flag in extension.device_flags):  # nvcc objects to a second one
        common = [flag for flag in common if not flag.startswith("-std")]
    optimise = [] if any(flag.startswith("-O") for flag in extension.device_flags) else ["-O3"]
    arguments = ["-x", "cu", *optimise, "-Xcompiler=-fPIC", "--expt-relaxed-constexpr", *common, *warp_size_defines(32)]
    if extension.torch:
        banned = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
        arguments += [f"-D__CUDA_NO_{name}__" for name in banned]
    return [*arguments, *gencode_arguments(targets), *extension.device_flags]


def nvcc_stable_names(cuda: Cuda, identity: str) -> list[str]:
    """nvcc names private symbols after the file's full path and its own process id. `identity` stands in for both."""
    arguments = ["--objdir-as-tempdir", f"--frandom-seed={identity}", f"-Xcudafe=--orig_src_path_name={identity}"]
    return arguments if cuda.version >= (13,) else []


def host_compiler(machine: Machine, *, c: bool = False) -> list[str]:
    """The machine's own compiler, or ROCm's clang where it has none."""
    if command := machine.cc if c else machine.cxx:
        return list(command)
    fallback = machine.cxx or ([str(machine.rocm.clang)] if machine.rocm else ["c++"])
    return [*fallback, *(["-x", "c"] if c else [])]


def host_arguments(
    plan: Plan, extension: Extension, warp_size: int | None, *, c: bool = False, prelude: Path = PRELUDE
) -> list[str]:
    """For a C or C++ file, with the defaults that Python gives an extension."""
    arguments = ["-O3", "-DNDEBUG", "-fwrapv", *_common(plan, extension), *warp_size_defines(warp_size)]
    if _platform_of(plan, extension) == "rocm" and not c:
        arguments += ["-include", str(prelude)]
    arguments += extension.host_flags
    return [flag for flag in arguments if not (flag.startswith("-std=") and ("++" in flag) == c)]


def link_command(plan: Plan, extension: Extension, targets: Sequence[Target]) -> list[str]:
    """The linker, up to its objects."""
    rocm = plan.machine.rocm
    if plan.platform == "rocm" and rocm and extension.has_device_code and is_relocatable(extension):
        architectures = [f"--offload-arch={target.id}" for target in targets]
        return [*clang(rocm), "-shared", "-O3", "--hip-link", "-fgpu-rdc", "-no-hip-rt", *architectures]
    return [*host_compiler(plan.machine), "-shared"]


def link_arguments(plan: Plan, extension: Extension) -> list[str]:
    """What follows the objects. torch's libraries get no run path: importing torch is what loads them."""
    machine, platform = plan.machine, _platform_of(plan, extension)
    folders, libraries = list(extension.library_dirs), [f"-l{name}" for name in extension.libraries]
    if extension.torch and machine.torch:
        folders.append(machine.torch.root / "lib")
        libraries += [f"-l{name}" for name in _torch_libraries(extension, platform)]
    if platform == "rocm" and machine.rocm:
        folders.append(machine.rocm.runtime.parent)
        libraries += _hip_runtime(machine.rocm, machine.torch if extension.torch else None)
    if platform == "cuda" and machine.cuda:
        folders.append(machine.cuda.library_dir)
        libraries += _cuda_runtime(machine.cuda, extension)
    # OpenMP, threads and sanitizers need their option again when linking.
    repeated = [flag for flag in extension.host_flags if flag.startswith(("-fopenmp", "-pthread", "-fsanitize="))]
    # With --as-needed last, a library that uses nothing of libstdc++ does not come to depend on this machine's.
    return [*(f"-L{folder}" for folder in folders), *repeated, *extension.link_flags, *libraries, "-Wl,--as-needed"]


def _platform_of(plan: Plan, extension: Extension) -> Platform | None:
    return plan.platform if uses_gpu(extension) else None


def _assertions(extension: Extension) -> list[str]:
    """Files that disagree on NDEBUG may disagree on a struct. setuptools gives it to host files alone."""
    return ["-DNDEBUG"] if extension.from_table else []


def _common(plan: Plan, extension: Extension) -> list[str]:
    machine, platform = plan.machine, _platform_of(plan, extension)
    torch = machine.torch if extension.torch else None
    defines = ["__HIP_PLATFORM_AMD__=1", "USE_ROCM=1"] if platform == "rocm" else []
    system: list[Path] = []
    if torch:
        defines += _torch_defines(torch, extension, platform)
        system += torch.own_include_dirs
    if extension.kind == "python" or torch:
        system += machine.python.include_dirs
    system += extension.system_dirs
    if toolkit := {"rocm": machine.rocm, "cuda": machine.cuda, None: None}[platform]:
        system.append(toolkit.include_dir)
    if torch and torch.shared_include_dir:  # last, since the environment may hold another toolkit too
        system.append(torch.shared_include_dir)
    if extension.limited_api and not any("Py_LIMITED_API" in flag for flag in extension.defines + extension.host_flags):
        defines.append(f"Py_LIMITED_API=0x03{_limited_api_minor(plan):02X}0000")
    return [
        "-fPIC",
        "-std=c++20" if torch and torch.release >= (2, 12) else "-std=c++17",
        *(f"-D{define}" for define in (*defines, *extension.defines)),
        *(f"-I{folder}" for folder in extension.include_dirs if folder not in _DEFAULT_INCLUDE_DIRS),
        # As system headers, they spare the user warnings about code that is not theirs.
        *(word for folder in system if folder not in _DEFAULT_INCLUDE_DIRS for word in ("-isystem", str(folder))),
    ]


def _limited_api_minor(plan: Plan) -> int:
    from rocmbuild.wheel.tags import abi3_version

    return (abi3_version(plan.settings) or sys.version_info)[1]


def _torch_defines(torch: Torch, extension: Extension, platform: Platform | None) -> list[str]:
    defines = ["TORCH_API_INCLUDE_EXTENSION_H", f"TORCH_EXTENSION_NAME={extension.name.rpartition('.')[2]}"]
    if platform == "rocm":
        defines.append("HIPBLAS_V2")
    if torch.release < (2, 8):
        defines.append(f"_GLIBCXX_USE_CXX11_ABI={int(torch.cxx11_abi)}")
    if torch.release < (2, 9):
        # pybind11 shares types only between modules with the same tags. These are those of torch's own builds.
        defines += ['PYBIND11_COMPILER_TYPE="_gcc"', 'PYBIND11_STDLIB="_libstdcpp"']
        defines += [f'PYBIND11_BUILD_ABI="{torch.pybind11_abi}"'] if torch.pybind11_abi else []
    return defines


def _torch_libraries(extension: Extension, platform: Platform | None) -> list[str]:
    names = ["c10", "torch", "torch_cpu"]
    if extension.kind == "python" and not extension.limited_api:
        names.append("torch_python")
    suffix = {"rocm": "hip", "cuda": "cuda", None: ""}[platform]
    return names + ([f"c10_{suffix}", f"torch_{suffix}"] if suffix else [])


def _hip_runtime(rocm: Rocm, torch: Torch | None) -> list[str]:
    """A process must have one HIP runtime, so a torch extension links the one that torch carries, if it does."""
    if torch and torch.hip_runtime:
        return [str(torch.hip_runtime)]
    folder = rocm.runtime.parent
    on_loader_path = torch or any(folder.match(pattern) for pattern in _DEFAULT_LIBRARY_DIRS)
    run_path = [] if on_loader_path else ["-Wl,--enable-new-dtags", "-Xlinker", f"-rpath={folder}"]
    return [str(rocm.runtime), *run_path]


def _cuda_runtime(cuda: Cuda, extension: Extension) -> list[str]:
    device = ["-lcudadevrt"] if is_relocatable(extension) else []
    if extension.torch:  # torch has loaded the shared one; NVIDIA's pip packages have it under its full name only
        return [*device, f"-l:libcudart.so.{cuda.version[0]}"]
    return [*device, "-lcudart_static", "-ldl", "-lrt", "-lpthread"]
