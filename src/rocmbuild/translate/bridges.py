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
]

_SYNC_CALL = r"__(?:shfl(?:_up|_down|_xor)?_sync|(?:ballot|any|all)_sync|syncwarp)\s*\("
_TRAITS = {
    "masks": re.compile(_SYNC_CALL + r"\s*[^\s)]"),
    "own masks": re.compile(_SYNC_CALL + r"\s*(?:const\s+)?(?:unsigned|u?int\w*)(?:\s+int)?\s+\w+\s*[,)]"),
}
# Signs that the code adapts to the hardware's wave size. With none, it takes a warp to be CUDA's 32 lanes.
_KNOWS_WAVES = re.compile(
    r"warpSize|(?:ROCMBUILD|ROCM|C10)_\w*WARP_SIZE|WAVEFRONT|wavefront|HIPCUB_\w*WARP|warp_size\s*\(|__lane_id|LaneId"
    r"|__activemask|__ballot\s*\(|(?:[wW]arp|WARP|[wW]ave|WAVE)\w*\W{1,4}64\b"
)


def apply(code: str, releases: Releases) -> tuple[str, set[str]]:
    """The bridged code, and its traits: the bridges that it took, and how it treats warps."""
    traits = {name for name, pattern in _TRAITS.items() if "sync" in code and pattern.search(code)}
    if _KNOWS_WAVES.search(code):
        traits.add("knows waves")
    for bridge in _BRIDGES:
        if bridge.word in code and bridge.needed(releases) and (bridged := bridge.apply(code)) != code:
            code = bridged
            traits.add(bridge.word)
    return code, traits


def _takes_masks(traits: set[str]) -> bool:
    return "masks" in traits and "own masks" not in traits


def notes(traits: set[str]) -> Iterator[str]:
    yield from (bridge.note for bridge in _BRIDGES if bridge.word in traits)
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
