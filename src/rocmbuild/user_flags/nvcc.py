"""Turn device flags, written for nvcc or hipcc, into nvcc's."""

from __future__ import annotations

import re
import shlex

from rocmbuild.user_flags.options import Option
from rocmbuild.user_flags.sorting import Sorted

_TRANSLATIONS = {
    "-fgpu-rdc": "-rdc=true",
    "-ffast-math": "--use_fast_math",
    "-Ofast": "-O3",
    "-fgpu-flush-denormals-to-zero": "--ftz=true",
    "-fcuda-flush-denormals-to-zero": "--ftz=true",
    "-ffp-contract=off": "--fmad=false",
    "-fgpu-default-stream=per-thread": "--default-stream=per-thread",
}
_CLANG_ONLY = re.compile(
    r"-mllvm|-Xclang|-Xarch_.*|-Xoffload-linker|-R.*|--?(offload|hip|gpu-max|gpu-use|rocm|parallel-jobs).*"
    r"|-f(no-)?(gpu|hip|cuda|offload|slp-vectorize|vectorize).*"
    r"|-m(no-)?(wavefrontsize.*|cumode|unsafe-fp-atomics|code-object-version=.*|printf-kind=.*|amdgpu.*|tgsplit|xnack)"
)
_FOR_HOST = re.compile(r"-f(?!template-|device-|orward-unknown|random-seed|orce-cl).*|-m(?!64).*|-W.*|-pthread|-pipe")
_NVCC_WARNINGS = re.compile(
    r"-W(no-deprecated-(gpu-targets|declarations)|default-stream.*|missing-launch.*|ext-lambda.*)"
)


def add_device_flags(flags: list[str], where: str, result: Sorted) -> None:
    for option in result.options(flags, where):
        if option.name in ("-rdc", "-dc", "--device-c"):
            result.device.append(f"-rdc={option.value or 'true'}")
        elif option.name in _TRANSLATIONS:
            result.translate(option, _TRANSLATIONS[option.name])
        elif option.name == "-Xarch_host":
            _for_host(option, option.value or "", result)
        elif _CLANG_ONLY.fullmatch(option.name):
            result.record("dropped, as only HIP's compiler has them", option)
        elif option.value is None and _FOR_HOST.fullmatch(option.name) and not _NVCC_WARNINGS.fullmatch(option.name):
            _for_host(option, option.name, result)
        else:
            result.device += option.words


def _for_host(option: Option, flag: str, result: Sorted) -> None:
    # nvcc splits this value at commas, and hands it to a shell.
    result.translate(option, "-Xcompiler", shlex.quote(flag).replace(",", "\\,"))
