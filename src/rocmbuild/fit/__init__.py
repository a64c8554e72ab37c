"""Decide what this machine will build: the platform, the targets of each extension, and what is left out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rocmbuild.errors import Findings
from rocmbuild.fit.platforms import choose_platform
from rocmbuild.fit.selection import Wanted, requested_items, select_targets, supported_by
from rocmbuild.fit.toolchain import check_toolchain, check_torch, pass_on
from rocmbuild.flags import uses_gpu
from rocmbuild.machine import Machine
from rocmbuild.project.model import Extension
from rocmbuild.settings import Settings
from rocmbuild.targets import Platform, Target, merged

__all__ = ["Fit", "choose", "fit"]


@dataclass(frozen=True)
class Fit:
    platform: Platform | None  # None when nothing is built for a GPU
    targets: tuple[Target, ...]  # those of all the extensions together
    extensions: tuple[tuple[Extension, tuple[Target, ...]], ...]


def choose(
    settings: Settings, machine: Machine, findings: Findings, needs_torch: bool
) -> tuple[Platform, tuple[Target, ...]]:
    """The platform and the targets, for a caller that does not know the extensions. Problems go to `findings`."""
    items = requested_items(settings, machine, findings)
    platform = choose_platform(settings, items or [], machine, needs_torch, findings)
    if needs_torch:
        check_torch(platform, machine, findings)
    check_toolchain(platform.value, machine, findings)
    wanted = select_targets(settings, items, platform, machine, findings) if items is not None else []
    return platform.value, merged((each.target for each in wanted), findings)


def fit(extensions: Sequence[Extension], settings: Settings, machine: Machine, findings: Findings) -> Fit:
    """Check the extensions against the machine. Problems go to `findings`, and the result is then incomplete."""
    kept = list(extensions)
    on_gpu = [each for each in kept if uses_gpu(each)]
    # ROCm's clang can stand in for a host compiler that is missing, but not for one that the user named.
    if not machine.rocm or any(machine.environment.get(name) for name in ("CXX", "CC")):
        kept = _require(kept, lambda _: True, findings, lambda found: pass_on("cxx", machine, found))
    if not on_gpu:
        kept = _require(kept, lambda each: each.torch, findings, lambda found: check_torch(None, machine, found))
        return Fit(None, (), tuple((each, ()) for each in kept))

    items = requested_items(settings, machine, findings)
    platform = choose_platform(settings, items or [], machine, any(each.torch for each in on_gpu), findings)
    kept = _require(kept, lambda each: each.torch, findings, lambda found: check_torch(None, machine, found))
    kept = _require(
        kept, lambda each: each.torch and uses_gpu(each), findings, lambda found: check_torch(platform, machine, found)
    )
    kept = _require(kept, uses_gpu, findings, lambda found: check_toolchain(platform.value, machine, found))

    wanted: list[Wanted] = []
    if items is not None and any(each.has_device_code for each in kept):
        found = Findings()
        wanted = select_targets(settings, items, platform, machine, found)
        # Someone with ROCm torch and a toolchain wants the kernels, and a warning would be hidden by their installer.
        may_skip = not items and not (machine.rocm and machine.torch and machine.torch.flavour == "rocm")
        kept = _settle(kept, lambda each: each.has_device_code, found, findings, may_skip=may_skip)

    fitted = [(each, supported_by(each, wanted, machine, findings) if each.has_device_code else ()) for each in kept]
    fitted = [(each, targets) for each, targets in fitted if targets or not (each.has_device_code and each.optional)]
    used = merged((target for _, targets in fitted for target in targets), Findings())
    return Fit(platform.value if any(uses_gpu(each) for each, _ in fitted) else None, used, tuple(fitted))


def _require(
    extensions: list[Extension],
    needs: Callable[[Extension], bool],
    findings: Findings,
    check: Callable[[Findings], None],
) -> list[Extension]:
    """Run a check if some extension needs what it checks, and return the extensions that are still to be built."""
    found = Findings()
    if any(map(needs, extensions)):
        check(found)
    return _settle(extensions, needs, found, findings, may_skip=True)


def _settle(
    extensions: list[Extension],
    needs: Callable[[Extension], bool],
    found: Findings,
    findings: Findings,
    *,
    may_skip: bool,
) -> list[Extension]:
    """What a check found stops the build, unless every extension that it touches is optional."""
    touched = [each for each in extensions if needs(each)]
    if found.problems and may_skip and all(each.optional for each in touched):
        names = ", ".join(each.name for each in touched)
        for problem in found.problems:
            findings.warn(f"leaving out the optional {names}: {problem.what}", problem.fix, problem.cause)
        return [each for each in extensions if not needs(each)]
    findings.add_problems(found.problems)
    findings.add_warnings(found.warnings)
    for note in found.notes:
        findings.note(note)
    return extensions
