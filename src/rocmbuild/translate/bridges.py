"""Bridges what has drifted between CUDA, ROCm releases and torch releases, where the meaning is sure to stay."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from rocmbuild.machine import Version


@dataclass(frozen=True)
class Releases:
    hip: Version
    clang: Version
    torch_hipify: int | None  # its generation, for code that uses torch


@dataclass(frozen=True)
class _Bridge:
    """A rewrite of code that holds `word`, made under the releases that need it."""

    word: str
    needed: Callable[[Releases], bool]
    apply: Callable[[str], str]
    note: str


_FREE_WARP_SIZE = re.compile(r"(?<![\w.])(?<!->)(?<!::)warpSize\b")
_OWN_WARP_SIZE = re.compile(r"\b(?:int|unsigned|auto|long|short|\w+_t|define|ifn?def)[ \t]+warpSize\b")
_NEEDS_CONSTANT = re.compile(
    r"\#[ \t]*define|\b(?:constexpr|static_assert|enum|template|__launch_bounds__|__shared__)\b"
    r"|\bconst\b[^=;(]*=[^;.]*;|\w\s*<[^<>;{}]*warpSize[^<>;{}]*>|\w[ \t]+\w+\[[^\]]*warpSize"
)


def _constant_warp_size(code: str) -> str:
    if _OWN_WARP_SIZE.search(code):
        return code
    lines = code.split("\n")
    for index, line in enumerate(lines):
        if "warpSize" in line and _NEEDS_CONSTANT.search(line):
            lines[index] = _FREE_WARP_SIZE.sub("ROCMBUILD_DEVICE_WARP_SIZE", line)
    return "\n".join(lines)


def _renaming(pattern: str, replacement: str) -> Callable[[str], str]:
    return lambda code: re.sub(pattern, replacement, code)


_VECTOR = r"\s*(?:const\s+)?(?:u?(?:char|short|int|long|longlong)|float|double)[1-4](?:\s+const)?[\s&]+\w+\s*"
_REAL = r"\s*(?:const\s+)?(?:float|double)\s+\w+\s*"
# Functions that CUDA code defines for itself, and that clash with HIP's own or with those of C++20's <math.h>.
_CLASHING = {
    "operator": rf"\s*(?:(?:[*/]|[-+*/]=)\s*\({_VECTOR},|-\s*\(){_VECTOR}",
    "atomic": rf"(?:Add|Min|Max)\s*\(\s*(?:float|double)\s*\*[\w\s]+,{_REAL}",
    "lerp": rf"\s*\({_REAL},{_REAL},{_REAL}",
}


def _preferring(signature: str) -> Callable[[str], str]:
    """Mark such definitions as another overload, and the one for clang to choose when two match equally well."""

    def mark(match: re.Match[str]) -> str:
        follows_type = re.search(r"(?:\w\s+|&\s*)\Z", match.string[max(0, match.start() - 80) : match.start()])
        return f'__attribute__((enable_if(1, ""))) {match[0]}' if follows_type else match[0]

    return lambda code: re.sub(signature + r"\)[\s\uf8ff]*\{", mark, code)


_BRIDGES = [
    _Bridge(
        "warpSize",
        lambda releases: releases.hip >= (7,),
        _constant_warp_size,
        "`warpSize` is no constant from HIP 7 on; where one is needed, it is now the target's wave size",
    ),
    _Bridge(
        "HIPCUB_WARP_THREADS",
        lambda releases: releases.hip >= (7,),
        _renaming(r"(?<!define )\bHIPCUB_WARP_THREADS\b", "HIPCUB_DEVICE_WARP_THREADS"),
        "HIPCUB_WARP_THREADS is no constant from HIP 7 on; it is now HIPCUB_DEVICE_WARP_THREADS",
    ),
    _Bridge(
        "__AMDGCN_WAVEFRONT_SIZE",
        lambda releases: releases.clang >= (22,),
        _renaming(r"(?<!define )\b__AMDGCN_WAVEFRONT_SIZE(?:__)?\b", "ROCMBUILD_WARP_SIZE"),
        "this clang no longer defines __AMDGCN_WAVEFRONT_SIZE; it is now ROCMBUILD_WARP_SIZE",
    ),
    _Bridge(
        "MasqueradingAsCUDA",
        lambda releases: (releases.torch_hipify or 0) >= 2,
        _renaming(
            r"\bhip::(Optional|get(?:Current|Default)|setCurrent|)HIP(Stream|Guard|(?:Multi)?StreamGuard)"
            r"MasqueradingAsCUDA\b",
            r"cuda::\1CUDA\2",
        ),
        "this torch keeps its CUDA names on ROCm; the ...MasqueradingAsCUDA names now use those",
    ),
    _Bridge(
        "AT_DISPATCH_",
        lambda releases: releases.torch_hipify is not None,
        _renaming(r"(\bAT_DISPATCH_\w+\s*\([^\"(){};\uf8ff]*(?:\.|->))type(?=\(\)\s*,)", r"\1scalar_type"),
        "torch's AT_DISPATCH macros no longer take a tensor's type(); they now get its scalar_type()",
    ),
    *(
        _Bridge(
            word,
            lambda _: True,
            _preferring(word + rest),
            "it defines vector operators, atomics or `lerp` that HIP or C++20 has too; its own are used",
        )
        for word, rest in _CLASHING.items()
    ),
]

_SYNC_CALL = r"__(?:shfl(?:_up|_down|_xor)?_sync|(?:ballot|any|all)_sync|syncwarp)\s*\("
_WIDE_MASK = r"(?:__activemask\s*\(\s*\)|~?\d\w*(?i:ull))\s*[,)]"
_TRAITS = {
    "masks": re.compile(rf"{_SYNC_CALL}\s*(?!{_WIDE_MASK})[^\s)]"),
    # An overload for one of torch's types is no port: it calls the real function, with the mask that it was given.
    "own masks": re.compile(
        _SYNC_CALL + r"\s*(?:const\s+)?(?:unsigned|u?int\w*)(?:\s+int)?\s+\w+\s*[,)](?!\s*(?:const\s+)?(?:at|c10)::)"
    ),
}
# Signs that the code adapts to the hardware's wave size. With none, it takes a warp to be CUDA's 32 lanes.
_KNOWS_WAVES = re.compile(
    r"warpSize|(?:ROCMBUILD|ROCM|C10)_\w*WARP_SIZE|WAVEFRONT|wavefront|HIPCUB_\w*WARP|warp_size\s*\(|__lane_id|LaneId"
    r"|__activemask|__ballot\s*\(|(?:[wW]arp|WARP|[wW]ave|WAVE)\w*\W{1,4}64\b"
)

# HIP does not define the macro, so such code silently falls away, where CUDA would have kept it for any recent GPU.
_ONLY_FOR_NEWER_CUDA = re.compile(
    r"(?m)^[ \t]*\#[ \t]*if\b[^\n!|]*\b__CUDA_ARCH__\)?\s*>=?\s*[1-7]\d\d\b[^\n|]*\n"
    r"(?:(?![ \t]*\#[ \t]*(?:if|el|endif)).*\n)+[ \t]*\#[ \t]*endif"
)
LOSES_CODE = "loses code"


def apply(code: str, releases: Releases) -> tuple[str, set[str]]:
    """The bridged code, and its traits: the bridges that it took, and how it treats warps."""
    traits = {name for name, pattern in _TRAITS.items() if "sync" in code and pattern.search(code)}
    if _KNOWS_WAVES.search(code):
        traits.add("knows waves")
    if "__CUDA_ARCH__" in code and _ONLY_FOR_NEWER_CUDA.search(code) and not re.search("ROCM|__HIP_", code):
        traits.add(LOSES_CODE)
    for bridge in _BRIDGES:
        if bridge.word in code and bridge.needed(releases) and (bridged := bridge.apply(code)) != code:
            code = bridged
            traits.add(bridge.word)
    return code, traits


def _takes_masks(traits: set[str]) -> bool:
    return "masks" in traits and "own masks" not in traits


def notes(traits: set[str]) -> Iterator[str]:
    yield from dict.fromkeys(bridge.note for bridge in _BRIDGES if bridge.word in traits)
    if _takes_masks(traits):
        meaning = "the whole wave" if "knows waves" in traits else "the caller's own 32 lanes, also in a wave of 64"
        yield f"HIP's *_sync functions want 64-bit masks; a 32-bit mask now stands for {meaning}"


def header_defines(traits: set[str], flags: Iterable[str]) -> list[str]:
    """The macros that switch on the parts of `cuda_warps.h` that this code needs. None if it needs no part."""
    defines = ["ROCMBUILD_BRIDGE_WARP_SIZE"] if "warpSize" in traits else []
    if _takes_masks(traits):
        knows_waves = "knows waves" in traits or any(map(_KNOWS_WAVES.search, flags))
        defines.append("ROCMBUILD_BRIDGE_MASKS")
        defines += [] if knows_waves else ["ROCMBUILD_BRIDGE_32_LANES"]
    return defines
