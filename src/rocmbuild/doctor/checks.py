"""Run the checks that a build would, as far as they need no project and no compile."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from rocmbuild.detect import detect
from rocmbuild.errors import BuildError, Findings, Problem
from rocmbuild.fit.platforms import choose_platform
from rocmbuild.fit.selection import requested_items, select_targets
from rocmbuild.fit.toolchain import check_toolchain, check_torch, pass_on
from rocmbuild.machine import Machine, Rocm
from rocmbuild.preflight.causes import missing_cxx_library_fix
from rocmbuild.preflight.headers import absent_libraries, python_header_problems
from rocmbuild.probes.clang import has_cxx
from rocmbuild.probes.packages import rocm_fix, rocm_libraries
from rocmbuild.probes.system import System
from rocmbuild.settings import DECLARATIONS, Request, Settings
from rocmbuild.targets import Platform, Target, merged
from rocmbuild.wheel.installed import stale_problems


@dataclass(frozen=True)
class Report:
    machine: Machine
    platform: Platform
    targets: tuple[Target, ...]  # what a build would be for
    findings: Findings  # a problem stops most builds; a warning, only some


def examine(request: Request, system: System | None = None) -> Report:
    findings = Findings()
    settings = _readable_settings(request, findings)
    try:
        machine = detect(settings, Findings(), all_gpus=True, system=system)
    except BuildError as error:
        findings.add_problems(error.problems)
        machine = detect(replace(settings, python=None), Findings(), all_gpus=True, system=system)

    items = requested_items(settings, machine, findings)
    platform = choose_platform(settings, items or [], machine, bool(machine.torch), findings)
    check_toolchain(platform.value, machine, findings)
    if not (settings.platform or items or machine.gpus):  # nothing rules ROCm out
        pass_on("rocm", machine, findings)
    pass_on("cxx", machine, findings)
    pass_on("gpus", machine, findings)

    about_torch, about_targets = Findings(), Findings()
    check_torch(platform, machine, about_torch)
    wanted = select_targets(settings, items, platform, machine, about_targets) if items is not None else []
    # Without torch or a GPU, a machine can still build: for ctypes, or for named targets.
    _merge(about_torch, findings, serious=bool(machine.torch or machine.problems.get("torch")))
    _merge(about_targets, findings, serious=bool(items or machine.gpus))

    _warn(python_header_problems(machine), findings)
    if platform.value == "rocm" and machine.rocm:
        _check_rocm_extras(machine, machine.rocm, findings)
    findings.add_problems(stale_problems(machine))
    return Report(machine, platform.value, merged((each.target for each in wanted), findings), findings)


def _readable_settings(request: Request, findings: Findings) -> Settings:
    """A bad setting is one more problem to report, and must not hide the good ones."""
    with findings.collecting():
        return request.settings()
    values = {}
    for declaration in DECLARATIONS.values():
        name, variables = declaration.attribute, (declaration.variable, *declaration.ecosystem)
        environment = {variable: request.environment.get(variable, "") for variable in variables}
        with suppress(BuildError):
            values[name] = getattr(Request({name: request.command_line.get(name)}, {}, environment).settings(), name)
    return Settings(**values)


def _merge(found: Findings, findings: Findings, *, serious: bool) -> None:
    if serious:
        findings.add_problems(found.problems)
    _warn([*([] if serious else found.problems), *found.warnings], findings)


def _warn(problems: Iterable[Problem], findings: Findings) -> None:
    findings.add_warnings(problem for problem in problems if problem not in findings.problems)


def _check_rocm_extras(machine: Machine, rocm: Rocm, findings: Findings) -> None:
    gcc = rocm.gcc_dir or rocm.default_gcc
    if gcc and not has_cxx(gcc):
        findings.refuse(
            f"the GCC in {gcc}, which HIP's compiler uses, has no C++ headers", missing_cxx_library_fix(machine)
        )
    absent = [name for name in absent_libraries(rocm) if rocm_libraries()[name].get("torch")]
    if absent and machine.torch:
        what = f"the ROCm in {rocm.root} lacks headers that many torch extensions need: {', '.join(absent)}"
        findings.warn(what, rocm_fix(absent, rocm.kind, machine.distribution))
