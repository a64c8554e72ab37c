"""HIP's names without a hipify tool: HIP respells CUDA regularly, and its headers say which respellings exist."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

_CUDA_WORD = re.compile(r"(?:make_|_*)(?:cu|CU|nv|NV)\w+")

# (CUDA's pattern, HIP's spellings from the likeliest, the folder whose headers must have the name)
_RULES = [
    (r"cudaDevAttr(\w+)", r"hipDeviceAttribute\1", "hip"),
    (r"cuda([A-Z]\w+)", r"hip\1 hip\1_t", "hip"),
    (r"CUDA_([RC]_\w+)", r"HIP_\1", "hip"),
    (r"CUDART_(\w+)", r"HIP_\1 HIPRT_\1", "hip"),
    (r"(?:__)?nv_((?:bfloat|fp\d|cvt_)\w+)", r"__hip_\1", "hip"),
    (r"__NV_(\w+)", r"__HIP_\1", "hip"),
    (r"(make_)?cu((?:Float|Double)?Complex\w*|C(?:add|sub|mul|div|abs|real|imag|onj|fma)f?)", r"\1hip\2", "hip"),
    (r"cu((?:Module|Ctx|Device|Stream|Event|Init|Driver)\w*?)(?:_v2)?", r"hip\1", "hip"),
    (r"CU(module|function|device|stream|event|deviceptr)", r"hip\1_t", "hip"),
    (r"nvrtc(\w+)", r"hiprtc\1", "hip"),
    (r"NVRTC(\w+)", r"HIPRTC\1", "hip"),
    *(
        rule
        for name in ("blasLt", "blas", "rand", "fft", "sparse", "solver")
        for rule in (
            (rf"cu{name}(\w*?)(?:_v2)?", rf"hip{name}\1", f"hip{name.lower()}"),
            (rf"CU{name.upper()}(_\w+)", rf"HIP{name.upper()}\1", f"hip{name.lower()}"),
        )
    ),
]

_IRREGULAR = {
    "__CUDACC__": "__HIPCC__",
    "CUDA_SUCCESS": "hipSuccess",
    "CUcontext": "hipCtx_t",
    "CUresult": "hipError_t",
    "cuDeviceGetCount": "hipGetDeviceCount",
    "cuGetErrorName": "hipDrvGetErrorName",
    "cuGetErrorString": "hipDrvGetErrorString",
    "cuLaunchKernel": "hipModuleLaunchKernel",
    "cuMemAlloc": "hipMalloc",
    "cuMemFree": "hipFree",
    "cuStreamCreate": "hipStreamCreateWithFlags",
    "cuEventCreate": "hipEventCreateWithFlags",
    "cudaDataType_t": "hipDataType",
    "cudaDevAttrMaxSharedMemoryPerBlockOptin": "hipDeviceAttributeSharedMemPerBlockOptin",
    "cudaDevAttrGlobalMemoryBusWidth": "hipDeviceAttributeMemoryBusWidth",
    "cudaDeviceAttr": "hipDeviceAttribute_t",
    "cudaError": "hipError_t",
    "cudaErrorCudartUnloading": "hipErrorDeinitialized",
    "cudaErrorNoKernelImageForDevice": "hipErrorNoBinaryForGpu",
    "cudaErrorMemoryAllocation": "hipErrorOutOfMemory",
    "cudaFreeHost": "hipHostFree",
    "cudaFuncCache": "hipFuncCache_t",
    "cudaHostAlloc": "hipHostMalloc",
    "cudaHostAllocDefault": "hipHostMallocDefault",
    "cudaHostAllocMapped": "hipHostMallocMapped",
    "cudaHostAllocPortable": "hipHostMallocPortable",
    "cudaHostAllocWriteCombined": "hipHostMallocWriteCombined",
    "cudaMallocHost": "hipHostMalloc",
    "cudaPointerAttributes": "hipPointerAttribute_t",
    "cudaThreadSynchronize": "hipDeviceSynchronize",
    "nv_half": "__half",
    "nv_half2": "__half2",
}

_HEADERS = [
    (r"cuda\.h|cuda_runtime\.h|device_launch_parameters\.h|device_atomic_functions\.h", "hip/hip_runtime.h"),
    (r"builtin_types\.h|(?:crt/)?host_defines\.h|sm_\d\d_(?:atomic_functions|intrinsics)\.h", "hip/hip_runtime.h"),
    (r"cuda_(?:runtime|profiler)_api\.h", "hip/hip_runtime_api.h"),
    (r"cuda_(fp16|bf16|fp8|fp6|fp4|texture_types|gl_interop)\.h", r"hip/hip_\1.h"),
    (r"(vector_types|math_constants|cooperative_groups)\.h", r"hip/hip_\1.h"),
    (r"vector_functions\.h", "hip/hip_vector_types.h"),
    (r"cooperative_groups/\w+\.h", "hip/hip_cooperative_groups.h"),
    (r"(channel_descriptor|device_functions|math_functions|(?:driver|library|texture)_types)\.h", r"hip/\1.h"),
    (r"cuComplex\.h", "hip/hip_complex.h"),
    (r"nvrtc\.h", "hip/hiprtc.h"),
    (r"cub/.*\.cuh", "hipcub/hipcub.hpp"),
    (r"thrust/system/cuda/(.*)", r"thrust/system/hip/\1"),
    (r"cublasLt\.h", "hipblaslt/hipblaslt.h"),
    (r"cu(blas|rand|fft|sparse|solver)(?:_v2|Dn)?\.h", r"hip\1/hip\1.h"),
    (r"curand_\w+\.h", "hiprand/hiprand_kernel.h"),
    (r"nccl\.h", "rccl/rccl.h"),
]


def looks_like_cuda(word: str) -> bool:
    return _CUDA_WORD.fullmatch(word) is not None


def hip_name(word: str, include_dir: Path) -> str | None:
    """HIP's name for `word`, if this install has one. A project's own `cudaCheck` has none, and so stays."""
    if word in _IRREGULAR:
        return _IRREGULAR[word]
    for pattern, spellings, library in _RULES:
        if match := re.fullmatch(pattern, word):
            declared = _declared(include_dir, library)
            for spelling in match.expand(spellings).split():
                if names := declared.get(spelling.lower()):  # the two differ in case: MultiProcessor, Multiprocessor
                    return spelling if spelling in names else min(names)
    return None


def hip_header(name: str) -> str:
    for pattern, replacement in _HEADERS:
        if match := re.fullmatch(pattern, name):
            return match.expand(replacement)
    return name


def libraries_present(include_dir: Path) -> list[str]:
    return sorted({library for _, _, library in _RULES if (include_dir / library).is_dir()})


@cache
def _declared(include_dir: Path, library: str) -> dict[str, set[str]]:
    """The HIP names in a library's headers, by their lower-case form."""
    declared: dict[str, set[str]] = {}
    for header in [*include_dir.glob(f"{library}/**/*.h"), *include_dir.glob(f"{library}-common/*.h")]:
        if header.name != "hip_prof_str.h":  # 700 KB that repeat the API's names
            code = re.sub(r"//[^\n]*|/\*.*?\*/", "", header.read_text("latin-1"), flags=re.DOTALL)
            for name in set(re.findall(r"\b(?:make_|__)?(?:hip|HIP)\w+", code)):
                declared.setdefault(name.lower(), set()).add(name)
    return declared
