"""CUDA projects with a setup.py, built unedited. The bridges are checked by what the kernels compute when emulated."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
SETUP = """
    from setuptools import Extension, setup
    flags = {"nvcc": ["-gencode", "arch=compute_80,code=sm_80", "--offload-arch=native"]}
    kernels = Extension("kernels", ["k.cu"], libraries=["cudart"], extra_compile_args=flags)
    setup(name="demo", version="1.0", ext_modules=[kernels])
    """
# `run` launches 64 threads, each of which fills its own row of results.
LAUNCH = """
    extern "C" int run(int* results) {
      int* device;
      if (cudaMalloc(&device, 64 * 8 * sizeof(int)) != cudaSuccess) return 1;
      k << <1, 64 >> >(device);
      return cudaMemcpy(results, device, 64 * 8 * sizeof(int), cudaMemcpyDeviceToHost);
    }
    extern "C" void* PyInit_kernels() { return nullptr; }
    """
ASSUMES_32 = """
    __global__ void k(int* out) {
      const int t = threadIdx.x;
      int sum = t, scan = 1;
      for (int by = 16; by; by /= 2) sum += __shfl_xor_sync(0xffffffff, sum, by);
      for (int by = 1; by < 32; by *= 2) {
        int other = __shfl_up_sync(-1, scan, by);
        if (t % 32 >= by) scan += other;
      }
      __syncwarp(0xffffffff);
      out += 8 * t;
      out[0] = sum, out[1] = scan;
      out[2] = __shfl_sync(0xffffffff, t, 3);
      out[3] = __shfl_down_sync(0xffffffff, t, 1);
      out[4] = __ballot_sync(0xffffffff, t == 1 || t == 34);
      out[5] = __any_sync(0xffffffff, t == 40), out[6] = __all_sync(0xffffffff, t < 50);
    }
    """
KNOWS_WAVES = """
    #define WARP warpSize
    template <int Lanes> __device__ int total(int value) {
      for (int by = Lanes / 2; by; by /= 2) value += __shfl_down_sync(0xffffffff, value, by);
      return value;
    }
    __global__ void k(int* out) {
      __shared__ int tile[WARP];
      out[8 * threadIdx.x] = total<WARP>(1), out[8 * threadIdx.x + 1] = sizeof(tile) / sizeof(int);
    }
    """
USES_WHAT_HIP_LACKS = """
    #include <cooperative_groups/reduce.h>
    #include <cuda_bf16.h>
    #include <math.h>
    #include <sm_61_intrinsics.h>
    namespace cg = cooperative_groups;
    // Each of these three computes something else than the library's does.
    inline __host__ __device__ int2 operator*(int2 a, int2 b) { return make_int2(a.x * b.y, a.y * b.x); }
    inline __host__ __device__ float lerp(float a, float b, float t) { return a + b + t; }
    #if __CUDA_ARCH__ < 600
    __device__ double atomicAdd(double* to, double value) { return 100 * value; }
    #endif
    template <class T> __device__ T __ldca(const T* from) { return *from + 1; }
    __global__ void unused(const __grid_constant__ float x) { if (x == FLT_MAX) __trap(); __nanosleep(9); }
    void f(long n) { dim3 grid{n}; cudaFuncSetAttribute(unused, cudaFuncAttributeMaxDynamicSharedMemorySize, 1); }
    __global__ void k(int* out) {
      register const int t = threadIdx.x;
      const auto tile = cg::tiled_partition<16>(cg::this_thread_block());
      out += 8 * t;
      out[0] = cg::reduce(tile, t, cg::plus<int>());
      out[1] = cg::reduce(tile, t, cg::greater<int>());
      out[2] = __dp4a(-t, 0x01020304, 5) + __dp4a(0xff000000u, 0x02000000u, 0u);
      out[3] = (make_int2(t, 1) * make_int2(2, 3)).x;
      out[4] = lerp(float(t), 1.f, 2.f) + atomicAdd((double*)nullptr, 1.0);
      __stcs(out + 5, __ldcg(out + 3) + __ldca(out + 3));
      out[6] = __high2float(__floats2bfloat162_rn(0.f, 257.f + 2 * t));
    #if __CUDA_ARCH__ >= 530
      out[7] = 1;
    #endif
    }
    """
CALLER = """
import ctypes, glob, json, sys
library = glob.glob(sys.argv[1] + "/**/kernels*.so", recursive=True)[0]
if b"libc10" in open(library, "rb").read():
    import torch
results = (ctypes.c_int * 512)()
assert ctypes.CDLL(library).run(results) == 0
print(json.dumps([results[8 * t : 8 * t + 7] for t in range(64)]))
"""


@pytest.fixture
def unpacked(rocmbuild, write_project, snapshot, tmp_path):
    """unpacked(files, targets) builds the project, and returns the wheel's contents and what the build said."""

    def build(files, targets):
        root = write_project(files)
        before = snapshot(root)
        done = rocmbuild("wheel", root, "--targets", targets, "-w", tmp_path / "dist")
        assert snapshot(root) == before
        with zipfile.ZipFile(done.stdout.strip()) as wheel:
            wheel.extractall(tmp_path / "site")
        return tmp_path / "site", done.stderr

    return build


@pytest.fixture
def rows(rocmbuild, tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    return lambda site, target: json.loads(
        rocmbuild("emulate", "--target", target, tmp_path / "caller.py", site).stdout
    )


def test_code_that_assumes_32_lanes_computes_what_it_does_on_cuda(unpacked, rows):
    site, said = unpacked({"setup.py": SETUP, "k.cu": ASSUMES_32 + LAUNCH}, "gfx942,gfx1100")
    expected = []
    for t in range(64):
        first, upper = t // 32 * 32, t // 32
        total = sum(range(first, first + 32))
        expected.append([total, t % 32 + 1, first + 3, min(t + 1, first + 31), 4 if upper else 2, upper, 1 - upper])
    assert rows(site, "gfx942") == rows(site, "gfx1100") == expected
    assert "32-bit mask" in said
    assert "--offload-arch=native" in said


def test_code_that_uses_the_wave_size_gets_every_lane(unpacked, rows):
    site, said = unpacked({"setup.py": SETUP, "k.cu": KNOWS_WAVES + LAUNCH}, "gfx942,gfx1100")
    assert rows(site, "gfx942")[0][:2] == [64, 64]
    assert rows(site, "gfx1100")[32][:2] == [32, 32]
    assert "`warpSize` is no constant" in said


def test_what_hip_lacks_is_supplied_and_the_projects_own_definitions_win(unpacked, rows):
    setup = SETUP.replace('"-gencode"', '"-std=c++20", "-gencode"')
    site, said = unpacked({"setup.py": setup, "k.cu": USES_WHAT_HIP_LACKS + LAUNCH}, "gfx942,gfx1100")
    expected = []
    for t in range(64):
        tile = range(t // 16 * 16, t // 16 * 16 + 16)
        dots = 5 - 4 * t - 6 * (t > 0) + 510
        expected.append([sum(tile), max(tile), dots, 3 * t, t + 103, 6 * t + 1, round((257 + 2 * t) / 2) * 2])
    assert rows(site, "gfx942") == rows(site, "gfx1100") == expected
    assert "its own are used" in said
    assert "is left out on AMD GPUs, in k.cu" in said


def test_torchs_16_bit_types_can_be_shuffled_and_nvccs_switches_for_them_are_heeded(unpacked, rows):
    setup = SETUP.replace('["cudart"]', '["cudart", "c10"]').replace(
        '"-gencode"', '"-U__CUDA_NO_HALF_OPERATORS__", "-gencode"'
    )
    code = """
        #include <c10/util/BFloat16.h>
        #include <c10/util/Half.h>
        __device__ inline c10::Half __shfl_up_sync(unsigned mask, c10::Half value, unsigned by) {
          return __shfl_up_sync(mask, value.operator __half(), by);
        }
        __global__ void k(int* out) {
          const float t = threadIdx.x;
          out += 8 * threadIdx.x;
          out[0] = float(__shfl_xor(c10::Half(t), 1)), out[1] = float(__shfl_xor_sync(-1, c10::BFloat16(t), 2));
          out[2] = float(__shfl_up_sync(0xffffffff, c10::Half(t), 1u));
          out[3] = __half2float(__float2half(t) * __float2half(2));
        }
        """
    site, _ = unpacked({"setup.py": setup, "k.cu": code + LAUNCH}, "gfx942")
    assert [row[:4] for row in rows(site, "gfx942")] == [[t ^ 1, t ^ 2, t - (t % 32 > 0), 2 * t] for t in range(64)]


@pytest.mark.parametrize(
    ("code", "explanation"),
    [
        ("__global__ void k(int* out) { *out = warpSize + __ballot_sync(0xffffffff, 1); }", "64"),
        ("#define WARP warpSize\nint threads_to_launch() { return WARP; }", "wave size"),
        ("void f() { cudaFree(nullptr); cudaNoSuchThing(); }", "cudaNoSuchThing"),
    ],
)
def test_what_cannot_be_bridged_is_explained_at_the_original_line(rocmbuild, write_project, code, explanation):
    root = write_project({"setup.py": SETUP, "k.cu": '#include "inner/a.cuh"', "inner/a.cuh": "\n\n" + code})
    message = rocmbuild("wheel", root, "--targets", "gfx942,gfx1100", status=1).stderr
    error = message[message.index("error:") :]
    assert f"inner/a.cuh:{3 + code.count(chr(10))}" in error
    assert "translated/kernels" not in error
    assert explanation in error.partition("cause:")[2]


TORCH_PROJECT = {
    "pyproject.toml": "[build-system]\nrequires = ['rocmbuild']\nbuild-backend = 'rocmbuild.backend'",
    "setup.py": """
        import torch
        from setuptools import setup
        from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CUDAExtension
        gpu = [CUDAExtension("demo._ops", ["k.cu"])] if torch.cuda.is_available() and CUDA_HOME else []
        build = BuildExtension.with_options(no_python_abi_suffix=True)
        setup(name="demo", version="1.0", packages=["demo"], ext_modules=gpu, cmdclass={"build_ext": build})
        """,
    "k.cu": """
        #include <c10/cuda/CUDAStream.h>
        __global__ void k() {}
        void launch() { k<<<1, 1, 0, c10::cuda::getCurrentCUDAStream()>>>(); }
        cudaStream_t old_name() { return c10::hip::getCurrentHIPStreamMasqueradingAsCUDA(); }
        """,
    "demo/__init__.py": "import torch\ntorch.ops.load_library(__path__[0] + '/_ops.so')",
}


def test_a_torch_project_builds_through_pip_with_only_its_build_system_changed(rocmbuild, write_project, tmp_path):
    site = tmp_path / "site"
    options = ("--no-build-isolation", "--no-deps", "--no-index", "--config-settings=rocmbuild.targets=gfx1100")
    command = [sys.executable, "-m", "pip", "install", *options, "--target", site, write_project(TORCH_PROJECT)]
    subprocess.run(command, check=True)
    assert json.loads(rocmbuild("inspect", site / "demo/_ops.so", "--json").stdout)["targets"] == ["gfx1100"]
    subprocess.run([sys.executable, "-c", "import demo"], cwd=site, check=True)


@pytest.mark.long
def test_under_isolation_the_script_gets_the_users_torch_and_not_the_one_it_asked_for(
    rocmbuild, write_project, request, tmp_path
):
    house, checkout = tmp_path / "house", tmp_path / "checkout"
    shutil.copytree(REPOSITORY / "src", checkout / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, checkout)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-w", house, checkout], check=True)
    request.getfixturevalue("publish")(
        "torch", "99.0", files={"torch/__init__.py": "raise SystemExit('the wrong torch')"}
    )
    pyproject = TORCH_PROJECT["pyproject.toml"].replace("'rocmbuild']", "'rocmbuild', 'torch']")
    root = write_project(TORCH_PROJECT | {"pyproject.toml": pyproject})
    options = (
        "--no-deps",
        "--find-links",
        house,
        "--config-settings=rocmbuild.targets=gfx942",
        "-w",
        tmp_path / "dist",
    )
    subprocess.run([sys.executable, "-m", "pip", "wheel", *options, root], check=True)
    (wheel,) = (tmp_path / "dist").iterdir()
    assert json.loads(rocmbuild("inspect", wheel, "--json").stdout)["targets"] == ["gfx942"]


@pytest.mark.long
def test_the_same_script_builds_with_nvcc_for_an_nvidia_target(rocmbuild, write_project, tmp_path):
    root = write_project({"setup.py": SETUP, "k.cu": ASSUMES_32 + LAUNCH})
    wheel = rocmbuild("wheel", root, "--targets", "sm_90", "-w", tmp_path / "dist").stdout.strip()
    assert json.loads(rocmbuild("inspect", wheel, "--json").stdout)["targets"] == ["sm_90"]
