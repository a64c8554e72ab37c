"""What translation does to the text of one file."""

import random
import re
from dataclasses import replace

import pytest

from rocmbuild.translate import bridges, hipify, spelling
from rocmbuild.translate.dictionary import Dictionary
from rocmbuild.translate.rewrite import rewrite, words_of

FIRST_GENERATION = """
import collections
from .constants import API_C10, API_CAFFE2, API_PYTORCH, API_RUNTIME, API_SPECIAL
CUDA_TO_HIP_MAPPINGS = [
    collections.OrderedDict([("cudaStream_t", ("hipStream_t", 0, API_RUNTIME))]),
    {"cudaStream_t": ("onlyForSparseFiles", 0, API_SPECIAL)},
    {
        "cuda::CUDAGuard": ("hip::HIPGuardMasqueradingAsCUDA", API_PYTORCH),
        "cuda::getCurrentCUDAStream": ("hip::getCurrentHIPStreamMasqueradingAsCUDA", API_PYTORCH),
        "c10/cuda/CUDAGuard.h": ("ATen/hip/impl/HIPGuardImplMasqueradingAsCUDA.h", API_PYTORCH),
    },
    {"Context": ("Caffe2Context", API_CAFFE2), "cuda::compat::": ("hip::compat::", API_C10)},
]
"""


def translated(text, dictionary, local_includes=()):
    dictionary.learn(words_of(text))
    return rewrite(text, dictionary, local_includes)[0]


@pytest.fixture
def by_headers(real_machine, monkeypatch):
    monkeypatch.setattr(hipify, "find_perl", lambda _: None)
    return Dictionary(real_machine.rocm, None)


@pytest.fixture
def by_torch(real_machine):
    return Dictionary(real_machine.rocm, real_machine.torch)


@pytest.fixture(params=["by_headers", "by_torch"])
def dictionary(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("cuda", "hip"),
    [
        ("cudaMalloc(&p, n);", "hipMalloc(&p, n);"),
        ("cudaDeviceProp prop; cudaError_t e;", "hipDeviceProp_t prop; hipError_t e;"),
        ("f(cudaDevAttrMultiProcessorCount);", "f(hipDeviceAttributeMultiprocessorCount);"),
        ("cublasHandle_t h; curandState_t s;", "hipblasHandle_t h; hiprandState_t s;"),
        ("#ifdef __CUDACC__", "#ifdef __HIPCC__"),
        ("__nv_bfloat16 x;", "__hip_bfloat16 x;"),
        ("#include <cuda_runtime.h>", "#include <hip/hip_runtime.h>"),
        ('#  include "cuda_fp16.h"', '#  include "hip/hip_fp16.h"'),
        ("#include <cub/warp/warp_reduce.cuh>", "#include <hipcub/hipcub.hpp>"),
        ("cub::WarpReduce<int> r; using namespace cub;", "hipcub::WarpReduce<int> r; using namespace hipcub;"),
        ("thrust::sort(thrust::cuda::par.on(s), a, b);", "thrust::sort(thrust::hip::par.on(s), a, b);"),
        ("k << <g, b >> >(x);", "k <<< g, b >>> (x);"),
        (
            "int n = 1'000; cudaFree(p); char c = '\"'; cudaFree(q);",
            "int n = 1'000; hipFree(p); char c = '\"'; hipFree(q);",
        ),
    ],
)
def test_cuda_becomes_hip(dictionary, cuda, hip):
    assert translated(cuda, dictionary) == hip


@pytest.mark.parametrize(
    "text",
    [
        "cudaCheck(x); my_cudaMalloc(p); current = cursor;",
        'puts("cudaMalloc failed");  // cudaMalloc\n/* cudaFree\n cudaFree */ R"x(cudaFree )" )x";',
        "k<T, N><<<grid, block, 0, stream>>>(a, std::max(b, c));",
        "#include <hip/hip_runtime.h>\n#include <hip/device_functions.h>\nHIP_CHECK(hipFree(p));",
        "#define cudaHostAllocDefault hipHostMallocDefault",
        "#if defined(__CUDACC__)\n#error too old\n#elif defined(__HIP__)\n#endif",
        "#ifdef __CUDACC__\n#define LIB_CUDACC\n#endif\n#ifdef __HIPCC__\n#define LIB_HIPCC\n#endif",
        "namespace cub = hipcub; at::cuda::cub::sort(x);",
        "int lane = threadIdx.x % warpSize;\nconstexpr int w = prop.warpSize;",
        "const int warpSize = 32; __shared__ float s[warpSize];",
        "float3 Matrix::operator-(float3 v) { return v; } float3 operator+(float3 a, float3 b) { return a; }",
        "float Curve::lerp(float a, float b, float t) { return a; } float my_lerp(float a, float b, float t) {}",
    ],
)
def test_what_is_not_cuda_stays(dictionary, text):
    assert translated(text, dictionary) == text


def test_a_header_of_the_project_keeps_its_name(dictionary):
    text = '#include "vector_types.h"'
    assert translated(text, dictionary, ["vector_types.h"]) == text
    assert translated(text, dictionary) == '#include "hip/hip_vector_types.h"'


def test_translating_twice_changes_nothing_and_lines_stay(dictionary):
    pieces = ["cudaMalloc", "cub::", "#include <cuda.h>", "#include <c10/cuda/CUDAGuard.h>", "warpSize", "constexpr"]
    pieces += ["\n", "\r\n", "\\\n", " ", '"', "'", "/*", "*/", "//", "(", ")", "<< <", ">> >", "\xe9", "#define ", ";"]
    generator = random.Random(5)
    for _ in range(500):
        text = " ".join(generator.choices(pieces, k=25))
        once = translated(text, dictionary)
        assert translated(once, dictionary) == once
        assert re.findall(r"\r?\n", once) == re.findall(r"\r?\n", text)


def test_second_generation_keeps_torchs_names_and_takes_the_old_ones(by_torch):
    text = "#include <ATen/cuda/CUDAContext.h>\n#ifdef USE_CUDA\nat::cuda::CUDAGuard g(0);"
    assert translated(text, by_torch) == "#include <ATen/hip/HIPContext.h>\n#ifdef USE_ROCM\nat::cuda::CUDAGuard g(0);"
    old = "at::hip::getCurrentHIPStreamMasqueradingAsCUDA(); c10::hip::OptionalHIPGuardMasqueradingAsCUDA g;"
    assert translated(old, by_torch) == "at::cuda::getCurrentCUDAStream(); c10::cuda::OptionalCUDAGuard g;"


def test_what_newer_torches_have_dropped_is_bridged(by_torch):
    text = '#include <THC/THCAtomics.cuh>\nAT_DISPATCH_FLOATING_TYPES(\n  x.type(), "f", [&] { g(y.type(), 1); });'
    assert translated(text, by_torch) == (
        '#include <ATen/hip/Atomic.cuh>\nAT_DISPATCH_FLOATING_TYPES(\n  x.scalar_type(), "f", [&] { g(y.type(), 1); });'
    )


@pytest.mark.parametrize(
    ("text", "loses_code"),
    [
        ("#if __CUDA_ARCH__ >= 530\nwork();\n#endif", True),
        ("#if defined(__CUDA_ARCH__) && (__CUDA_ARCH__ >= 700)\nwork();\n#endif", True),
        ("#if __CUDA_ARCH__ >= 530\nquick();\n#else\nslow();\n#endif", False),
        ("#if __CUDA_ARCH__ >= 530 || defined(USE_ROCM)\nwork();\n#endif", False),
        ("#if __CUDA_ARCH__ >= 900\nonly_for_hopper();\n#endif", False),
    ],
)
def test_code_that_falls_away_without_cudas_macro_is_noticed(by_headers, text, loses_code):
    assert (bridges.LOSES_CODE in rewrite(text, by_headers, ())[1]) == loses_code


def test_first_generation_renames_torchs_classes(real_machine, write_project, snapshot):
    root = write_project(
        {
            "utils/hipify/cuda_to_hip_mappings.py": FIRST_GENERATION,
            "utils/hipify/constants.py": "API_C10, API_CAFFE2, API_PYTORCH, API_RUNTIME, API_SPECIAL = range(1, 6)",
            "utils/hipify/version.py": "__version__ = '1.0.0'",
        }
    )
    before = snapshot(root)
    dictionary = Dictionary(real_machine.rocm, replace(real_machine.torch, root=root))
    text = """#include <c10/cuda/CUDAGuard.h>
        at::cuda::CUDAGuard g; cudaStream_t s = at::cuda::getCurrentCUDAStream(); Context c;
        c10::cuda::compat::exp(x);"""
    assert translated(text, dictionary).split() == [
        *("#include", "<ATen/hip/impl/HIPGuardImplMasqueradingAsCUDA.h>", "at::hip::HIPGuardMasqueradingAsCUDA", "g;"),
        *("hipStream_t", "s", "=", "at::hip::getCurrentHIPStreamMasqueradingAsCUDA();", "Context", "c;"),
        "c10::hip::compat::exp(x);",
    ]
    assert snapshot(root) == before


def test_wave_size_constants_are_bridged_only_where_they_were_lost(real_machine):
    text = "#define W warpSize\nconstexpr int a = HIPCUB_WARP_THREADS, b = __AMDGCN_WAVEFRONT_SIZE;"
    old = replace(real_machine.rocm, hip_version=(6, 4), clang_version=(19,))
    assert translated(text, Dictionary(old, None)) == text
    new = replace(real_machine.rocm, hip_version=(7, 2), clang_version=(22,))
    assert translated(text, Dictionary(new, None)) == (
        "#define W ROCMBUILD_DEVICE_WARP_SIZE\nconstexpr int a = HIPCUB_DEVICE_WARP_THREADS, b = ROCMBUILD_WARP_SIZE;"
    )


def test_rocms_hipify_is_asked_where_there_is_one(real_machine):
    assert hipify.find_perl(real_machine.rocm.root), "hipify-perl is part of the test toolchain"
    assert spelling.hip_name("cudaErrorInvalidPtx", real_machine.rocm.include_dir) is None
    # It would make the second one FNUZ, which holds other numbers in the same bits.
    text = "cudaErrorInvalidPtx; __nv_fp8_e4m3 x;"
    assert translated(text, Dictionary(real_machine.rocm, None)) == "hipErrorInvalidKernelFile; __hip_fp8_e4m3 x;"


def test_names_from_headers_agree_with_torchs_table(real_machine):
    table = hipify.read_torch_tables(hipify.torch_tables(real_machine.torch.root))
    runtime = {old: new for old, new in table.items() if re.fullmatch(r"cuda[A-Z]\w+", old)}
    ours = {old: spelling.hip_name(old, real_machine.rocm.include_dir) for old in runtime}
    answered = {old: new for old, new in ours.items() if new}
    assert len(answered) > 400
    assert sum(new == runtime[old] for old, new in answered.items()) > 0.95 * len(answered)


@pytest.mark.parametrize(
    ("mask", "bridged"), [("0xffffffff", True), ("full", True), ("__activemask()", False), ("~0ULL", False)]
)
def test_a_mask_that_is_plainly_wide_needs_no_bridge(mask, bridged):
    _, traits = bridges.apply(f"x = __shfl_xor_sync({mask}, x, 1);", bridges.Releases((7, 2), (22,), None))
    assert bool(bridges.header_defines(traits, ())) == bool(list(bridges.notes(traits))) == bridged
