"""The libraries of ROCm, CUDA and torch, by name, and which of them a compiled library leans on."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rocmbuild.binary.dynamic import Import


def _names(*names: str) -> re.Pattern[str]:
    # auditwheel adds a hash to the name of each library that it copies.
    return re.compile(rf"lib(?:{'|'.join(names)})(?:-[0-9a-f]{{8}})?\.so(?:\.[0-9]+)*")


HIP_RUNTIME = _names("amdhip64")
ROCM = _names(
    *("amdhip64", "amd_comgr", "amd_smi", "hsa-runtime64", "hsakmt", "MIOpen", "rccl", "rocm-core", "rocm_smi64"),
    *("hiprtc(?:-builtins)?", "hiptensor", "rocprofiler-(?:register|sdk)", "roctracer64", "roctx64"),
    "(?:hip|roc)(?:blas|blaslt|fft|rand|solver|sparse|sparselt)",
)
CUDA = _names("cuda", "cudart", "cublas(?:Lt)?", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nccl", "nvrtc")
TORCH = _names("c10(?:_hip|_cuda)?", "torch(?:_cpu|_hip|_cuda|_python|_global_deps)?", "caffe2_nvrtc", "shm")
_OF_PLATFORM = {
    "rocm": _names("amdhip64", "c10_hip", "torch_hip"),
    "cuda": _names("cudart", "c10_cuda", "torch_cuda"),
}

# The distributions that those libraries belong in.
PLATFORM_DISTRIBUTION = re.compile(r"torch|rocm|(?:rocm[-_]sdk|nvidia)[-_].*|(?:pytorch[-_])?triton(?:[-_]rocm)?", re.I)

# A mangled name with one of torch's namespaces in it, and the C functions of its stable ABI.
_TORCH_CXX_SYMBOL = re.compile(r"_Z.*?(?:N[KO]?(?:2at|3c10|4c10d|6caffe2|5torch)[0-9]|THP)|THP[A-Z]")
_TORCH_C_SYMBOL = re.compile(r"aoti_torch_|torch_")


def is_torch_symbol(name: str) -> bool:
    return bool(_TORCH_CXX_SYMBOL.match(name) or _TORCH_C_SYMBOL.match(name))


def is_python_symbol(name: str) -> bool:
    return name.startswith(("Py", "_Py"))


def links_torch(needed: Iterable[str]) -> bool:
    return any(map(TORCH.fullmatch, needed))


def linked_platform(needed: Iterable[str]) -> str | None:
    return next((key for name in needed for key, names in _OF_PLATFORM.items() if names.fullmatch(name)), None)


def platform_of(target: str) -> str:
    return "cuda" if target.startswith(("sm_", "compute_")) else "rocm"


def torch_abi(imports: Iterable[Import]) -> str:
    """`stable` for a library that calls torch through its C interface alone, and otherwise `release`."""
    names = [symbol.name for symbol in imports]
    stable = any(map(_TORCH_C_SYMBOL.match, names)) and not any(map(_TORCH_CXX_SYMBOL.match, names))
    return "stable" if stable else "release"
