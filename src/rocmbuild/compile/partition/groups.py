"""Decides which kernels go together."""

from __future__ import annotations

import math
from bisect import bisect
from collections import Counter
from itertools import accumulate, pairwise

from .module import Module

# A module of n times this weight gets the square root of n parts: more parts repeat more shared work.
_WEIGHT_OF_ONE_PART = 500
# Called code is simplified once, before it is inlined, and library wrappers then all but vanish.
_CALLED_CODE_DISCOUNT = 8
_WORTH_OF_SHARING = 4  # how far a cut may move, in weight, for each instruction that it then need not repeat


def weights(module: Module) -> list[int]:
    """A guess at what each kernel costs to compile, in instructions."""
    known: dict[bytes, int] = {}

    def called(name: bytes) -> int:
        if name not in known:
            known[name] = 0  # for a recursive call
            calls = module.references.get(name, Counter()).items()
            known[name] = sum(count * (module.lengths.get(callee, 0) + called(callee)) for callee, count in calls)
        return known[name]

    return [module.lengths[kernel] + called(kernel) // _CALLED_CODE_DISCOUNT for kernel in module.kernels]


def novelties(module: Module) -> list[int]:
    """For each kernel, the instructions that it calls and no kernel before it does."""
    seen: set[bytes] = set()

    def unseen(name: bytes) -> int:
        callees = module.references.get(name, Counter()).keys() - seen
        seen.update(callees)
        return sum(module.lengths.get(callee, 0) + unseen(callee) for callee in callees)

    return [unseen(kernel) for kernel in module.kernels]


def group(weights: list[int], novelties: list[int], most: int) -> list[list[int]]:
    """Cut the kernels into runs of about equal weight, and deal those out.

    Neighbours are instances of one template, and what they both call is optimised again if a cut falls between them.
    So a cut moves a little to fall before a kernel that brings new code. Weights cannot see how far loops unroll, so
    where there are many parts, each takes several runs from all over the file.
    """
    before = [0, *accumulate(weights)]
    count = max(1, min(most, len(weights), math.isqrt(before[-1] // _WEIGHT_OF_ONE_PART)))
    runs = count * max(1, count // 8)
    step = before[-1] / runs

    def cut_near(place: float) -> int:
        first, last = bisect(before, place - step / 2) - 1, bisect(before, place + step / 2)
        near = range(max(first, 0), min(last + 1, len(weights)))
        return max(near, key=lambda index: novelties[index] * _WORTH_OF_SHARING - abs(before[index] - place))

    cuts = sorted({0, len(weights), *(cut_near(run * step) for run in range(1, runs))})
    groups: list[list[int]] = [[] for _ in range(count)]
    for run, (start, end) in enumerate(pairwise(cuts)):
        groups[run % count] += range(start, end)
    return [members for members in groups if members]
