"""Matters of flags, host compilers and wave sizes that only a whole build on the real toolchain can show."""

import json
import os
import shlex
import zipfile

import pytest

from rocmbuild.binary import read_library
from rocmbuild.detect import detect
from rocmbuild.errors import Findings
from rocmbuild.settings import Given, Settings

PYPROJECT = """
[build-system]
requires = ["rocmbuild"]
build-backend = "rocmbuild.backend"
[project]
name = "demo"
version = "1.0"
[[tool.rocmbuild.extension]]
name = "demo._C"
kind = "library"
sources = ["*.hip"]
device-flags = {flags}
"""


@pytest.fixture
def build(rocmbuild, write_project, tmp_path):
    """Builds these sources with these device flags, and gives each kernel's target and width."""

    def run(sources, flags, targets, **variables):
        files = {"pyproject.toml": PYPROJECT.format(flags=json.dumps(flags)), "demo/__init__.py": "", **sources}
        rocmbuild("wheel", write_project(files), "-w", tmp_path / "dist", "--targets", targets, env=variables)
        (wheel,) = (tmp_path / "dist").iterdir()
        with zipfile.ZipFile(wheel) as archive:
            kernels = read_library(archive.read("demo/lib_C.so")).kernels
        return sorted((kernel.target, kernel.warp_size) for kernel in kernels)

    return run


def test_cxx20_format_and_a_distributions_assertions(build):
    source = """
        #include <hip/hip_runtime.h>
        #include <array>
        #include <format>
        #if defined(__HIP_DEVICE_COMPILE__) == defined(_GLIBCXX_ASSERTIONS)
        #error "assertions belong to the host pass alone"
        #endif
        static_assert(ROCMBUILD_WARP_SIZE == 32, "in both passes");
        __global__ void pick(std::array<float, 4> a, float* x) { *x = a[threadIdx.x]; }
    """
    flags = ["--std", "c++20", "-isystem", "/usr/include"]
    assert build({"k.hip": source}, flags, "gfx1100", CXXFLAGS="-Wp,-D_GLIBCXX_ASSERTIONS") == [("gfx1100", 32)]


def test_relocatable_code_is_linked_across_files_and_each_target_has_its_width(build):
    header = "#include <hip/hip_runtime.h>\n"
    width = """
        #ifdef __HIP_DEVICE_COMPILE__
        #ifdef __GFX9__
        static_assert(ROCMBUILD_WARP_SIZE == 64);
        #else
        static_assert(ROCMBUILD_WARP_SIZE == 32);
        #endif
        #endif
    """
    sources = {
        "a.hip": header + "__device__ float half_of(float x) { return x / 2; }\n",
        "b.hip": header + width + "__device__ float half_of(float);\n__global__ void k(float* x) { *x = half_of(*x); }",
    }
    assert build(sources, ["-rdc=true"], "gfx90a:xnack- gfx1100") == [("gfx1100", 32), ("gfx90a:xnack-", 64)]


def test_a_relocated_install_with_no_hipcc_no_unversioned_runtime_and_a_half_installed_gcc(build, bare, real_machine):
    """The real toolchain, linked into the shape of the pip SDK's runtime tree."""
    real, root = real_machine.rocm, bare.root / "my rocm"
    gcc, soname = real.default_gcc, f"libamdhip64.so.{real.hip_version[0]}"
    links = {
        root / "include/hip": real.include_dir / "hip",
        root / "share/hip": real.root / "share/hip",
        root / "lib" / soname: real.runtime,
        root / "lib/llvm/amdgcn/bitcode": real.bitcode_dir,
        bare.root / "gcc/lib/gcc" / gcc.parent.name / gcc.name: gcc,
    }
    for link, target in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
    bare.write(f"gcc/lib/gcc/{gcc.parent.name}/99/crtbegin.o")
    command = shlex.join([str(real.clang), f"--gcc-toolchain={bare.root}/gcc"])
    bare.program(root / "lib/llvm/bin/clang++", f'exec {command} "$@"')

    found = detect(Settings(targets=Given("gfx942", ""), rocm_path=Given(root, "")), Findings()).rocm
    assert (found.default_gcc.name, found.gcc_dir, found.runtime.name) == ("99", gcc, soname)
    source = "#include <hip/hip_runtime.h>\n__global__ void k(float* x) { *x = sinf(*x); }\n"
    assert build({"k.hip": source}, [], "gfx942", ROCM_PATH=str(root)) == [("gfx942", 64)]


@pytest.mark.long
def test_a_command_longer_than_the_system_allows(build):
    count = os.sysconf("SC_ARG_MAX") // 4000 + 1
    flags = [f"-DLONG_{index}={'1' * 4000}" for index in range(count)]
    source = f"#include <hip/hip_runtime.h>\n#ifndef LONG_{count - 1}\n#error\n#endif\n__global__ void k() {{}}\n"
    assert build({"k.hip": source}, flags, "gfx942") == [("gfx942", 64)]
