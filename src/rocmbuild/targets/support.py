"""Which targets an extension's `supported-targets` admits."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from rocmbuild.targets.facts import Target, compute_capability, family_members
from rocmbuild.targets.spelling import read_items


@dataclass(frozen=True)
class Support:
    """A read `supported-targets` list. Besides all that `targets` takes, it may say `rocm`, `cuda` or `sm_80+`."""

    targets: tuple[Target, ...] = ()
    all_amd: bool = False
    nvidia_from: int | None = None  # a compute capability

    @classmethod
    def read(cls, entries: Iterable[str], origin: str, also_known: Collection[str] = ()) -> Support:
        targets: list[Target] = []
        all_amd, floors = False, []
        for entry in entries:
            word = entry.strip().lower()
            if word in ("rocm", "amd", "hip"):
                all_amd = True
            elif floor := re.fullmatch(r"cuda|nvidia|sm_?([0-9]+)\+", word):
                floors.append(int(floor[1] or 0))
            else:
                for item in read_items(entry, origin, also_known=also_known):
                    targets += item.targets
                    targets += map(Target.of, family_members(item.text.lower()) if item.family else ())
        return cls(tuple(targets), all_amd, min(floors, default=None))

    def admits(self, target: Target) -> bool:
        if target.platform == "cuda":
            new_enough = self.nvidia_from is not None and compute_capability(target.id) >= self.nvidia_from
            return new_enough or any(each.id in (target.id, target.id.rstrip("af")) for each in self.targets)
        suffix = target.id.removeprefix(target.processor)
        return self.all_amd or all(
            any(each.runs_on(Target.of(member + suffix)) for each in self.targets) for member in target.members
        )
