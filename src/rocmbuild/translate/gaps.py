"""Finds the CUDA functions that some code uses and HIP lacks. `cuda_gaps.h` supplies them, a part for each."""

from __future__ import annotations

import re
from collections.abc import Collection

from rocmbuild.translate.bridges import Releases

# Each part of the header, with the names that call for it, as they are after translation.
_PARTS = {
    "C_HEADERS": r"(?:FLT|DBL)_(?:MAX|MIN|EPSILON)|assert|mem(?:set|cpy)",
    "GRID_CONSTANT": r"__grid_constant__",
    "TRAP": r"__trap",
    "NANOSLEEP": r"__nanosleep",
    "CACHE_HINTS": r"__ld(?:ca|cg|cs|lu)|__st(?:cg|cs|wb)",
    "DP4A": r"__dp4a",
    "BFLOAT16": r"__float2bfloat162?_rn|__floats2bfloat162_rn",
    "KERNEL_POINTERS": r"hipFunc(?:SetAttribute|SetCacheConfig|GetAttributes)",
    "TORCH_SHUFFLES": r"__shfl(?:_up|_down|_xor)?(?:_sync)?",
}
_NAMES = re.compile("|".join(f"(?P<{part}>{names})" for part, names in _PARTS.items()))
_TILE_REDUCE = re.compile(r"\b(?:cg|cooperative_groups)::reduce\s*\(")
_OWN_GROUPS = re.compile(r"\bnamespace\s+cooperative_groups\s*\{")
_PREFIX = "ROCMBUILD_GAP_"


def traits(code: str, words: Collection[str], releases: Releases) -> set[str]:
    parts = {match.lastgroup for match in map(_NAMES.fullmatch, words) if match}
    if releases.torch_hipify is None:
        parts.discard("TORCH_SHUFFLES")
    if "reduce" in words and releases.hip < (7, 3) and _TILE_REDUCE.search(code):  # a later HIP may have its own
        parts.add("TILE_REDUCE")
    own = {"own groups"} if "cooperative_groups" in words and _OWN_GROUPS.search(code) else set()
    return own | {f"{_PREFIX}{part}" for part in parts}


def header_defines(found: set[str]) -> list[str]:
    """The macros that switch on the parts of `cuda_gaps.h` that an extension with these traits needs."""
    unwanted = {f"{_PREFIX}TILE_REDUCE"} if "own groups" in found else set()
    return sorted(trait for trait in found - unwanted if trait.startswith(_PREFIX))
