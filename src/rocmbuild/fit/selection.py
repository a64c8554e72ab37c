"""Select the targets: those named or those present, less what the compiler or an extension cannot take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from rocmbuild.errors import Findings, Problem
from rocmbuild.fit.platforms import CUDA_LIST
from rocmbuild.fit.present import present_targets, warn_of_uncovered
from rocmbuild.machine import Machine, dotted
from rocmbuild.project.model import Extension
from rocmbuild.settings import DECLARATIONS, Given, Settings, value_or
from rocmbuild.targets import Item, Platform, Support, Target, merged, read_items
from rocmbuild.user_flags import fixed_warp_size

_PRESENT = "a GPU of this machine"
_GENERIC_RUNTIME = (6, 4)  # the first HIP that loads generic targets


@dataclass(frozen=True)
class Wanted:
    target: Target
    origin: str
    group: str = ""  # a family, or the GPUs present: one of these may be left out as long as another stays

    def __str__(self) -> str:
        return f"{self.target.id} ({self.origin})"


def requested_items(settings: Settings, machine: Machine, findings: Findings) -> list[Item] | None:
    """The entries of the `targets` setting; None if they cannot be read."""
    given = settings.targets
    if not given:
        return []
    if value_or(settings.platform, "") == "cuda" and given.origin in DECLARATIONS["targets"].ecosystem:
        findings.note(f"ignoring {given.origin}, because the platform is cuda")
        return []
    with findings.collecting():
        return read_items(given.value, given.origin, also_known=machine.rocm.processors if machine.rocm else ())
    return None


def select_targets(
    settings: Settings, items: list[Item], platform: Given[Platform], machine: Machine, findings: Findings
) -> list[Wanted]:
    origin = settings.targets.origin if settings.targets else ""
    if platform.value == "cuda" and not items and (text := machine.environment.get(CUDA_LIST, "").strip()):
        origin, items = CUDA_LIST, _cuda_list(text, findings)
        if not items:
            return []
    wanted = []
    for item in items or [Item("native", ())]:
        if item.is_native:
            present = present_targets(platform.value, origin if items else "", machine, findings)
            wanted += [Wanted(target, _PRESENT, _PRESENT) for target in present]
        elif item.family:
            findings.note(f"{item.text} in {origin} stands for {', '.join(target.id for target in item.targets)}")
            wanted += [Wanted(target, f"from {item.text} in {origin}", item.text) for target in item.targets]
        else:
            wanted += [Wanted(target, f"from {origin}") for target in item.targets]
    wanted = [each for each in wanted if each.target.platform == platform.value]  # the rest have been refused
    if wanted and items and not any(item.is_native for item in items):
        warn_of_uncovered([each.target for each in wanted], origin, platform.value, machine, findings)
    return _keep(wanted, lambda each: _beyond_toolchain(each, machine), findings)


def supported_by(
    extension: Extension, wanted: list[Wanted], machine: Machine, findings: Findings
) -> tuple[Target, ...]:
    """The targets that one extension is built for."""
    support, width = None, fixed_warp_size(extension)
    if extension.supported_targets:
        with findings.collecting():
            known = machine.rocm.processors if machine.rocm else ()
            support = Support.read(extension.supported_targets, f"supported-targets of {extension.name}", known)

    def objection(each: Wanted) -> Problem | None:
        fix = "\n".join(filter(None, ["build for other targets (ROCMBUILD_TARGETS)", extension.advice]))
        if support and not support.admits(each.target):
            listed = ", ".join(extension.supported_targets)
            return Problem(f"{extension.name} does not support {each}; it supports {listed}", fix)
        if width and width != each.target.warp_size:
            what = f"{extension.name} needs {width} lanes in a wave, but {each} has {each.target.warp_size}"
            return Problem(what, f"{fix},\nor make the code use ROCMBUILD_WARP_SIZE in place of a fixed width")
        return None

    kept = _keep(wanted, objection, findings, optional=extension.optional)
    if wanted and not kept and extension.optional:
        findings.warn(f"leaving out the optional {extension.name}: it supports none of the targets")
    return merged((each.target for each in kept), findings)


def _keep(
    wanted: list[Wanted], objection: Callable[[Wanted], Problem | None], findings: Findings, *, optional: bool = False
) -> list[Wanted]:
    """Those that meet no objection. Losing one that was asked for by name, or a whole group, is a problem."""
    objections = {each: objection(each) for each in wanted}
    kept = [each for each in wanted if not objections[each]]
    for each, problem in objections.items():
        if problem and (optional or (each.group and any(other.group == each.group for other in kept))):
            fix = "hide that GPU when you run, with HIP_VISIBLE_DEVICES" if each.group == _PRESENT and kept else ""
            findings.warn(f"not building for {each.target.id}: {problem.what}", fix)
        elif problem:
            findings.add_problems([problem])
    return kept


def _cuda_list(text: str, findings: Findings) -> list[Item]:
    with findings.collecting():
        items = read_items(text, CUDA_LIST, cuda=True)
        if all(target.platform == "cuda" for item in items for target in item.targets):
            return items
        findings.refuse(f"{CUDA_LIST} is {text!r}, which has AMD targets", "name those in ROCMBUILD_TARGETS")
    return []


def _beyond_toolchain(each: Wanted, machine: Machine) -> Problem | None:
    target = each.target
    if target.platform == "cuda":
        cuda = machine.cuda
        if cuda and cuda.processors and target.id.rstrip("af") not in cuda.processors:
            what = f"nvcc {dotted(cuda.version)} in {cuda.root} cannot compile for {each}"
            return Problem(what, "leave it out, or set CUDA_HOME to a toolkit that has it")
        return None
    rocm = machine.rocm
    if rocm and rocm.processors and target.processor not in rocm.processors:
        compiler = f"clang {dotted(rocm.clang_version)} (HIP {dotted(rocm.hip_version)}, in {rocm.root})"
        retired = target.processor in ("gfx940", "gfx941")
        fix = "write gfx942, which replaced it" if retired else "leave it out, or set ROCM_PATH to a newer ROCm"
        return Problem(f"{compiler} cannot compile for {each}", fix)
    if rocm and target.is_generic and machine.oldest_hip < _GENERIC_RUNTIME:
        what = f"the HIP {dotted(machine.oldest_hip)} runtime cannot load {each}"
        cause = f"generic targets need HIP {dotted(_GENERIC_RUNTIME)} or newer, in the toolchain and in torch"
        return Problem(what, f"name the processors: {', '.join(target.members)}", cause)
    return None
