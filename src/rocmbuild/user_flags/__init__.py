"""Sort out the flags that a project and the environment bring, so that each reaches only the tool that takes it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from rocmbuild.errors import Findings
from rocmbuild.project.model import HOST_SUFFIXES, Extension
from rocmbuild.targets import Platform
from rocmbuild.user_flags import hip, nvcc
from rocmbuild.user_flags.options import Option, split_variable
from rocmbuild.user_flags.sorting import INCLUDE_OPTIONS, Sorted

__all__ = ["VARIABLES", "fixed_warp_size", "sort_flags"]

_HIP_VARIABLES = ("HIPFLAGS", "HIPCC_COMPILE_FLAGS_APPEND")
VARIABLES = ("CPPFLAGS", "CFLAGS", "CXXFLAGS", "LDFLAGS", *_HIP_VARIABLES, "HIPCC_LINK_FLAGS_APPEND")

# Inherited flags are written for the distribution's GCC. These are the ones that clang is sure to take as well.
_SAFE_FOR_CLANG = re.compile(
    r"-[DU].*|-m(arch|tune|branch-protection)=.*|-m(no-)?(avx|sse|fma|f16c|bmi).*|-fcf-protection.*|-fno-plt"
    r"|-fstack-(protector.*|clash-protection)|-f(no-)?(omit-frame-pointer|strict-aliasing)|-fwrapv|-g[0-3]?"
)
# GCC's link-time objects cannot be linked together with clang's.
_LINK_TIME = re.compile(r"-flto.*|-f(no-)?fat-lto-objects|-fuse-linker-plugin")


def sort_flags(
    extension: Extension, platform: Platform | None, environment: Mapping[str, str], findings: Findings
) -> Extension:
    """The extension with its flags as the platform's compiler takes them. Every change is noted in `findings`.

    `host_flags` are for C and C++ files, and `device_flags` for both passes over a .cu or .hip file.
    """
    result = Sorted(findings)
    on_gpu = platform if extension.has_device_code else None
    for option in _inherited(extension, environment, result):
        result.host += option.words
        if on_gpu and option.name in (*INCLUDE_OPTIONS, "-include"):
            result.device += hip.clang_words(option)
        elif on_gpu == "rocm" and _SAFE_FOR_CLANG.fullmatch("".join(hip.clang_words(option))):
            hip.add_to_host_pass(option, result)
        elif on_gpu and option.name in ("-D", "-U") and not hip.CPU_ONLY_MACRO.fullmatch(hip.clang_words(option)[0]):
            result.device.append(hip.clang_words(option)[0].replace(",", "\\,"))  # nvcc splits at a bare comma
    for option in result.options(extension.host_flags, f"the host flags of {extension.name}"):
        result.host += option.words
    if on_gpu:
        add = hip.add_device_flags if on_gpu == "rocm" else nvcc.add_device_flags
        add(list(extension.device_flags), f"the device flags of {extension.name}", result)
    link = [*extension.link_flags, *result.link, *_inherited_link_flags(environment, on_gpu, result)]
    if on_gpu == "rocm":
        result.link.clear()
        for variable in _HIP_VARIABLES:
            hip.add_device_flags(split_variable(environment.get(variable, "")), variable, result)
        link += result.link
        link = _settle_rdc(result.device, link)
    result.report(extension.name)
    return replace(
        extension,
        device_flags=tuple(result.device),
        host_flags=tuple(result.host),
        link_flags=tuple(link),
        warp_size=fixed_warp_size(extension) if platform == "rocm" else extension.warp_size,
    )


def fixed_warp_size(extension: Extension) -> int | None:
    """The one width that the code is written for, if it has one. HIP cannot run 64 lanes on a 32-lane GPU."""
    asks_for_64 = any("-mwavefrontsize64" in flag.split() for flag in extension.device_flags)
    return extension.warp_size or (64 if asks_for_64 else None)


def _inherited(extension: Extension, environment: Mapping[str, str], result: Sorted) -> Iterator[Option]:
    only_c = all(source.suffix == ".c" for source in extension.sources if source.suffix in HOST_SUFFIXES)
    language = "CFLAGS" if only_c and not extension.has_device_code else "CXXFLAGS"
    for variable in ("CPPFLAGS", language):
        # Fedora and Arch hide their macros behind -Wp.
        words = split_variable(environment.get(variable, ""))
        words = [part for word in words for part in (word.split(",")[1:] if re.match("-Wp,-[DU]", word) else [word])]
        for option in result.options(words, variable):
            if option.name == "-std":
                result.record(f"in {variable} ignored, because the project chooses the standard", option)
            elif extension.has_device_code and _LINK_TIME.fullmatch(option.name):
                result.record(f"in {variable} ignored, because two compilers share this link", option)
            else:
                yield option


def _inherited_link_flags(environment: Mapping[str, str], on_gpu: Platform | None, result: Sorted) -> Iterator[str]:
    for variable in ("LDFLAGS", "HIPCC_LINK_FLAGS_APPEND") if on_gpu == "rocm" else ("LDFLAGS",):
        for word in split_variable(environment.get(variable, "")):
            if on_gpu and (_LINK_TIME.fullmatch(word) or re.match(r"--?(specs|parallel-jobs|offload-arch)=", word)):
                result.record(f"in {variable} ignored, as they are for another linker", word)
            else:
                yield word


def _settle_rdc(device: list[str], link: list[str]) -> list[str]:
    """Leave `-fgpu-rdc` once in both lists or in neither, as the last word on it says, and no opposing flag."""
    switches = ("-fgpu-rdc", "-fno-gpu-rdc")
    wanted = [flag for flag in device if flag in switches][-1:] == ["-fgpu-rdc"]
    device[:] = [flag for flag in device if flag not in switches] + ["-fgpu-rdc"] * wanted
    return [flag for flag in link if flag not in switches] + ["-fgpu-rdc"] * wanted
