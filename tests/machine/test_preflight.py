"""The checks before the first compile, on the real toolchain: flags, headers and libraries."""

import os
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path, PurePosixPath

import pytest
from pretend import extension
from test_user_flags import FEDORA

from rocmbuild import preflight
from rocmbuild.errors import Findings
from rocmbuild.plan import Plan, PlannedExtension
from rocmbuild.preflight.includes import certain_includes
from rocmbuild.project.model import Project
from rocmbuild.settings import Given, Settings
from rocmbuild.targets import parse_targets
from rocmbuild.user_flags import sort_flags
from rocmbuild.workspace import Workspace

SETTINGS = Settings(targets=Given("gfx942", "the test"))


@pytest.fixture
def check(real_machine, tmp_path):
    """Runs the preflight for one extension, and gives its problems as text."""

    def run(wanted, targets="gfx942", *, on=real_machine, environment=None, **parts):
        on = replace(on, rocm=replace(on.rocm, **parts))
        findings, chosen = Findings(), parse_targets(targets)
        environment = {**os.environ, **(environment or {})}
        sorted_out = sort_flags(wanted, chosen[0].platform, environment, findings)
        planned = PlannedExtension(sorted_out, chosen, PurePosixPath("demo/_C.so"))
        workspace, project = Workspace(tmp_path, tmp_path, tmp_path), Project("demo", "1", (wanted,), Path())
        plan = Plan(workspace, project, SETTINGS, on, chosen[0].platform, chosen, (planned,), 2, environment)
        preflight.check(plan, findings)
        return "\n".join(problem.render() for problem in findings.problems)

    return run


@pytest.fixture
def only_hip(real_machine, tmp_path):
    """An include folder with HIP and none of the libraries."""
    folder = tmp_path / "include"
    folder.mkdir()
    (folder / "hip").symlink_to(real_machine.rocm.include_dir / "hip")
    return folder


def source(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


NVCC_FLAGS = """
    -O3 --use_fast_math --ftz=false --prec-div=true -fmad=false --default-stream per-thread -lineinfo --threads 4
    -gencode arch=compute_80,code=sm_80 --expt-relaxed-constexpr --dependency-output x.d --std c++17 --no-exceptions
    -Xcompiler -fPIC,-fvisibility=hidden,-fno-strict-aliasing,-O2,-Wno-psabi,-pthread,-fno-gnu-unique -m64
    -ftemplate-depth 900 -Wno-deprecated-declarations -include not-written-yet.h -mllvm -amdgpu-early-inline-all=true
"""


def test_clang_takes_all_that_flags_and_targets_are_turned_into_and_a_repeat_runs_nothing(check, monkeypatch):
    wanted = extension(sources=["a.hip", "b.cpp", "c.c"], device_flags=tuple(shlex.split(NVCC_FLAGS)))
    environment = FEDORA | {"CXXFLAGS": FEDORA["CXXFLAGS"].replace("-specs=/usr/lib/rpm/cc1", "")}
    targets = "gfx942 gfx90a:xnack+ gfx90a:xnack-:sramecc+ gfx11-generic RX 7900 XTX"
    assert check(wanted, targets, environment=environment) == ""
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("a check ran again"))
    assert check(wanted, targets, environment=environment) == ""


def test_relocatable_code_compiles_and_links(check):
    assert check(extension(device_flags=("-rdc=true",))) == ""


def test_nvcc_takes_flags_written_for_hipcc(check, real_machine):
    assert real_machine.cuda, real_machine.problems["cuda"]
    flags = ("-ffast-math", "-mllvm", "-x", "-Wall", "-fgpu-rdc", "--offload-arch=gfx942", "-fvisibility=hidden")
    assert check(extension(sources=["a.cu"], device_flags=flags), "9.0a+PTX") == ""


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"device_flags": ("--no-such-flag",)}, ["kernel for gfx942 with the flags of demo._C", "--no-such-flag"]),
        ({"device_flags": ("-mllvm", "-no-such-knob")}, ["-no-such-knob", "does not take one of the flags"]),
        (
            {"sources": ["a.hip", "b.cpp"], "host_flags": ("-fno-such",), "device_flags": ("--odd",)},
            ["-fno-such", "--odd"],
        ),
        ({"libraries": ("rocfft",)}, ["link a small library", "sudo apt install librocfft-dev"]),
        ({"libraries": ("nonesuch",)}, ["install libnonesuch"]),
    ],
)
def test_a_bad_flag_or_library_is_refused_and_the_failure_is_not_remembered(check, fields, said):
    refusal = check(extension(**fields))
    assert all(part in refusal for part in said), refusal
    assert len(refusal.splitlines()) < 10
    assert said[0] in check(extension(**fields))


def test_a_gcc_without_its_library_names_the_package(check, tmp_path):
    gcc = tmp_path / "usr/lib/gcc/x86_64-linux-gnu/99"
    gcc.mkdir(parents=True)
    (gcc / "crtbegin.o").touch()
    assert check(extension(), gcc_dir=gcc, default_gcc=gcc).endswith("fix: sudo apt install libstdc++-99-dev")


def test_bitcode_that_does_not_serve_names_the_package(check, tmp_path):
    assert "sudo apt install rocm-device-libs" in check(extension(), bitcode_dir=tmp_path)


def test_headers_of_another_install_are_caught(check):
    assert "HIP headers of another install" in check(extension(), hip_version=(5, 9, 0))


def test_every_header_that_torch_pulls_in_is_listed_once(check, only_hip, tmp_path):
    source(tmp_path, "common.h", "#ifndef COMMON_H\n#define COMMON_H\n#include <ATen/cuda/CUDAContext.h>\n#endif\n")
    kernel = source(tmp_path, "k.cu", '#include <torch/extension.h>\n#include "common.h"\n#include <cub/cub.cuh>\n')
    refusal = check(extension(sources=[kernel], torch=True), include_dir=only_hip)
    assert refusal.count("rocmbuild: error") == 1
    assert "thrust/complex.h, included by torch's" in refusal
    assert "cub/cub.cuh, included by k.cu (it becomes hipcub/)" in refusal
    packages = set(refusal.rpartition("sudo apt install ")[2].split())
    names = {"rocthrust", "rocprim", "hipcub", "hipsparse", "hipblas", "hipblaslt", "hipsolver"}
    assert packages == {f"lib{name}-dev" for name in names}


def test_headers_that_the_build_does_not_need_are_not_asked_for(check, only_hip, tmp_path):
    (tmp_path / "vendored/thrust").mkdir(parents=True)
    text = "#include <thrust/sort.h>\n#ifdef WITH_FFT\n#include <cufft.h>\n#endif\n// #include <cublas_v2.h>\n"
    text += '#include "cublas_helpers.h"\n'
    kernel, bind = source(tmp_path, "k.cu", text), source(tmp_path, "b.cpp", "#include <torch/extension.h>\n")
    wanted = extension(sources=[kernel, bind], torch=True, device_flags=("-Ivendored",))
    source(tmp_path, "vendored/thrust/sort.h", "")
    assert check(wanted, include_dir=only_hip) == ""
    assert "libhipfft-dev" in check(replace(wanted, defines=("WITH_FFT",)), include_dir=only_hip)


def test_missing_python_headers_name_the_package(check, real_machine, tmp_path):
    without = replace(real_machine, python=replace(real_machine.python, include_dirs=(tmp_path,)))
    assert "sudo apt install python3." in check(extension(), on=without)
    assert check(extension(kind="library"), on=without) == ""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('#include <a>\n  #  include "b" // c\n/* \n#include <c> */\n#include MACRO', "a b"),
        ('auto s = R"(\n#include <a>\n)"; auto t = "/*";\n#include <b>\n// */', "b"),
        ("#ifdef USE_ROCM\n#include <a>\n#else\n#include <b>\n#endif\n#include <c>", "a c"),
        ("#ifndef USE_ROCM\n#include <a>\n#elif 1\n#include <b>\n#else\n#include <c>\n#endif", "b"),
        ("#if defined(X) || \\\n defined(USE_ROCM)\n#include <a>\n#if 0\n#include <b>\n#endif\n#endif", "a"),
        ("#if defined(X) && USE_ROCM\n#include <a>\n#else\n#include <b>\n#endif", ""),
        ("#if __has_include(<a>)\n#include <a>\n#endif\n#if !defined(USE_ROCM) && X\n#else\n#include <b>\n#endif", "b"),
        ("#include <z>\n#include <y>\n#ifndef FAST\n#define FAST\n#include <a>\n#endif", "z y"),
    ],
)
def test_only_includes_that_are_certain_count(text, expected):
    assert list(certain_includes(text, {"USE_ROCM": True})) == expected.split()
