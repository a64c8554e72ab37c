"""Which GPUs the code in a binary serves. Target names come from anyone's file, so they may be of any shape."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rocmbuild.targets import GENERICS, Target
from rocmbuild.wheel.runtimes import platform_of

_SPIRV = "amdgcnspirv"  # compiled by the runtime, for whichever GPU it finds


def in_order(targets: Iterable[str]) -> list[str]:
    """Each target once, the older first: gfx942 comes before gfx1100."""
    return sorted(set(targets), key=lambda name: (len(name), name))


def serves(built: str, wanted: str) -> bool:
    """Whether code for `built` answers a request for the target `wanted`."""
    return built == wanted or (platform_of(wanted) == "rocm" and runs_on(built, Target.of(wanted)))


def runs_on(built: str, gpu: Target) -> bool:
    if platform_of(built) != gpu.platform:
        return False
    if gpu.platform == "rocm":
        return built == _SPIRV or Target.of(built).runs_on(gpu)
    match = re.fullmatch(r"(sm|compute)_([0-9]+[af]?)", built)
    return bool(match and Target.of(f"sm_{match[2]}", ptx=match[1] == "compute").runs_on(gpu))


def processors_served(built: str) -> list[str]:
    """The processors that load this code, as the kernel driver names them. Empty if that cannot be told."""
    target = Target.of(built)
    if built == _SPIRV or (target.is_generic and target.processor not in GENERICS):
        return []
    return [member.partition("-")[0] for member in target.members]
