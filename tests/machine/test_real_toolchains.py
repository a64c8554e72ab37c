"""What each of the private toolchains is taken for, and what it builds. `./dev test-toolchains` runs these in each."""

import json
import os

import pytest

pytestmark = pytest.mark.toolchains

HIP = {"experimental": "7.2.", "forky": "6.4.", "bookworm": "5.2."}
TOOLCHAIN = os.environ.get("ROCMBUILD_DEV_TOOLCHAIN", "system")
TOO_OLD = TOOLCHAIN == "bookworm"
PYPROJECT = """
    [build-system]
    requires = ["rocmbuild"]
    build-backend = "rocmbuild.backend"
    [project]
    name = "demo"
    version = "1.0"
    [[tool.rocmbuild.extension]]
    name = "demo._C"
    sources = ["kernel.cu"]
    kind = "library"
    device-flags = ["--use_fast_math", "-Xcompiler", "-fvisibility=hidden", "-lineinfo"]
"""
KERNEL = """
    #include <cuda_runtime.h>
    #if !defined(FOR_BOTH_PASSES) || defined(__HIP_DEVICE_COMPILE__) == defined(_GLIBCXX_ASSERTIONS)
    #error "an inherited flag is in the wrong pass"
    #endif
    __global__ void lanes(float* x) { x[threadIdx.x] = expf(x[ROCMBUILD_WARP_SIZE]); }
"""
INHERITED = {"CXXFLAGS": "-O2 -D_GLIBCXX_ASSERTIONS -DFOR_BOTH_PASSES -fcf-protection -isystem /usr/include"}


@pytest.fixture
def project(write_project):
    return write_project({"pyproject.toml": PYPROJECT, "kernel.cu": KERNEL, "demo/__init__.py": ""})


def test_doctor_reads_the_install(rocmbuild):
    report = json.loads(rocmbuild("doctor", "--json", status=int(TOO_OLD)).stdout)
    assert report["rocm"]["hip_version"].startswith(HIP.get(TOOLCHAIN, ""))
    assert report["rocm"]["usable"] is not TOO_OLD
    assert ["too old" in problem["what"] for problem in report["problems"]] == [True] * TOO_OLD


def test_both_wave_sizes_build_or_the_toolchain_is_refused_as_too_old(rocmbuild, project, tmp_path):
    arguments = ("wheel", project, "-w", tmp_path / "dist", "--targets", "MI250X:xnack-, RX 7900 XTX")
    result = rocmbuild(*arguments, status=int(TOO_OLD), env=INHERITED | {"HIP_DEVICE_LIB_PATH": "/stale"})
    if TOO_OLD:
        assert "HIP 5.2.21153 in /usr is too old: rocmbuild needs HIP 5.7 or newer" in result.stderr
        assert "fix: install a newer ROCm" in result.stderr.splitlines()[-1]
        return
    (wheel,) = (tmp_path / "dist").iterdir()
    kernels = json.loads(rocmbuild("inspect", "--json", wheel).stdout)["kernels"]
    assert {(kernel["target"], kernel["warp_size"]) for kernel in kernels} == {("gfx90a:xnack-", 64), ("gfx1100", 32)}


def test_a_target_that_this_compiler_lacks_is_refused(rocmbuild, project):
    refusal = rocmbuild("plan", project, "--targets", "gfx940", status=1).stderr
    assert ("too old" if TOO_OLD else "cannot compile for gfx940 (from --targets)") in refusal


def test_torchs_headers_are_all_there_or_are_listed_with_their_packages(rocmbuild, project):
    (project / "pyproject.toml").write_text((project / "pyproject.toml").read_text() + "torch = true\n")
    (project / "kernel.cu").write_text("#include <ATen/cuda/CUDAContext.h>\n")
    lacks_them = TOOLCHAIN in ("forky", "bookworm")
    result = rocmbuild("plan", project, "--targets", "gfx942", status=int(lacks_them))
    if TOOLCHAIN == "forky":
        assert "hipsparse/hipsparse.h, included by torch's ATen/hip/HIPContextLight.h" in result.stderr
        assert "libhipsparse-dev" in result.stderr.splitlines()[-1]
    else:
        assert ("too old" in result.stderr) if TOO_OLD else ("gfx942 (64 lanes)" in result.stdout)
