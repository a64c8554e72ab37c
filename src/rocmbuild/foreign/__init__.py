"""Builds anyone's project: with rocmbuild where setuptools would, and otherwise with the project's own backend."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rocmbuild import build
from rocmbuild.detect import detect
from rocmbuild.errors import Findings, refusal, say
from rocmbuild.fit import choose
from rocmbuild.foreign.backend import Backend
from rocmbuild.foreign.build_system import BuildSystem, read_build_system
from rocmbuild.foreign.environment import BuildEnvironment
from rocmbuild.identity import Identity, identify
from rocmbuild.machine import Machine
from rocmbuild.plan import Plan
from rocmbuild.project.table import read_table
from rocmbuild.recipes import Recipe, apply, find_recipe
from rocmbuild.settings import Request, Settings, value_or
from rocmbuild.sources.kept import without_torch
from rocmbuild.targets import Platform, Target
from rocmbuild.variables import appended, build_variables, prepended
from rocmbuild.wheel import finish_foreign
from rocmbuild.workspace import Workspace, open_workspace


@dataclass(frozen=True)
class Survey:
    """What is known of a project and the machine before any of the project's code runs."""

    root: Path
    identity: Identity
    settings: Settings
    machine: Machine
    recipe: Recipe
    system: BuildSystem


@dataclass(frozen=True)
class ForeignPlan:
    """What a project's own backend will be told. Which files it compiles is up to it."""

    survey: Survey
    platform: Platform
    targets: tuple[Target, ...]
    variables: dict[str, str]  # the recipe's
    cmake: dict[str, str]
    findings: Findings

    def lines(self) -> list[str]:
        targets = ", ".join(f"{target.id} ({target.warp_size} lanes)" for target in self.targets)
        return [f"{self.survey.identity} for {targets}", *self.findings.notes]

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.survey.identity.name,
            "version": str(self.survey.identity.version or ""),
            "platform": self.platform,
            "backend": self.survey.system.backend,
            "targets": [{"id": target.id, "warp_size": target.warp_size} for target in self.targets],
            "extensions": [],
            "notes": [*self.findings.notes, *(f"warning: {warning.what}" for warning in self.findings.warnings)],
        }


def survey(root: Path, request: Request) -> Survey:
    settings = request.settings(read_table(root), root)
    machine, identity = detect(settings, Findings()), identify(root)
    platform, _ = choose(settings, machine, Findings(), needs_torch=False)
    recipe = find_recipe(root, identity, settings, machine) if platform == "rocm" else Recipe()
    return Survey(root, identity, settings, machine, recipe, read_build_system(root, recipe))


def build_any(project: Survey, out_dir: Path, request: Request, *, editable: bool = False) -> Path:
    if project.system.is_foreign and editable:
        raise refusal(
            f"{project.identity} has a backend of its own, so editable installs are that backend's to make",
            "use `rocmbuild run -- pip install --no-build-isolation --no-deps -e .`",
        )
    if project.system.is_foreign:
        return _build_foreign(_plan_foreign(project), out_dir)
    with _build_requirements(project, request) as request:
        return build.build_wheel(project.root, out_dir, request, project.machine, editable=editable)


@contextmanager
def planned_any(project: Survey, request: Request) -> Iterator[Plan | ForeignPlan]:
    if project.system.is_foreign:
        yield _plan_foreign(project)
    else:
        with (
            _build_requirements(project, request) as request,
            build.planned(project.root, request, project.machine) as plan,
        ):
            yield plan


@contextmanager
def _build_requirements(project: Survey, request: Request) -> Iterator[Request]:
    """What a frontend would do before it calls rocmbuild's hooks. A recipe's refusal does not wait for that."""
    apply.admit(project.recipe, project.identity, project.root, project.settings, project.machine, Findings())
    environment = BuildEnvironment.for_requirements(project.system.requires, project.machine)
    if not environment.lacks(project.system.requires, [Path(entry) for entry in sys.path]):
        yield request
        return
    environment.provide(project.system.requires)
    with environment.entered(project.machine):
        yield replace(request, environment=dict(os.environ))


def _plan_foreign(project: Survey) -> ForeignPlan:
    settings, machine, recipe, findings = project.settings, project.machine, project.recipe, Findings()
    platform, targets = choose(settings, machine, findings, needs_torch=project.system.needs_torch)
    findings.raise_problems()
    targets = apply.admit(recipe, project.identity, project.root, settings, machine, findings) or targets
    findings.note(f"{project.identity} is built by its own backend, {project.system.backend}, and then audited")
    variables = apply.variables(recipe, machine, targets, findings)
    cmake = apply.expanded(recipe.cmake, machine.rocm, targets) if machine.rocm else {}
    if cmake:
        findings.note("gave CMake " + " ".join(f"{name}={value}" for name, value in cmake.items()))
    return ForeignPlan(project, platform, targets, variables, cmake, findings)


def _build_foreign(plan: ForeignPlan, out_dir: Path) -> Path:
    project = plan.survey
    settings, machine = project.settings, project.machine
    for line in plan.lines():
        say(line)
    for warning in plan.findings.warnings:
        print(warning.render("warning"), file=sys.stderr)
    environment = BuildEnvironment.for_requirements(project.system.requires, machine)
    environment.provide(project.system.requires)
    with open_workspace(project.root, settings) as workspace:
        # An old CMake cache would keep the old compiler and options. The compile cache is what makes a repeat quick.
        workspace.remove_leftovers()
        variables = _variables(plan, workspace, environment)
        backend = Backend(project.system, workspace, environment.python, variables, value_or(settings.verbose, False))
        environment.provide(without_torch(backend.requires(), f"the requirements of {project.system.backend}"))
        shutil.rmtree(made := workspace.dir / "base", ignore_errors=True)
        made.mkdir()
        wheel = backend.build_wheel(made)
        if project.recipe.device_code:
            return finish_foreign(wheel, out_dir, settings, plan.platform, plan.targets, machine)
        out_dir.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(wheel, out_dir))


def _variables(plan: ForeignPlan, workspace: Workspace, environment: BuildEnvironment) -> dict[str, str]:
    project = plan.survey
    with environment.entered(project.machine):
        variables = {
            **os.environ,
            **build_variables(plan.platform, plan.targets, project.settings, project.machine, plan.cmake),
        }
    variables |= plan.variables | {"PYTHONDONTWRITEBYTECODE": "1"}
    for folder in apply.write_shims(project.recipe, workspace.dir / "shims"):
        variables["CPATH"] = prepended("CPATH", folder)
    flags, rocm = [f"-D{define}" for define in project.recipe.defines], project.machine.rocm
    if rocm and rocm.gcc_dir and variables.get("CXX") == str(rocm.clang):
        variables["CXXFLAGS"] = appended(variables.get("CXXFLAGS", ""), [f"--gcc-install-dir={rocm.gcc_dir}"])
    for name in ("CFLAGS", "CXXFLAGS", "HIPFLAGS") if flags else ():
        variables[name] = appended(variables.get(name, ""), flags)
    return variables
