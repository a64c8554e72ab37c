"""The Plan: everything that a build will do, checked and frozen. Nothing after it reads the environment."""

from __future__ import annotations

import sysconfig
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from rocmbuild.errors import Findings, Problem
from rocmbuild.fit import fit
from rocmbuild.jobs import choose_jobs
from rocmbuild.linking import join_siblings
from rocmbuild.machine import Machine
from rocmbuild.project.model import Extension, Project
from rocmbuild.settings import Settings
from rocmbuild.targets import Platform, Target
from rocmbuild.user_flags import sort_flags
from rocmbuild.workspace import Workspace


@dataclass(frozen=True)
class PlannedExtension:
    extension: Extension  # with its flags as the compiler takes them; the sources are not translated yet
    targets: tuple[Target, ...]
    wheel_path: PurePosixPath
    links: tuple[str, ...] = ()  # the project's other extensions that it is linked against

    @property
    def shared_warp_size(self) -> int | None:
        """The wave size that host code may assume: that of all the targets, if they agree."""
        sizes = {target.warp_size for target in self.targets}
        return sizes.pop() if len(sizes) == 1 else None


@dataclass(frozen=True)
class Plan:
    workspace: Workspace
    project: Project
    settings: Settings
    machine: Machine
    platform: Platform | None  # None where nothing needs a GPU toolchain
    targets: tuple[Target, ...]
    extensions: tuple[PlannedExtension, ...]
    jobs: int
    environment: Mapping[str, str]
    notes: tuple[str, ...] = ()
    warnings: tuple[Problem, ...] = ()


def make_plan(
    workspace: Workspace,
    project: Project,
    settings: Settings,
    machine: Machine,
    environment: Mapping[str, str],
    findings: Findings,
) -> Plan:
    """Run every check, and raise all the problems together. The project's own sources are not compiled."""
    from rocmbuild import preflight, wave_size, wheel
    from rocmbuild.compile import check_tools
    from rocmbuild.wheel.tags import abi3_version

    _refuse_repeated_names(project, findings)
    fitted = fit(project.extensions, settings, machine, findings)
    stable_abi = False
    with findings.collecting():
        stable_abi = abi3_version(settings) is not None
    planned = []
    for extension, targets in fitted.extensions:
        extension = sort_flags(extension, fitted.platform, environment, findings)
        if stable_abi and extension.kind == "python":
            extension = replace(extension, limited_api=True)
        planned.append(PlannedExtension(extension, tuple(targets), _wheel_path(extension)))
    jobs = choose_jobs(settings, machine, [item.extension for item in planned], findings)
    ordered = join_siblings(planned, findings)
    plan = Plan(
        workspace, project, settings, machine, fitted.platform, fitted.targets, ordered, jobs, dict(environment)
    )
    wheel.check(plan, findings)
    wave_size.check(plan, findings)
    check_tools(plan, findings)
    preflight.check(plan, findings)
    findings.raise_problems()
    return replace(plan, notes=tuple(findings.notes), warnings=tuple(findings.warnings))


def _refuse_repeated_names(project: Project, findings: Findings) -> None:
    for name, count in Counter(extension.name for extension in project.extensions).items():
        if count > 1:
            findings.refuse(f"{count} extensions are named `{name}`", "give each its own name, or merge their sources")


def _wheel_path(extension: Extension) -> PurePosixPath:
    *package, module = extension.name.split(".")
    if extension.file_name:
        return PurePosixPath(*package, extension.file_name)
    if extension.kind == "library":
        return PurePosixPath(*package, f"lib{module}.so")
    suffix = ".abi3.so" if extension.limited_api else sysconfig.get_config_var("EXT_SUFFIX")
    return PurePosixPath(*package, module + suffix)
